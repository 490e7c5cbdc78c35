package schema

import (
	"cmp"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
)

// Name identifies a table on one source server.
type Name struct {
	Database string `json:"database"`
	// Schema is set only where one log has several databases, each with its schemas.
	Schema string `json:"schema,omitempty"`
	Table  string `json:"table"`
	// Working is set for the table that an online schema change fills. Table then names the original, by which all options go.
	Working WorkingTable `json:"working,omitzero"`
	// Target is set for each target of a table but its first. To the engine, a table with several targets is so many tables.
	Target string `json:"target,omitempty"`
}

// Unrouted returns the name as its source knows it.
func (n Name) Unrouted() Name {
	n.Target = ""
	return n
}

// WorkingTable identifies one that is to replace its original.
type WorkingTable struct {
	// Name is the server's. ID tells the table from others that have had that name, on any server.
	Name string `json:"name"`
	ID   string `json:"id"`
}

// IsWorking reports whether the name is that of a working table.
func (n Name) IsWorking() bool { return n.Working.Name != "" }

// Original returns the name of the table that a working table is to replace, and any other name as it is.
func (n Name) Original() Name {
	n.Working = WorkingTable{}
	return n
}

// OnServer returns the name as the server knows it.
func (n Name) OnServer() Name {
	n.Table = cmp.Or(n.Working.Name, n.Table)
	return n.Original()
}

func (n Name) String() string {
	text := n.OnServer().Table
	if n.Schema != "" {
		text = n.Schema + "." + text
	}
	if n.Database != "" {
		text = n.Database + "." + text
	}
	return text
}

// Compare orders names by their text.
func (n Name) Compare(other Name) int {
	return cmp.Or(strings.Compare(n.String(), other.String()), strings.Compare(n.Target, other.Target))
}

// Qualifiers returns the names by which an option for databases may mean the table's, the most specific first.
func (n Name) Qualifiers() []string {
	if n.Schema == "" {
		return []string{n.Database}
	}
	return []string{n.Database + "." + n.Schema, n.Schema, n.Database}
}

// Column is a column of a source table.
type Column struct {
	Name    string
	Type    Type
	Comment string
	// Millis marks a timestamp whose text has three fraction digits, not six.
	Millis bool
	// Metadata marks a column that tells where the row was read, and is no part of it.
	Metadata bool
	// Inputs names the columns from which a generated column is computed, directly or through other generated ones.
	// For one that is Derived it names the source's columns.
	Inputs []string
	// Derived marks a column that a stage has computed or renamed.
	Derived bool
	// Volatile means that it may differ from one reading of a row to the next.
	Volatile bool
	// IsJSON marks a text that is a JSON document.
	IsJSON bool
	// Matching is for a column of text.
	Matching Matching
}

// Table is a source table as every source describes it.
type Table struct {
	Name    Name
	Columns []Column
	Comment string
	// InSchema means that the name has a schema, as PostgreSQL's do, in the place of a database or after it.
	InSchema bool
	// Key names the columns that identify a row; none if nothing does.
	Key []string
	// HasPrimaryKey is false when Key is empty or merely a unique index.
	HasPrimaryKey bool
	// Excluded names the columns that the source leaves out on request.
	Excluded []string
	// UnsureInDeletes names the columns in which the log's deleted rows may have other values than the table had.
	UnsureInDeletes []string
	// LacksSnapshots means that the source cannot read the table as it was at one position.
	LacksSnapshots bool
	// Documents is set if one column has whole documents. Excluded then names fields of those.
	Documents *Documents
	// ForeignKeys are those by which a change to a parent row can reach the table's rows without a log
	// entry: its own, and those of its ancestors, whether these are selected or not.
	// They spell columns as the source does.
	ForeignKeys []ForeignKey
	// Transform is nil unless the table is as some stages leave it.
	Transform *Transform
}

// Documents describes a table whose columns tell nothing of what it holds.
type Documents struct {
	Column string
	// Collection is an id that stays the same when the table is renamed.
	Collection string
}

// Column returns the place of the named column, or -1.
func (t *Table) Column(name string) int {
	return slices.IndexFunc(t.Columns, func(c Column) bool { return c.Name == name })
}

// Exclude reports whether a pattern on "table.column" leaves a column out, and notes it if so.
func (t *Table) Exclude(p *Pattern, column string, inKey bool) (bool, error) {
	excluded, err := p.Match(t.Name.Table + "." + column)
	if excluded && inKey {
		return false, Usagef("%s matches %s, which is in the key of %s and has to be synced; narrow the pattern", p, column, t.Name)
	} else if excluded {
		t.Excluded = append(t.Excluded, column)
	}
	return excluded, err
}

// CheckSomeLeft fails if the pattern has excluded all columns.
func (t *Table) CheckSomeLeft(p *Pattern) error {
	if len(t.Columns) == 0 && len(t.Excluded) > 0 {
		return Usagef("%s leaves %s no column; leave the table out with --excluding_tables", p, t.Name)
	}
	return nil
}

// SameColumns reports whether two tables have the same key, and columns of the same names and types.
func (t *Table) SameColumns(other *Table) bool {
	return slices.Equal(t.Key, other.Key) &&
		slices.EqualFunc(t.Columns, other.Columns, func(a, b Column) bool { return a.Name == b.Name && a.Type == b.Type })
}

// Arrow returns the schema of the batches that a source delivers for t.
func (t *Table) Arrow() *arrow.Schema {
	fields := make([]arrow.Field, len(t.Columns))
	for i, c := range t.Columns {
		fields[i] = arrow.Field{Name: c.Name, Type: c.Type.Arrow(), Nullable: true}
	}
	return arrow.NewSchema(fields, nil)
}
