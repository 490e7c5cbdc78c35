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

// readEnvelope goes through the text once, since this is the format that has to be fast.
func (p *Parser) readEnvelope(d *jx.Decoder, e *envelope, wrapped bool) error {
	return d.ObjBytes(func(d *jx.Decoder, name []byte) (err error) {
		var raw jx.Raw
		e.members++
		switch string(name) {
		case "before":
			e.before, err = p.nextObject(d)
		case "after":
			e.after, err = p.nextObject(d)
		case "source":
			e.source, err = p.nextObject(d)
		case "op":
			raw, err = d.Raw()
			e.op = Value(raw)
		case "pkNames":
			raw, err = d.Raw()
			e.keyNames = Value(raw)
		case "schema":
			raw, err = d.Raw()
			e.schema, e.members = Value(raw), e.members-1
		case "payload":
			e.isEmpty, e.members = d.Next() == jx.Null, e.members-1
			if e.isEmpty || wrapped {
				return d.Skip()
			}
			return p.readEnvelope(d, e, true)
		default:
			e.isNews = e.isNews || string(name) == "ddl" || string(name) == "tableChanges" || string(name) == "status"
			e.hasTime = e.hasTime || string(name) == "ts_ms"
			return d.Skip()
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
	p.decode(value, func(d *jx.Decoder) error { return p.readEnvelope(d, &e, false) })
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

func (p *Parser) takeEnvelope(e *envelope, key Row) {
	p.setTable(e.source.get("db"), e.source.get("schema"), e.source.get("table"))
	p.message.Millis = e.source.get("ts_ms").millis(1)
	connector := string(e.source.get("connector"))
	// Where messages have every value, the placeholder's text is data.
	isWhole := connector == `"mysql"` || connector == `"mariadb"` || string(e.source.get("version").Text()) == ownVersion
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
