package kafka

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"lakesync/cdc"
	"lakesync/cdc/kafka/formats"
	"lakesync/cdc/mysql/ddl"
	"lakesync/schema"
)

// route finds the table of a message, or nil if that is not followed. One that is new is announced.
func (l *log) route(m *formats.Message, record *kgo.Record) (*followed, error) {
	name := m.Table
	if m.Unwrapped {
		name = completeName(name, cmp.Or(m.Topic, l.topic.Address()))
	}
	switch {
	case m.Tombstone && name.Table == "":
		return l.buried(m, record)
	case name.Table == "" && l.cfg.Unnamed:
		name = schema.Name{Table: l.topic.Address()}
	case name.Table == "" || name.Database == "" && !l.cfg.Unnamed:
		return nil, l.refuse(record, errors.New("it names no database and table, which only kafka_sync_table can do without"))
	}
	if f, met := l.bearer(name, placeOf(m, record)); met || m.Tombstone || m.Truncate && barrierWidth(record) == 0 {
		return f, nil
	}
	selected, err := l.selects(name)
	if f := l.tables[withoutSchema(name)]; f != nil && selected {
		if adopted, err := l.adopt(f, name.Schema, record); adopted || err != nil {
			return f, err
		}
	}
	if !selected || l.side || l.isShadow(name) {
		l.tables[name] = nil
		return nil, err
	}
	l.assign(m, name)
	return nil, l.alter(name, definition{}, m, record)
}

// selects is the selection's Match, which is too slow for each message.
func (l *log) selects(name schema.Name) (bool, error) {
	if l.selected[name] {
		return true, nil
	}
	selected, err := l.cfg.Selection.Match(name)
	l.selected[name] = selected
	return selected, err
}

// assign has a message name its table as the lake does.
func (l *log) assign(m *formats.Message, name schema.Name) {
	if m.Table != name {
		l.parser.Assign(name)
	}
}

// completeName adds what an unwrapped message does not tell. Debezium's topics are PREFIX.database.table, or have a schema in that place.
func completeName(name schema.Name, topic string) schema.Name {
	if name.Database == "" {
		name.Database, name.Schema = name.Schema, ""
	}
	if parts := strings.Split(topic, "."); len(parts) >= 3 {
		name.Database, name.Table = cmp.Or(name.Database, parts[len(parts)-2]), cmp.Or(name.Table, parts[len(parts)-1])
	}
	return name
}

// isShadow reports whether an online schema change has made a table for another, whose rows it repeats.
func (l *log) isShadow(name schema.Name) bool {
	for other := range l.tables {
		if other.Database == name.Database && ddl.IsShadowOf(name.Table, other.Table) {
			return true
		}
	}
	return false
}

func withoutSchema(name schema.Name) schema.Name {
	name.Schema = ""
	return name
}

// adopt has a table that was stored without a schema, as all of the first release's are, go on with the first schema that
// its messages name. It reports whether that is the one given. A second one is another table, but the rows so far may be of both.
func (l *log) adopt(f *followed, schemaName string, record *kgo.Record) (bool, error) {
	d := f.definition
	switch {
	case f.schema == schemaName:
		return true, nil
	case f.schema != "" && (d.MayBeMixed || d.Schema == ""):
		name := f.described.Name
		return false, &cdc.TableError{Table: name, Err: fmt.Errorf("its rows were synced without regard to their schema, and %s has it in both %s and %s; "+
			"run once with --recopy, which tells them apart", l.topic.Address(), f.schema, schemaName)}
	case f.schema != "":
		return false, nil
	case f.interest.Fitting:
		f.schema = schemaName
		return true, nil
	}
	d.Schema, d.MayBeMixed = schemaName, !d.Provisional
	return false, l.redefineFirst(f, d, "the message at "+locate(record))
}

// redefineFirst ends a batch with a new definition, and leaves the record at hand for the next.
func (l *log) redefineFirst(f *followed, d definition, cause string) error {
	if !l.isEmpty() {
		return errNotYet
	}
	if err := l.redefine(f, d, cause); err != nil {
		return err
	}
	return errNotYet
}

