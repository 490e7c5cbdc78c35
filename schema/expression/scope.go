package expression

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"lakesync/schema"
)

// Settings are those of a job.
type Settings struct {
	// Zone is where an instant is read as a date or a wall-clock time.
	Zone *time.Location
	// Key is that of HMAC_SHA256.
	Key []byte
	// PostgresDatabase is set for a source that has Flink CDC's metadata columns of PostgreSQL.
	PostgresDatabase string
	// ColumnsAppear means that a table shows its columns only with time, as a topic's does. One that has not appeared is NULL.
	ColumnsAppear bool
	// ExtendedJSON means that the source's JSON is MongoDB's, which wraps a date, an ObjectId or a long number in an object.
	ExtendedJSON bool
}

// Digest is the same for two texts that differ only in comments, in the spaces between their words and in the case of their words.
// If a text calls HMAC_SHA256, its digest also changes with the key. Unlike that of a Value, it does not change with the types of the columns.
// The text is one that has been parsed.
func (s Settings) Digest(text string) string {
	all, _ := conditionParser().Lex("", strings.NewReader(text)) // parsing has met any error
	var words []any
	for _, token := range all {
		word := token.Value
		if !strings.HasPrefix(word, "'") {
			word = strings.ToUpper(word)
		}
		if word == hmacFunction {
			word += keyCheck(s.Key)
		}
		words = append(words, word)
	}
	return fmt.Sprintf("%.8x", digest(words...))
}

// Scope is what the names in an expression stand for.
type Scope struct {
	Settings
	Table schema.Name
	// Of two Columns with one name, the first counts.
	Columns []Named
	// LikeWasRegex refuses the LIKE patterns that would mean something else to Flink CDC, which takes them for regular expressions.
	LikeWasRegex bool
	// IsJoined means that the Columns are those of several tables.
	IsJoined bool
}

// Named is a column in a Scope.
type Named struct {
	Name string
	*Value
	// Table is the alias of its table, in a joined Scope.
	Table string
}

// Find returns the place of the column with a name, or else with that name in another case, or -1.
func Find(columns []Named, name string) int {
	if i := slices.IndexFunc(columns, func(c Named) bool { return c.Name == name }); i >= 0 {
		return i
	}
	return slices.IndexFunc(columns, func(c Named) bool { return strings.EqualFold(c.Name, name) })
}

// resolve returns what a name stands for. table is empty unless the expression has one before the name.
func (b *binder) resolve(table, name string) (*Value, error) {
	switch {
	case b.scope.IsJoined:
		return b.resolveJoined(table, name)
	case table != "":
		return nil, errors.New("a column is named without its table here; leave out the table and the dot")
	}
	if i := Find(b.scope.Columns, name); i >= 0 {
		return b.scope.Columns[i].Value, nil
	}
	if v := b.metadata(strings.ToLower(name)); v != nil {
		return v, nil
	}
	if upper := strings.ToUpper(name); slices.Contains(clocks, upper) {
		return b.call(upper)
	}
	var names []string
	for _, column := range b.scope.Columns {
		names = append(names, column.Name)
	}
	near := schema.Nearest(name, slices.Concat(names, metadataNames, clocks))
	switch {
	case b.scope.ColumnsAppear && !slices.ContainsFunc(names, func(other string) bool { return schema.IsNear(name, other) }):
		return b.literal("NULL", nullOf(schema.Type{}))
	case near != "":
		return nil, fmt.Errorf("%s has no column %s; did you mean %s?", b.scope.Table, name, near)
	}
	return nil, fmt.Errorf("%s has no column %s; it has %s", b.scope.Table, name, schema.Enumerate(schema.Distinct(names)))
}

func (b *binder) resolveJoined(table, name string) (*Value, error) {
	var tables, names, owners []string
	var columns []Named
	for _, c := range b.scope.Columns {
		tables = append(tables, c.Table)
		if table != "" && !strings.EqualFold(c.Table, table) {
			continue
		}
		columns, names = append(columns, c), append(names, c.Name)
		if strings.EqualFold(c.Name, name) {
			owners = schema.Distinct(owners, []string{c.Table})
		}
	}
	switch near := schema.Nearest(name, names); {
	case columns == nil:
		return nil, fmt.Errorf("no table up to here is called %s; there are %s", table, schema.Enumerate(schema.Distinct(tables)))
	case len(owners) > 1:
		return nil, fmt.Errorf("several tables have a column %s; write %s.%[1]s or %[3]s.%[1]s", name, owners[0], owners[1])
	case len(owners) == 1:
		return columns[Find(columns, name)].Value, nil
	case table == "" && slices.Contains(clocks, strings.ToUpper(name)):
		return b.call(strings.ToUpper(name))
	case near != "":
		return nil, fmt.Errorf("%s has no column %s; did you mean %s?", cmp.Or(table, "the join"), name, near)
	}
	return nil, fmt.Errorf("%s has no column %s; it has %s", cmp.Or(table, "the join"), name, schema.Enumerate(schema.Distinct(names)))
}

const eventTypeName = "__data_event_type__"

// IsEventType reports whether the value is the kind of change, as it stands.
func (v *Value) IsEventType() bool { return v.Digest == digest(eventTypeName) }

var metadataNames = []string{"__namespace_name__", "__schema_name__", "__table_name__", eventTypeName, "op_ts"}

// metadata returns one of Flink CDC's metadata columns, or nil.
func (b *binder) metadata(name string) (v *Value) {
	table := b.scope.Table
	namespace, schemaName := "", table.Database
	if table.Schema != "" {
		namespace, schemaName = table.Database, table.Schema
	}
	if text, isOfPostgres := map[string]string{"database_name": b.scope.PostgresDatabase, "schema_name": schemaName, "table_name": table.Table}[name]; isOfPostgres && b.scope.PostgresDatabase != "" {
		return textLiteral(text)
	}
	switch name {
	case "__table_name__":
		return textLiteral(table.Table)
	case "__schema_name__":
		return textLiteral(schemaName)
	case "__namespace_name__":
		if namespace != "" {
			return textLiteral(namespace)
		}
		// Flink CDC's manual joins the three names, and its users have the result in their keys.
		v = nullOf(textType)
		v.joinsAs = "null"
	case eventTypeName:
		v = newValue(textType, func(c *cursor) (string, bool) {
			if c.EventType == nil {
				return "+I", true
			}
			return c.EventType(c.row), true
		})
		v.Volatile = true
	case "op_ts":
		v = newValue(longType, func(c *cursor) (int64, bool) {
			if c.Times == nil {
				return 0, true
			}
			return c.Times[c.row] / 1000, true
		})
		v.Volatile = true
	default:
		return nil
	}
	v.Digest = digest(name)
	return v
}
