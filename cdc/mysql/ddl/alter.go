package ddl

import (
	"errors"
	"slices"
	"strings"
)

// Outcome is what an ALTER TABLE has made of a table.
type Outcome struct {
	Table *Table
	// Origins is as in schema.RowChange.
	Origins map[string]string
	// Initials has the new columns that are not NULL in the existing rows.
	Initials map[string]Initial
	// Redefined has the columns whose values the server has converted, by their new names.
	Redefined map[string]Redefinition
	// ValuesRewritten means that other values may have changed too.
	ValuesRewritten bool
	// RowsRemoved means that rows may be gone. Removal tells which, unless it is nil.
	RowsRemoved bool
	Removal     *PartitionRemoval
}

// Redefinition is a column before and after a statement.
type Redefinition struct {
	Old, Next Column
}

// alteration is an ALTER TABLE being applied.
type alteration struct {
	parser    *parser
	old, next *Table
	edits     []edit
	key       keyEdit
	outcome   Outcome
	// altered names the subjects of ALTER clauses, which may give a new column its default.
	altered []string
	// forbidsCopy means that the server has not copied the table: the statement names an in-place algorithm, or only drops or truncates partitions.
	forbidsCopy bool
	keys        keyChanges
	// ofOutline means that the table is an outline, to which it is all one whether a column may be NULL.
	ofOutline bool
}

// edit is a clause about one column.
type edit struct {
	old      int          // the column's place before, or -1 if it is new
	name     string       // its name after, or "" if it is dropped
	declared *declaration // nil if it keeps its definition
	first    bool
	after    string
}

// Apply returns the outcome of an Alter statement. An error says which
// clause has an outcome that only the server knows. The foreign keys are left to Lineage.Follow.
func (s Statement) Apply(t *Table) (Outcome, error) {
	a := s.apply(t, false)
	return a.outcome, a.parser.err
}

// Dialect returns that of an Alter statement.
func (s Statement) Dialect() Dialect { return s.clauses.Dialect }

func (s Statement) apply(t *Table, isOutline bool) *alteration {
	a := &alteration{parser: &s.clauses, old: t, next: t.clone(), ofOutline: isOutline}
	a.outcome = Outcome{Table: a.next, Origins: map[string]string{}, Initials: map[string]Initial{}, Redefined: map[string]Redefinition{}}
	if a.parser.SQLMode&(modeOracle|modeMaxDB) != 0 {
		a.parser.fail(errors.New("its sql_mode renames types"))
		return a
	}
	a.forbidsCopy = a.parser.namesInPlaceAlgorithm()
	for !a.parser.atEnd() {
		a.clause()
		a.parser.accept(",") // optional between table options
	}
	a.applyEdits()
	a.applyKeyEdit()
	a.followGenerated()
	if a.parser.err != nil {
		return a
	}
	a.followPartitionColumns()
	a.noteValues()
	a.outcome.ValuesRewritten = a.outcome.ValuesRewritten || a.rebuildChangesValues()
	return a
}

func (a *alteration) clause() {
	switch {
	case a.partitionClause():
	case a.parser.accept("ADD"):
		a.add()
	case a.parser.accept("DROP"):
		a.drop()
	case a.parser.accept("MODIFY COLUMN", "MODIFY"):
		a.change(false)
	case a.parser.accept("CHANGE COLUMN", "CHANGE"):
		a.change(true)
	case a.parser.accept("RENAME COLUMN"):
		old, exists := a.oldColumn(a.parser.accept("IF EXISTS"))
		a.parser.expect("TO")
		if name := a.parser.name(); exists {
			a.edits = append(a.edits, edit{old: old, name: name})
		}
	case a.parser.accept("RENAME INDEX", "RENAME KEY"):
		a.parser.accept("IF EXISTS")
		from := a.parser.name()
		a.parser.expect("TO")
		if to := a.parser.name(); strings.EqualFold(from, a.old.KeyName) {
			a.next.KeyName = to
		}
	case a.parser.accept("ALTER COLUMN IF EXISTS", "ALTER COLUMN", "ALTER IF EXISTS", "ALTER"):
		a.altered = append(a.altered, strings.ToLower(a.parser.name()))
		a.parser.skipItem() // defaults, visibility and checks concern later rows only
	case a.parser.accept("ENABLE KEYS", "DISABLE KEYS", "WITH VALIDATION", "WITHOUT VALIDATION", "FORCE"):
	default:
		a.tableOption()
	}
}