// redefine tells the engine of a table's next definition.
func (l *log) redefine(f *followed, d definition, cause string) error {
	name := f.described.Name
	next, err := l.cfg.newTable(name, d)
	if err != nil {
		return &cdc.TableError{Table: name, Err: err}
	}
	l.events = append(l.events, cdc.Event{Kind: cdc.Altered, Table: name, Next: next, Cause: cause})
	l.unfollow(name)
	return nil
}

// buried finds the table of a tombstone: the one that its topic is named for, or else the only one that its key fits.
// Most tombstones only repeat a delete, and count where compaction has removed that.
func (l *log) buried(m *formats.Message, record *kgo.Record) (*followed, error) {
	var named, fitting []*followed
	topic, isSole := cmp.Or(m.Topic, l.topic.Address()), false
	for name, f := range l.tables {
		if isNamedFor(topic, name) || f != nil && f.schema != "" && isNamedFor(topic, schema.Name{Schema: f.schema, Table: name.Table}) {
			named = append(named, f)
		}
		if f == nil || l.keyOf(f, m) != nil {
			fitting = append(fitting, f)
		}
		isSole = isSole || l.needsTombstones(f)
	}
	// A log's very first record may follow the delete of a table yet unmet.
	mayBeUnmet := !isSole && record.Offset == l.from.offset(int(record.Partition))
	switch {
	case len(named) == 1:
		return named[0], nil
	case m.Topic != "":
		return nil, nil
	case len(fitting) == 1 && !mayBeUnmet:
		return fitting[0], nil
	case isSole && len(l.tables) == 1:
		return slices.Collect(maps.Values(l.tables))[0], nil
	case isSole:
		return nil, l.refuse(record, errors.New("it is a tombstone, and its key does not tell from which of the topic's tables it deletes"))
	}
	return nil, nil
}

// isNamedFor reports whether a topic ends in a table's name.
func isNamedFor(topic string, name schema.Name) bool {
	name.Database, name.Schema = cmp.Or(name.Schema, name.Database), ""
	return strings.HasSuffix("."+topic, "."+topicName(name.String()))
}

// needsTombstones reports whether they may be all that tells of a table's deletes.
func (l *log) needsTombstones(f *followed) bool {
	return f != nil && f.keyed && (f.definition.Unwrapped || l.cfg.Format == formats.PlainJSON)
}

// keyOf returns the fields of a tombstone's key that are columns of a table, or nil unless they identify a row.
func (l *log) keyOf(f *followed, m *formats.Message) (key formats.Row) {
	if !f.keyed {
		return nil
	}
	fields := m.Changes[0].Before
	for place, column := range f.described.Columns {
		i := slices.IndexFunc(fields, func(field formats.Field) bool { return bytes.EqualFold(field.Name, []byte(column.Name)) })
		isBare := len(fields) == 1 && fields[0].Name == nil && key == nil && l.needsTombstones(f)
		switch {
		case column.Metadata:
		case i >= 0:
			key = append(key, formats.Field{Name: []byte(column.Name), Value: fields[i].Value})
		case f.interest.Identity[place] && isBare:
			key = formats.Row{{Name: []byte(column.Name), Value: fields[0].Value}}
		case f.interest.Identity[place]:
			return nil
		}
	}
	return key
}

// fit makes a tombstone a delete from its table, and reports whether it is one. A key may come without the schema that values have.
func (l *log) fit(f *followed, m *formats.Message, record *kgo.Record) (bool, error) {
	key := l.keyOf(f, m)
	if key == nil && l.needsTombstones(f) {
		return false, l.refuse(record, fmt.Errorf("it is a tombstone, and its key is neither an object with the key columns of %s nor the text of its only one", f.described.Name))
	}
	switch {
	case key == nil:
		return false, nil
	case m.Types != nil && len(key) == len(m.Changes[0].Before):
	case f.rows != nil:
		m.Types = f.rows.types
	default:
		m.Types = l.cfg.PlainTypes(f.described.Columns)
	}
	m.Changes[0].Before = key
	return true, nil
}
