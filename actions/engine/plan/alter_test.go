package plan

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/actions/engine/config"
	"lakesync/cdc"
	"lakesync/schema"
)

type described struct{ table *schema.Table }

func (d described) Schema() *schema.Table     { return d.table }
func (described) Definition() json.RawMessage { return nil }

// tableOf takes the columns after the key as "name:type name:type". One without a type is excluded.
func tableOf(columns string) *schema.Table {
	t := &schema.Table{Name: orders, Columns: []schema.Column{{Name: "id", Type: schema.Long.Type()}}, Key: []string{"id"}, HasPrimaryKey: true}
	for column := range strings.FieldsSeq(columns) {
		if name, kind, isSynced := strings.Cut(column, ":"); isSynced {
			t.Columns = append(t.Columns, schema.Column{Name: name, Type: schema.Kind(kind).Type()})
		} else {
			t.Excluded = append(t.Excluded, name)
		}
	}
	return t
}

func layoutOf(t *testing.T, table *schema.Table) *schema.Layout {
	design, err := (&schema.Shape{}).Design([]schema.Shard{{Table: table}})
	require.NoError(t, err)
	return design.Layout
}

var (
	added      = cdc.Effect{RowChange: schema.RowChange{Origins: map[string]string{"b": ""}}}
	five, _, _ = array.FromJSON(memory.DefaultAllocator, arrow.PrimitiveTypes.Int32, strings.NewReader("[5]"))
	filled     = cdc.Effect{RowChange: schema.RowChange{Origins: added.Origins, Defaults: map[string]arrow.Array{"b": five}}}
	renamed    = cdc.Effect{RowChange: schema.RowChange{Origins: map[string]string{"b": "a"}}}
	converted  = cdc.Effect{RowChange: schema.RowChange{Conversions: map[string]schema.Conversion{"a": nil}}}
)

func TestAlterations(t *testing.T) {
	const inPlace, changed, refused = "in place", "rows change", "refused"
	for name, c := range map[string]struct {
		old, next   string
		effect      cdc.Effect
		otherShard  string
		hasDefaults bool

		mirror, lenient, fail string
	}{
		"nothing":                       {"a:int", "a:int", cdc.Effect{}, "", false, inPlace, inPlace, inPlace},
		"a new column":                  {"a:int", "a:int b:int", added, "", false, inPlace, inPlace, refused},
		"with a default":                {"a:int", "a:int b:int", filled, "", false, changed, changed, refused},
		"which format version 3 stores": {"a:int", "a:int b:int", filled, "", true, inPlace, changed, refused},
		"but not for one shard":         {"a:int", "a:int b:int", filled, "a:int", true, changed, changed, refused},
		"a dropped column":              {"a:int", "", cdc.Effect{}, "", false, inPlace, inPlace, refused},
		"which another shard keeps":     {"a:int", "", cdc.Effect{}, "a:int", false, changed, inPlace, refused},
		"a renamed column":              {"a:int", "b:int", renamed, "", false, inPlace, changed, refused},
		"in one shard":                  {"a:int", "b:int", renamed, "a:int", false, changed, changed, refused},
		"a wider type":                  {"a:int", "a:long", cdc.Effect{}, "", false, inPlace, inPlace, refused},
		"another type":                  {"a:int", "a:date", cdc.Effect{}, "", false, changed, refused, refused},
		"rewritten values":              {"a:int", "a:int", cdc.Effect{ValuesRewritten: true}, "", false, changed, changed, refused},
		"converted values":              {"a:int", "a:int", converted, "", false, changed, changed, refused},
		"a dropped partition":           {"a:int", "a:int", cdc.Effect{RowsRemoved: true}, "", false, changed, inPlace, changed},
		"an excluded column, renamed":   {"secret", "b:int", added, "", false, refused, refused, refused},
	} {
		for policy, want := range map[config.SchemaPolicy]string{config.Mirror: c.mirror, config.Lenient: c.lenient, config.Fail: c.fail} {
			layout := layoutOf(t, tableOf(c.old))
			a := Alteration{
				Job: &config.Job{SchemaChange: policy, Shape: &schema.Shape{}}, Old: tableOf(c.old), Next: tableOf(c.next), Effect: c.effect,
				Main: layout, Layout: layout, HasDefaults: c.hasDefaults,
			}
			if c.otherShard != "" {
				a.Others = []*schema.Table{tableOf(c.otherShard)}
			}
			got := inPlace
			if a.CheckPolicy() != nil || a.CheckRenames(true) != nil {
				got = refused
			} else if a.ChangesRows() {
				got = changed
			}
			assert.Equal(t, want, got, "%s, under %s", name, policy)
		}
	}
}

