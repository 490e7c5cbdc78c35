package transform

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/schema"
	"lakesync/schema/expression"
)

var people = &schema.Table{Name: schema.Name{Database: "crm", Table: "people"}, Key: []string{"id"}, Columns: []schema.Column{
	{Name: "id", Type: schema.Long.Type()}, {Name: "email", Type: schema.String.Type()}, {Name: "age", Type: schema.Int.Type()},
}}

// bind takes a select list and a condition as "LIST WHERE CONDITION".
func bind(t *testing.T, table *schema.Table, text string) *Stages {
	t.Helper()
	list, condition, isFiltered := strings.Cut(text, " WHERE ")
	projection, err := ParseProjection("people=" + list)
	require.NoError(t, err)
	rules := Rules{Projections: []Projection{projection}, Settings: expression.Settings{Zone: time.UTC}}
	if isFiltered {
		filter, err := ParseFilter("people=" + condition)
		require.NoError(t, err)
		rules.Filters = []Filter{filter}
	}
	return rules.Bind(table, table.Name, table.Name.Table)
}

func TestColumnsAndKeys(t *testing.T) {
	for list, want := range map[string]string{
		"*, MD5(email) AS email, age + 1 AS next": "id email age next; key id; withheld email",
		"MD5(email) AS email, *":                  "email id age; key id; withheld email",
		"age, id AS person":                       "age person; key person; withheld email",
		"SHA256(id) AS id, age":                   "id age; key id; withheld id email",
		"id % 2 AS id, email, age":                "id email age; key ; withheld id",
	} {
		table := bind(t, people, list).Table
		var names []string
		for _, column := range table.Columns {
			names = append(names, column.Name)
		}
		assert.Equal(t, want, strings.Join(names, " ")+"; key "+strings.Join(table.Key, " ")+"; withheld "+strings.Join(table.Withheld(), " "), list)
	}
}

func TestAGeneratedColumnDoesNotGiveAMaskedOneAway(t *testing.T) {
	table := *people
	table.Columns = append([]schema.Column{{Name: "domain", Type: schema.String.Type(), Inputs: []string{"email"}}}, people.Columns...)
	require.ErrorContains(t, bind(t, &table, "*, MD5(email) AS email").Table.Transform.Unfit, "domain of crm.people is generated from email")
	require.NoError(t, bind(t, &table, "id, domain").Table.Transform.Unfit)
}

func TestWhatAChangeOfStagesTakes(t *testing.T) {
	type outcome struct{ needsSource, removesRows, hides bool }
	for _, c := range []struct {
		old, next string
		want      outcome
	}{
		{"*", "*, age + 1 AS next", outcome{}},
		{"*", "*, MD5(email) AS email", outcome{hides: true}},
		{"*, MD5(email) AS email", "*, SHA256(email) AS email", outcome{needsSource: true}},
		{"id, age", "*", outcome{needsSource: true}},
		{"* WHERE age > 1", "* WHERE age > 1 AND id < 9", outcome{removesRows: true, hides: true}},
		{"* WHERE age > 1 AND id < 9", "* WHERE id < 9", outcome{needsSource: true}},
		{"id, email", "id, email WHERE age > 1", outcome{needsSource: true, hides: true}},
	} {
		change := bind(t, people, c.next).After(bind(t, people, c.old).Describe())
		assert.Equal(t, c.want, outcome{change.ValuesUnknown || change.RowsUnknown, change.Removal != nil, change.Hides}, "from %s to %s", c.old, c.next)
	}
}

// The hashes are those that Java's MessageDigest gives, in the first version over the bytes of its ObjectOutputStream.
func TestDebeziumsMasks(t *testing.T) {
	for key, want := range map[string]string{
		"column.mask.with.2.chars":               "**",
		"column.truncate.to.2.chars":             "Ås",
		"column.mask.hash.MD5.with.salt.salt":    "59fc327bfd434353712624a8d0c1e9b2",
		"column.mask.hash.v2.MD5.with.salt.salt": "ce0ed60e52eda51ec1c8665baea2cc69",
	} {
		mask, err := ParseMask(key, "crm.people.email")
		require.NoError(t, err)
		assert.Equal(t, want, mask.apply("Åsa😀"), key)
		assert.NotContains(t, mask.Name, "salt")
	}
}
