package join

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/schema"
	"lakesync/schema/expression"
)

// layoutOf takes fields as "name:kind", or "name" for an int. The first so many are the key.
func layoutOf(keyFields int, fields string) *schema.Layout {
	layout := &schema.Layout{Mode: schema.Upsert}
	for i, text := range strings.Fields(fields) {
		name, kind, isTyped := strings.Cut(text, ":")
		if !isTyped {
			kind = string(schema.Int)
		}
		layout.Fields = append(layout.Fields, schema.Field{ID: schema.FieldID(i + 1), Name: name, Type: schema.Kind(kind).Type(), Required: i < keyFields})
		if i < keyFields {
			layout.Key = append(layout.Key, name)
		}
	}
	return layout
}

func bind(query string) (*Plan, error) {
	layouts := map[string]*schema.Layout{
		"orders": layoutOf(1, "id buyer:long product code:string unused"), "users": layoutOf(1, "id level name:string"), "codes": layoutOf(1, "code:string"),
		"prices": layoutOf(2, "product kind:string price"), "events": layoutOf(2, "id _source:string n"), "clicks": {Mode: schema.Multiset},
	}
	d, err := Parse("w=" + query)
	if err != nil {
		return nil, err
	}
	names, err := d.Resolve(schema.Naming{Home: "ods"}, []string{"clicks", "codes", "events", "orders", "prices", "users"})
	if err != nil {
		return nil, err
	}
	var inputs []Input
	for _, name := range names {
		matching := schema.Matching{Collation: schema.IgnoringCase, IsWeak: true, IsUnknown: name == "codes"}
		inputs = append(inputs, Input{Name: name, Layout: layouts[name], Sources: []*schema.Table{{Columns: []schema.Column{{Name: "code", Matching: matching}}}}})
	}
	return d.Bind(inputs, &schema.Shape{}, expression.Settings{})
}

func TestAPlanReadsOnlyTheFieldsThatItsQueryUses(t *testing.T) {
	plan, err := bind(`select o.id AS nr, level IS DISTINCT FROM 1 odd, p.price -- a comment
		from ods.ORDERS as o left outer join users u on (o.buyer = u.id) inner join prices p on p.kind = 'list' and p.product = o.product;`)
	require.NoError(t, err)
	assert.Equal(t, []string{"nr"}, plan.Layout.Key)
	assert.Equal(t, [][]schema.FieldID{{1, 2, 3}, {1, 2}, {1, 2, 3}}, [][]schema.FieldID{plan.Tables[0].FieldIDs(), plan.Tables[1].FieldIDs(), plan.Tables[2].FieldIDs()})
	assert.True(t, plan.Tables[1].IsLeft && plan.Tables[1].IsFoundByParent())
	assert.False(t, plan.Tables[2].IsLeft || plan.Tables[2].IsFoundByParent())
}

func TestAMergedRootBringsItsWholeKey(t *testing.T) {
	plan, err := bind("SELECT id FROM events")
	require.NoError(t, err)
	assert.Equal(t, []string{"id", "_source"}, plan.Layout.Key)
}

func TestOnlyWhatAQueryMeansChangesItsDigest(t *testing.T) {
	digestOf := func(query string) string {
		plan, err := bind(query)
		require.NoError(t, err)
		return plan.Digest
	}
	assert.Equal(t, digestOf("SELECT id FROM users WHERE name = 'a'"), digestOf("select id\r\n\tfrom users /* all */ where name='a';"))
	assert.Equal(t, digestOf("SELECT id FROM users WHERE name = 'a'"), digestOf("SELECT id FROM users WHERE name = 'a' ; -- all;\n/** of them **/"))
	assert.NotEqual(t, digestOf("SELECT id FROM users WHERE name = 'a'"), digestOf("SELECT id FROM users WHERE name = 'A'"))
}