func (a *alteration) tableOption() {
	a.parser.accept("DEFAULT")
	var encoding Encoding
	switch {
	case a.parser.encoding(&encoding):
		for a.parser.accept("DEFAULT"); a.parser.encoding(&encoding); {
		}
		if encoding.Charset == "" {
			encoding.Charset = a.next.Charset
		}
		a.next.Encoding = encoding
	case a.parser.accept("COMMENT =", "COMMENT"):
		a.next.Comment = a.parser.name()
	case a.parser.accept("ENGINE =", "ENGINE"):
		a.moveTo(a.parser.engine())
	case a.parser.accept("ALGORITHM", "LOCK", "AUTO_INCREMENT", "AUTOEXTEND_SIZE", "AVG_ROW_LENGTH", "CHECKSUM", "COMPRESSION",
		"DELAY_KEY_WRITE", "ENCRYPTION", "KEY_BLOCK_SIZE", "MAX_ROWS", "MIN_ROWS", "PACK_KEYS", "PAGE_COMPRESSED", "ROW_FORMAT",
		"STATS_AUTO_RECALC", "STATS_PERSISTENT", "STATS_SAMPLE_PAGES", "TABLESPACE"):
		a.parser.accept("=")
		a.parser.name()
	default:
		a.parser.unknown()
	}
}

// moveTo follows a change of storage engine, if both engines just store the rows that they are given.
func (a *alteration) moveTo(engine string) {
	for _, name := range []string{a.old.Engine, engine} {
		// MySQL has no Aria, and may take another engine in its place.
		if name != "" && name != "MYISAM" && (name != "ARIA" || !a.parser.MariaDB) {
			a.parser.failf("it involves the storage engine %s", name)
		}
	}
	a.next.Engine = engine
}

func (a *alteration) add() {
	if a.parser.accept("SYSTEM VERSIONING", "PERIOD FOR", "PERIOD IF NOT EXISTS") {
		a.parser.failf("it adds system versioning or a period")
	}
	if a.parser.atConstraint() {
		added := a.parser.constraint(a.next, &a.keys)
		if added.name == PrimaryKeyName {
			a.key.added = added.parts
		} else {
			a.next.OtherUnique = a.next.OtherUnique || added.unique
		}
		return
	}
	a.parser.accept("COLUMN")
	optional := a.parser.accept("IF NOT EXISTS")
	addColumn := func() {
		if e := a.declare(-1); !optional || a.old.Index(e.name) < 0 {
			a.edits = append(a.edits, e)
		}
	}
	if a.parser.at("(") {
		a.parser.list(addColumn)
	} else {
		addColumn()
	}
}

func (a *alteration) drop() {
	switch {
	case a.parser.accept("PRIMARY KEY"):
		a.key.dropped = true
	case a.parser.accept("SYSTEM VERSIONING", "PERIOD FOR", "PERIOD IF EXISTS"):
		a.parser.failf("it drops system versioning or a period")
	case a.parser.accept("FOREIGN KEY"):
		a.parser.accept("IF EXISTS")
		a.keys.dropped = append(a.keys.dropped, a.parser.name())
	case a.parser.accept("CONSTRAINT"):
		name := a.droppedIndex()
		a.keys.dropped = append(a.keys.dropped, name)
		if a.parser.MariaDB && slices.ContainsFunc(a.old.ForeignKeys, func(k ForeignKey) bool { return strings.EqualFold(k.Name, name) }) {
			a.keys.unsure = errors.New("MariaDB keeps a foreign key at DROP CONSTRAINT if it copies the table")
		}
	case a.parser.accept("INDEX", "KEY", "CHECK"):
		a.droppedIndex()
	default:
		a.parser.accept("COLUMN")
		if old, exists := a.oldColumn(a.parser.accept("IF EXISTS")); exists {
			a.edits = append(a.edits, edit{old: old})
		}
		a.parser.accept("RESTRICT", "CASCADE")
	}
}

// droppedIndex reads the name of an index, or of a constraint that may be one.
func (a *alteration) droppedIndex() string {
	a.parser.accept("IF EXISTS")
	name := a.parser.name()
	if strings.EqualFold(name, a.old.KeyName) {
		a.parser.failf("it drops the key")
	}
	return name
}

