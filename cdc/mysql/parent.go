package mysql

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/go-mysql-org/go-mysql/replication"

	"lakesync/cdc"
	"lakesync/cdc/mysql/ddl"
	"lakesync/cdc/mysql/values"
	"lakesync/schema"
)

// parent takes from an ancestor's row events the changes that may have cascaded.
type parent struct {
	all      *parents
	children []*follower
	// names has each spelling that the children know it by. Only lower_case_table_names=2 allows for several.
	names []schema.Name
	// outlines has each child's definition of it.
	outlines []*ddl.Ancestor
	columns  []string
	// table has just those columns. It is nil if the outlines do not tell where they are.
	table *table
	// watched marks those of them that a key with ON UPDATE refers to.
	watched            []bool
	onDelete, onUpdate bool

	// splitter finds the cells if the table itself is not followed.
	splitter *follower
	tableMap []byte // the columns of the latest
	// fits means that those are as in the outlines.
	fits        bool
	hasMismatch bool

	open  *parentChanges // the last gathered, if it is of tableMap
	cells [][]byte
}

// parentChanges is cdc.ParentChanges, not yet decoded.
type parentChanges struct {
	cdc.ParentChanges
	parent        *parent
	before, after *rows // nil if the values are not known
}

// newParent returns nil for a table of another engine than InnoDB, which has no children whatever their keys say.
func (ps *parents) newParent(name schema.Name, children []*follower) *parent {
	p := &parent{all: ps, children: slices.Clone(children)}
	for _, child := range children {
		outline := child.table.lineage.Member(name)
		if outline == nil || outline.Engine != "" {
			continue
		}
		p.outlines = append(p.outlines, outline)
		if !slices.Contains(p.names, outline.Name) {
			p.names = append(p.names, outline.Name)
		}
		for keyParent, key := range child.table.parents() {
			if keyParent == name {
				p.addKey(key, outline)
			}
		}
	}
	if p.outlines == nil {
		return nil
	}
	p.table = p.narrowTable()
	if p.table != nil {
		p.splitter = &follower{table: p.table, parent: p, onlyParent: true}
		p.cells = make([][]byte, len(p.columns))
	}
	return p
}

func (p *parent) addKey(key ddl.ForeignKey, outline *ddl.Ancestor) {
	onUpdate := key.OnUpdate != schema.NoAction
	p.onDelete, p.onUpdate = p.onDelete || key.OnDelete != schema.NoAction, p.onUpdate || onUpdate
	for _, name := range key.Referenced {
		place := outline.Index(name)
		if place >= 0 {
			name = outline.Columns[place].Name
		}
		if !slices.Contains(p.columns, name) {
			p.columns, p.watched = append(p.columns, name), append(p.watched, false)
		}
		i := slices.Index(p.columns, name)
		p.watched[i] = p.watched[i] || onUpdate
	}
}

// narrowTable returns the table with the referenced columns alone, whatever the user has excluded.
func (p *parent) narrowTable() *table {
	def := p.outlines[0].Table
	def.MayHide, def.ForeignKeys = true, nil
	t := &table{source: p.all.source, def: &def, schema: &schema.Table{Name: p.names[0]}, formulas: make([]*formula, len(p.columns))}
	for _, name := range p.columns {
		place := def.Index(name)
		if place < 0 || slices.ContainsFunc(p.outlines, func(other *ddl.Ancestor) bool { return other.Index(name) != place }) {
			return nil
		}
		definition := def.Columns[place]
		definition.Numeric = true // a TINYINT(1) is compared only if the mapping makes it a number
		column, err := values.Describe(definition, t.source.cfg.Mapping.Of(t.schema.Name, definition.Name))
		if err != nil {
			return nil
		}
		codec := t.newCodec(&definition)
		codec.InKey, codec.CountNull = true, func() {}
		t.schema.Columns, t.kept, t.codecs = append(t.schema.Columns, column), append(t.kept, place), append(t.codecs, codec)
	}
	return t
}

// mapColumns checks the columns of a table map against the outlines.
func (p *parent) mapColumns(columns []byte) {
	if p.table == nil || bytes.Equal(columns, p.tableMap) {
		return
	}
	p.tableMap, p.open = bytes.Clone(columns), nil
	p.splitter.formats = nil
	p.fits = true // the splitter makes slots for the columns only then
	p.fits = p.splitter.mapColumns(columns) == nil && !slices.ContainsFunc(p.outlines, func(outline *ddl.Ancestor) bool {
		return !fitsOutline(p.splitter.formats, outline)
	})
}