func TestAQueryThatCannotBeKeptSaysWhy(t *testing.T) {
	const from, lookup = " FROM orders o ", " FROM orders o JOIN users FOR SYSTEM_TIME AS OF o.proc_time u ON u.id = o.buyer "
	for query, message := range map[string]string{
		"":                                     "expected NAME=QUERY",
		"WITH x AS (SELECT 1) SELECT * FROM x": "begins with SELECT",
		"SELECT":                               "ends too soon",
		"SELECT id":                            "FROM is missing",
		"SELECT id id id FROM orders":          "not expected here",
		"SELECT id FROM users; /**/ LIMIT 1 /**/": "only a comment may follow a semicolon",
		";":                                       "begins with SELECT",
		"SELECT id FROM":                          "the name of a table is missing",
		"SELECT DISTINCT id" + from:               "no DISTINCT",
		"SELECT SUM(id) s" + from:                 "SUM takes many",
		"SELECT id" + from + "GROUP BY id":        "no GROUP BY",
		"SELECT id FROM (SELECT 1) x":             "no subquery",
		"SELECT o.id" + from + ", users":          "with JOIN and ON",
		"SELECT o.id" + from + "JOIN users":       "ON is missing",
		"SELECT buyer" + from:                     "add o.id to the select list",
		"SELECT o.id, NOW() t" + from:             "depends on when it is computed",
		"SELECT o.id, o.buyr" + from:              "did you mean buyer",
		"SELECT o.id, x.*" + from:                 "calls no table x",
		"SELECT * FROM clicks":                    "has no primary key",
		"SELECT * FROM order_s":                   "did you mean orders",
		"SELECT id" + lookup:                      "write o.id or u.id",
		"SELECT *" + lookup:                       "two columns would be named id",
		"SELECT o.id" + from + "RIGHT JOIN users": "use LEFT JOIN",

		"SELECT o.id" + from + "JOIN users u USING (id)":                           "spell USING out",
		"SELECT o.id" + from + "JOIN orders o ON o.id = o.id":                      "two tables are called o",
		"SELECT o.id" + from + "JOIN users u ON u.level = o.buyer":                 "several rows of users could match",
		"SELECT o.id" + from + "JOIN prices p ON p.product = o.product":            "ON leaves out p.kind",
		"SELECT o.id" + from + "JOIN users u ON u.id > o.buyer":                    "only equalities",
		"SELECT o.id" + from + "JOIN users u ON u.id = o.buyer AND u.level = 1":    "put any other condition in WHERE",
		"SELECT o.id" + from + "JOIN users u ON u.id = o.buyer + 1":                "compute that column with --projection",
		"SELECT o.id" + from + "JOIN users u ON u.id = o.code":                     "give both one type",
		"SELECT o.id" + from + "JOIN codes c ON c.code = o.code":                   "give both one collation",
		"SELECT o.id" + from + "JOIN events e ON e.id = o.id":                      "merges several shards",
		"SELECT o.id" + from + "JOIN users FOR SYSTEM_TIME AS OF o.created u ON 1": "is written proc_time",
		"SELECT o.id" + lookup + "JOIN users n ON n.id = o.buyer":                  "make this one a LEFT JOIN",
		"SELECT o.id" + lookup + "LEFT JOIN users n ON n.id = u.level":             "make both joins lookup joins, or neither",
		"SELECT o.id" + lookup + "LEFT JOIN users n ON n.id = o.id WHERE n.id > 1": "make the tables that WHERE reads",
		"SELECT o.id, n.id + u.id s" + lookup + "LEFT JOIN users n ON n.id = o.id": "select the two parts",
	} {
		_, err := bind(query)
		assert.ErrorContains(t, err, message, query)
	}
}

// Any text gives an error or a plan that has a key. A comment in front changes nothing.
func FuzzQueries(f *testing.F) {
	f.Add("SELECT o.*, u.level + 1 AS next FROM ods.orders AS o LEFT OUTER JOIN users u ON (o.buyer = u.id) WHERE o.product IN (1, 2);")
	f.Add("SELECT o.id, p.price FROM orders o JOIN prices FOR SYSTEM_TIME AS OF o.proc_time p ON p.kind = 'list' AND p.product = o.product -- a comment")
	f.Add("SELECT `e`.id, b.name FROM events e JOIN users a ON a.id = e.n JOIN users b ON b.id = a.level")
	f.Add("\vSELECT\u00a0* FROM orders")
	f.Fuzz(func(t *testing.T, query string) {
		plan, err := bind(query)
		if err != nil {
			require.NotEmpty(t, err.Error())
			return
		}
		require.NotEmpty(t, plan.Layout.Key)
		commented, err := bind("/* why */ " + query)
		require.NoError(t, err)
		require.Equal(t, plan.Digest, commented.Digest)
	})
}