func (a *alteration) change(renames bool) {
	optional := a.parser.accept("IF EXISTS")
	atName := *a.parser
	old, exists := a.oldColumn(optional)
	if !renames && a.parser.err == nil {
		*a.parser = atName
	}
	if e := a.declare(old); exists {
		a.edits = append(a.edits, e)
	}
}

// oldColumn reads the name of a column that the table had before the statement.
func (a *alteration) oldColumn(optional bool) (place int, exists bool) {
	name := a.parser.name()
	place = a.old.Index(name)
	if place >= 0 && a.old.Columns[place].Name == a.old.RowEnd {
		a.parser.failf("it changes %s, which bounds the versions of rows", name)
	}
	if place < 0 && !optional || place >= 0 && a.editOf(place) != nil {
		a.parser.failf("it names the column %s, which is not as expected", name)
		return place, false
	}
	return place, place >= 0
}

func (a *alteration) editOf(old int) *edit {
	if i := slices.IndexFunc(a.edits, func(e edit) bool { return e.old == old }); i >= 0 {
		return &a.edits[i]
	}
	return nil
}

func (a *alteration) declare(old int) edit {
	d := a.parser.column()
	if d.cascades {
		a.keys.unsure = errors.New("the server's version decides whether a column's REFERENCES makes a foreign key")
	}
	e := edit{old: old, name: d.Name, declared: &d, first: a.parser.accept("FIRST")}
	if a.parser.accept("AFTER") {
		e.after = a.parser.name()
	}
	return e
}

// applyEdits works as the server does: the old columns are changed where they
// stand, then new and moved ones are placed in the order of their clauses.
func (a *alteration) applyEdits() {
	a.next.Columns = nil
	for i, column := range a.old.Columns {
		e := a.editOf(i)
		switch {
		case e == nil:
		case e.name == "" && a.staysInKey(column.Name):
			a.parser.failf("it drops the key column %s", column.Name)
		case e.name == "":
			continue
		default:
			column = a.edited(column, e)
		}
		a.next.Columns = append(a.next.Columns, column)
	}
	for _, e := range a.edits {
		switch {
		case e.old < 0:
			a.outcome.Origins[e.name] = ""
			a.place(a.settle(e.declared), e)
		case e.first || e.after != "":
			i := a.next.Index(e.name)
			column := a.next.Columns[i]
			a.next.Columns = slices.Delete(a.next.Columns, i, i+1)
			a.place(column, e)
		}
	}
	for i, column := range a.next.Columns {
		if a.next.Index(column.Name) != i {
			a.parser.failf("it leaves two columns named %s", column.Name)
		}
	}
}

func (a *alteration) place(column Column, e edit) {
	at := len(a.next.Columns)
	if e.first {
		at = 0
	} else if e.after != "" {
		at = a.next.Index(e.after) + 1
		if at == 0 {
			a.parser.failf("it names the unknown column %s", e.after)
		}
	}
	a.next.Columns = slices.Insert(a.next.Columns, at, column)
}

func (a *alteration) edited(old Column, e *edit) Column {
	next := old
	if e.declared != nil {
		next = a.settle(e.declared)
		next.Numeric = old.Numeric && next.IsBool()
		if a.staysInKey(old.Name) && !next.NotNull {
			next.NotNull = true
			if a.old.KeyName != PrimaryKeyName {
				a.parser.failf("it lets the key column %s be NULL", old.Name)
			}
		}
	}
	next.Name = e.name
	if next.Name != old.Name {
		a.outcome.Origins[next.Name] = old.Name
		for i, part := range a.old.Key {
			if part.Column == old.Name {
				a.next.Key[i].Column = next.Name
			}
		}
	}
	return next
}

func (a *alteration) settle(d *declaration) Column {
	d.resolve(a.next.Encoding)
	if d.Type == "timestamp" && !d.nullStated && !a.ofOutline && !a.parser.ExplicitDefaults {
		d.unsure = "explicit_defaults_for_timestamp decides whether it may be NULL"
	}
	if maxVarchar := 65535 / WidestChar(d.Charset); strings.HasPrefix(d.Type, "var") && d.Length > maxVarchar {
		d.unsure = "the server may make it a TEXT or BLOB"
	}
	if d.unsure != "" {
		a.parser.failf("column %s: %s", d.Name, d.unsure)
	}
	a.next.MayHide = a.next.MayHide || a.parser.MariaDB && d.unique
	a.next.OtherUnique = a.next.OtherUnique || d.unique
	return d.Column
}
