package formats

import (
	"bytes"
	"encoding/json"

	"github.com/go-faster/jx"

	"lakesync/cdc"
)

// envelope is a message of Debezium's.
type envelope struct {
	schema, op, keyNames  Value
	before, after, source Row
	// isNews marks a heartbeat, a schema change or the bound of a transaction.
	isNews, hasTime, isEmpty bool
	members                  int
}

// rowNamed returns where a member goes that has to be an object, or nil for any other.
func (e *envelope) rowNamed(name []byte) *Row {
	switch string(name) {
	case "before":
		return &e.before
	case "after":
		return &e.after
	case "source":
		return &e.source
	}
	return nil
}

// note takes a member that is no row.
func (e *envelope) note(name []byte, value Value) {
	switch string(name) {
	case "op":
		e.op = value
	case "pkNames":
		e.keyNames = value
	case "ddl", "tableChanges", "status":
		e.isNews = true
	case "ts_ms":
		e.hasTime = true
	}
}

// readEnvelope goes through the text once, since this is the format that has to be fast.
func (p *Parser) readEnvelope(d *jx.Decoder, e *envelope, wrapped bool) error {
	return d.ObjBytes(func(d *jx.Decoder, name []byte) (err error) {
		var raw jx.Raw
		switch row := e.rowNamed(name); {
		case string(name) == "schema":
			raw, err = d.Raw()
			e.schema = Value(raw)
		case string(name) == "payload":
			e.isEmpty = d.Next() == jx.Null
			if e.isEmpty || wrapped {
				return d.Skip()
			}
			return p.readEnvelope(d, e, true)
		case row != nil:
			e.members++
			*row, err = p.nextObject(d)
		default:
			e.members++
			raw, err = d.Raw()
			e.note(name, Value(raw))
		}
		return err
	})
}

// isChange reports whether it is surely no row that has a column named op.
func (e *envelope) isChange() bool {
	return e.op != nil && len(e.before)+len(e.after)+len(e.source) > 0
}

func (p *Parser) debezium(key, value []byte) {
	var e envelope
	fields, _ := p.connectJSON(key)
	if !p.compactEnvelope(value, &e) {
		e = envelope{}
		p.decode(value, func(d *jx.Decoder) error { return p.readEnvelope(d, &e, false) })
	}
	if fault := p.err; fault != nil || !e.isChange() {
		p.err = nil
		row, text := p.connectJSON(value)
		if isUnwrapped(row, fields, func() bool { return bytes.HasSuffix(p.fieldsOf(text).get("name").Text(), []byte(rowSchemaSuffix)) }) {
			p.takeUnwrapped(row, fields, text, func() connectSchema { return p.connectSchema(text) })
			return
		}
		p.err = fault
	}
	if p.err != nil {
		return
	} else if e.isEmpty {
		p.tombstone(key)
		return
	}
	p.takeEnvelope(&e, fields)
	if len(p.message.Changes) > 0 || p.message.Truncate {
		p.message.Types = p.cachedTypes(e.schema, func() []Column { return p.rowColumns(p.connectSchema(e.schema)) })
	}
}

func (p *Parser) connectSchema(text Value) (s connectSchema) {
	if err := json.Unmarshal(text, &s); err != nil {
		p.failf("its schema is not one of Kafka Connect: %w", err)
	}
	return s
}

// origin is what lakesync reads of an envelope's source.
type origin struct{ database, schema, table, millis, connector, version Value }

func originOf(source Row) (o origin) {
	for _, f := range source {
		switch string(f.Name) {
		case "db":
			o.database = f.Value
		case "schema":
			o.schema = f.Value
		case "table":
			o.table = f.Value
		case "ts_ms":
			o.millis = f.Value
		case "connector":
			o.connector = f.Value
		case "version":
			o.version = f.Value
		}
	}
	return o
}

func (p *Parser) takeEnvelope(e *envelope, key Row) {
	from := originOf(e.source)
	p.setTable(from.database, from.schema, from.table)
	p.message.Millis = from.millis.millis(1)
	connector := string(from.connector)
	// Where messages have every value, the placeholder's text is data.
	isWhole := connector == `"mysql"` || connector == `"mariadb"` || string(from.version.Text()) == ownVersion
	p.message.NullsLargeArrays = connector == `"postgresql"` && !p.FullReplicaIdentity && !isWhole
	if !isWhole {
		p.placeholder.mark(e.before)
		p.placeholder.mark(e.after)
	}
	switch string(e.op.Text()) {
	case "c", "r":
		p.add(cdc.Insert, nil, e.after, "after")
	case "u":
		p.add(cdc.Update, e.before, e.after, "after")
	case "d":
		if len(e.before) == 0 {
			e.before = key
		}
		p.add(cdc.Delete, e.before, nil, "before")
	case "t":
		p.message.Truncate, key = true, nil
	case "m":
	default:
		if isHeartbeat := e.hasTime && e.members == 1; e.op != nil || !e.isNews && !isHeartbeat {
			p.unknownOperation("op", e.op)
		}
	}
	p.listKey(e.keyNames)
	if p.message.Key == nil {
		p.setKey(key)
	}
}