func TestNeedsCommitBefore(t *testing.T) {
	job, old := &config.Job{SchemaChange: config.Mirror}, tableOf("a:int")
	assert.True(t, NeedsCommitBefore(job, old, nil, cdc.Event{Kind: cdc.Truncated}))
	assert.True(t, NeedsCommitBefore(job, old, nil, cdc.Event{Next: described{tableOf("")}}))
	assert.False(t, NeedsCommitBefore(job, old, nil, cdc.Event{Next: described{old}}), "as for a new index")
}

func TestAShardThatCatchesUpWithAnotherNeedsNoCommit(t *testing.T) {
	replaced := cdc.Effect{RowChange: schema.RowChange{Origins: map[string]string{"a": "", "b": ""}}}
	for name, c := range map[string]struct {
		old, next, other string
		effect           cdc.Effect
		policy           config.SchemaPolicy
		needs            bool
	}{
		"it adds what the other has":      {"a:int", "a:int b:int", "a:int b:int", added, config.Mirror, false},
		"it is the first":                 {"a:int", "a:int b:int", "a:int", added, config.Mirror, true},
		"the other has another type":      {"a:int", "a:int b:int", "a:int b:long", added, config.Mirror, true},
		"the policy may stop the job":     {"a:int", "a:int b:int", "a:int b:int", added, config.Fail, true},
		"the column has a default":        {"a:int", "a:int b:int", "a:int b:int", filled, config.Mirror, true},
		"it drops a column":               {"a:int c:int", "a:int b:int", "a:int b:int", added, config.Mirror, true},
		"it drops an excluded column":     {"a:int secret", "a:int b:int", "a:int b:int", added, config.Mirror, true},
		"it drops a column, and adds it":  {"a:int", "a:int b:int", "a:int b:int", replaced, config.Mirror, true},
		"it renames a column":             {"a:int", "b:int", "b:int", renamed, config.Mirror, true},
		"it converts a column on the way": {"a:int", "a:int b:int", "a:int b:int", converted, config.Mirror, true},
	} {
		old, e := tableOf(c.old), cdc.Event{Next: described{tableOf(c.next)}, Effect: c.effect}
		assert.Equal(t, c.needs, NeedsCommitBefore(&config.Job{SchemaChange: c.policy}, old, []*schema.Table{old, tableOf(c.other)}, e), name)
	}
}

func TestALookalikeMustNotLetAnExcludedColumnIn(t *testing.T) {
	others := []*schema.Table{tableOf("a:int b:int secret")}
	for columns, isRefused := range map[string]bool{"a:int b:int secret:int": true, "a:int b:int secret": false, "x:int secret:int": false} {
		table := tableOf(columns)
		table.Name.Table = "orders_old"
		assert.Equal(t, isRefused, CheckLookalike(table, nil, others) != nil, columns)
	}
}

func TestReshapingStep(t *testing.T) {
	for name, c := range map[string]struct {
		facts Reshaping
		want  Step
	}{
		"the files can be read":           {Reshaping{}, InPlace},
		"every table is copied anyway":    {Reshaping{AllRecopied: true}, Replace},
		"but deleted rows are to stay":    {Reshaping{AllRecopied: true, KeepsDeleted: true, OutlastsCopies: true}, InPlace},
		"the options contradict the lake": {Reshaping{Contradicted: true, OutlastsCopies: true}, Replace},
		"a stream cannot be copied":       {Reshaping{Obstructed: true, Streamed: true}, Convert},
		"a second shard":                  {Reshaping{Obstructed: true, Holds: true, HasSettledRoute: true}, Carry},
		"the lake has what it takes":      {Reshaping{Obstructed: true, Derivable: true}, Derive},
		"a narrower key":                  {Reshaping{Obstructed: true, HasSettledRoute: true}, Replace},
		"which would lose deleted rows":   {Reshaping{Obstructed: true, KeepsDeleted: true}, Refuse},
		"unless --recopy asks for it":     {Reshaping{Obstructed: true, KeepsDeleted: true, Requested: true}, Replace},
	} {
		assert.Equal(t, c.want, c.facts.Step(), name)
	}
}

func TestTopicStep(t *testing.T) {
	for name, c := range map[string]struct {
		next   string
		effect cdc.Effect
		gone   []string
		want   TopicStep
	}{
		"a new column":             {"a:int b:int", added, nil, SendOn},
		"with a default":           {"a:int b:int", filled, nil, Resend},
		"under a name used before": {"a:int b:int", added, []string{"b"}, Void},
		"a renamed column":         {"b:int", renamed, nil, Resend},
		"a wider type":             {"a:long", cdc.Effect{}, nil, SendOn},
		"another type":             {"a:date", cdc.Effect{}, nil, Void},
		"a dropped partition":      {"a:int", cdc.Effect{RowsRemoved: true}, nil, Void},
	} {
		old := tableOf("a:int")
		assert.Equal(t, c.want, ForTopic(old, layoutOf(t, old), layoutOf(t, tableOf(c.next)), c.gone, c.effect), name)
	}
}
