package formats

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"lakesync/cdc"
)

// What a record's key tells: the key columns of its row, and for a tombstone which row is deleted.

// routerField is what Debezium's ByLogicalTableRouter adds to a key. It has the topic's name before the routing.
const routerField = "__dbz__physicalTableIdentifier"

// connectJSON returns the fields of an object as Kafka Connect writes it, and their schema. Any other text has no fields.
func (p *Parser) connectJSON(text []byte) (fields Row, schema Value) {
	fields = p.fieldsOf(text)
	if isWrapper(fields) {
		return p.fieldsOf(fields.get("payload")), fields.get("schema")
	}
	return fields, nil
}

// isWrapper reports whether an object is only a value with its schema.
func isWrapper(fields Row) bool {
	return len(fields) == 2 && fields.get("payload") != nil && fields.get("schema").isObjectOrNull()
}

// fieldsOf is object for a text that may be anything.
func (p *Parser) fieldsOf(text []byte) Row {
	if p.err != nil || !bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) || !utf8.Valid(text) {
		return nil
	}
	fields := p.object(text)
	if p.err != nil {
		p.err, fields = nil, nil
	}
	return fields
}

// tombstone reads a record without a value as the deletion of its key. The producers of the other formats write none.
func (p *Parser) tombstone(key []byte) {
	var text Value
	described := func() connectSchema { return p.connectSchema(text) }
	switch p.Format {
	case "debezium-json", PlainJSON:
		if wrapper := p.fieldsOf(key); isWrapper(wrapper) {
			key, text = wrapper.get("payload"), wrapper.get("schema")
		}
	case DebeziumAvro:
		if isFramed(key) {
			s, decoded := p.fromAvro(key)
			key, text, described = decoded, key[:avroHeader], func() connectSchema { return s.connect }
		}
	case "maxwell-json":
		p.maxwellTombstone(key)
		return
	default:
		return
	}
	fields := p.fieldsOf(key)
	switch {
	case p.err != nil:
		return
	case len(fields) == 0:
		fields = bareKey(key)
	case p.Format != PlainJSON: // whose values are all text
		p.message.Types = p.cachedTypes(text, func() []Column { return p.columnsOf(described()) })
	}
	p.message.Tombstone, p.message.Topic = true, originalTopic(fields)
	p.message.Changes = append(p.message.Changes, Change{Op: cdc.Delete, Before: fields})
}

// bareKey returns a field without a name for a key that is one number or text, and none for one that cannot be read.
func bareKey(key []byte) Row {
	switch {
	case len(key) == 0, !utf8.Valid(key), bytes.ContainsFunc(key, unicode.IsControl), key[0] == '{', key[0] == '[', bytes.HasPrefix(key, []byte("Struct{")):
		return nil
	case key[0] == '"' && json.Valid(key):
		return Row{{Value: bytes.TrimSpace(key)}}
	}
	quoted, _ := json.Marshal(string(key)) // text cannot fail
	return Row{{Value: quoted}}
}

// originalTopic returns the topic that a router has noted in a key, unless that is only a part of the name.
func originalTopic(key Row) string {
	if topic := string(key.get(routerField).Text()); strings.Contains(topic, ".") {
		return topic
	}
	return ""
}

// maxwellKey reads both of Maxwell's key formats, in which the names are in lower case.
func (p *Parser) maxwellKey(text []byte) (database, table Value, key Row) {
	if hash := p.fieldsOf(text); hash != nil {
		for _, field := range hash {
			if name, isColumn := bytes.CutPrefix(field.Name, []byte("pk.")); isColumn {
				key = append(key, Field{name, field.Value})
			}
		}
		return hash.get("database"), hash.get("table"), key
	}
	parts, err := itemsOf(text)
	if err != nil || len(parts) != 3 || !utf8.Valid(text) {
		return nil, nil, nil
	}
	columns, _ := itemsOf(parts[2]) // anything else is no key
	for _, column := range columns {
		key = append(key, p.fieldsOf(column)...)
	}
	return parts[0], parts[1], key
}

// takeMaxwellKey names the key as a row spells it. A part of a key would make different rows one, so it takes all or nothing.
func (p *Parser) takeMaxwellKey(text []byte, row Row) {
	_, _, key := p.maxwellKey(text)
	for i, wanted := range key {
		j := slices.IndexFunc(row, func(f Field) bool { return bytes.EqualFold(f.Name, wanted.Name) })
		if j < 0 {
			return
		}
		key[i] = row[j]
	}
	p.setKey(key)
	p.message.KeyIsImplied = true
}

func (p *Parser) maxwellTombstone(text []byte) {
	if database, table, key := p.maxwellKey(text); len(key) > 0 {
		p.setTable(database, nil, table)
		p.message.Tombstone = true
		p.add(cdc.Delete, key, nil, "key")
	}
}