func fitsOutline(formats []values.Format, outline *ddl.Ancestor) bool {
	if len(formats) < len(outline.Columns) {
		return false
	}
	for place, column := range outline.Columns {
		codec := values.Codec{Definition: &column}
		if values.FamilyOf(column) != 0 && !codec.Fits(formats[place]) {
			return false
		}
	}
	return true
}

// mayCascade reports whether InnoDB may have changed child rows for a row event, without logging them.
func (p *parent) mayCascade(kind rowEvent, body []byte) bool {
	const flagsAt = 6
	if kind.inserts() || len(body) < flagsAt+2 {
		return false
	}
	flags := binary.LittleEndian.Uint16(body[flagsAt:])
	childrenLogged := !p.all.source.mariaDB && flags&replication.USE_SQL_FOREIGN_KEY_F != 0
	switch {
	case childrenLogged, flags&replication.NO_FOREIGN_KEY_CHECKS_F != 0:
		return false
	case kind.before && !kind.after:
		return p.onDelete
	}
	// The delete of a versioned row is logged as an update.
	return p.onUpdate || p.outlines[0].Versioned
}

// isIn reports whether an event's old rows have all the referenced columns.
func (p *parent) isIn(before image) bool {
	return !slices.ContainsFunc(p.table.kept, func(place int) bool { return !hasBit(before.present, place) })
}

// takeRows adds the changes of a row event that no follower reads.
func (p *parent) takeRows(kind rowEvent, body []byte, at stamp) {
	p.splitter.cascading = true
	err := p.splitter.takeRows(kind, body, at)
	if err != nil {
		p.takeUnknown(at)
	}
}

// takeRow adds the row that a follower has just split, if it may have cascaded.
func (p *parent) takeRow(f *follower, deleted bool, at stamp) {
	if deleted && !p.onDelete || !deleted && !p.changesKey(f) {
		return
	}
	if p.open == nil {
		formats := p.splitter.formats
		p.open = &parentChanges{parent: p, before: newRows(p.table, formats, nil), after: newRows(p.table, formats, nil)}
		p.all.gathered = append(p.all.gathered, p.open)
	}
	c := p.open
	size := c.before.bytes + c.after.bytes
	for i, slot := range f.referenced {
		p.cells[i] = f.before[slot]
	}
	c.before.append(p.cells)
	clear(p.cells)
	if !deleted {
		for i, slot := range f.referenced {
			p.cells[i] = f.after[slot]
		}
	}
	c.after.append(p.cells)
	p.all.bytes += c.before.bytes + c.after.bytes - size
	c.add(deleted, at)
}

func (p *parent) changesKey(f *follower) bool {
	for i, slot := range f.referenced {
		before, after := f.before[slot], f.after[slot]
		if p.watched[i] && (!bytes.Equal(before, after) || (before == nil) != (after == nil)) {
			return true
		}
	}
	return false
}

// takeUnknown stands for changes whose values the log does not tell.
func (p *parent) takeUnknown(at stamp) {
	c := &parentChanges{parent: p}
	c.add(true, at)
	c.add(false, at)
	p.all.gathered, p.open = append(p.all.gathered, c), nil
}

func (c *parentChanges) add(deleted bool, at stamp) {
	const rowOverhead = 33 // the bytes of the four
	*at.sequence++
	c.Deleted, c.Sequence = append(c.Deleted, deleted), append(c.Sequence, *at.sequence)
	c.Times, c.Commits = append(c.Times, at.micros), append(c.Commits, at.commit)
	c.parent.all.bytes += rowOverhead
	c.parent.all.changed = true
}

// isFaithful reports whether each decoded value stands for its cell, and for no other.
func isFaithful(cells *rows, decoded schema.Rows) bool {
	for i, column := range decoded.Columns() {
		nulls := 0
		for cell := range cells.columns[i].All() {
			if cell == nil {
				nulls++
			}
		}
		if column.NullN() != nulls || mayMatchOthers(*cells.table.codecs[i].Definition, column) {
			return false
		}
	}
	return len(decoded.ConversionErrors)+len(decoded.Nulled) == 0
}

// decode leaves the values out unless all of them are as the source has them. A zero date, for one,
// becomes NULL, and the children that have it cannot be told from those that have NULL.
func (c *parentChanges) decode() cdc.ParentChanges {
	changes := c.ParentChanges
	changes.Columns = c.parent.columns
	if c.before == nil {
		return changes
	}
	var decoded []schema.Rows
	for _, side := range []*rows{c.before, c.after} {
		rows, err := side.decode()
		if err != nil || !isFaithful(side, rows) {
			return changes
		}
		decoded = append(decoded, rows)
	}
	changes.Old, changes.New = decoded[0].Columns(), decoded[1].Columns()
	return changes
}
