package mongodb

import (
	"errors"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"lakesync/cdc/mongodb/documents"
	"lakesync/cdc/printed"
)

var (
	syntax = printed.Syntax{NotUTF8: errors.New("it is not UTF-8")}

	errRepeatedField = errors.New("the document has that field twice")
)

func idOf(document []byte) documents.Value { return bsoncore.Document(document).Lookup(IDColumn) }

// cells is a row of a table. nil stands for NULL.
type cells struct {
	texts [][]byte
	// buffer has those of the texts that are no part of the document.
	buffer []byte
	// repeated is the place of a column whose field has had another value before, or -1.
	repeated int
}

// set gives a column what a function appends.
func (c *cells) set(column int, appendText func([]byte) []byte) {
	start := len(c.buffer)
	c.buffer = appendText(c.buffer)
	c.texts[column] = c.buffer[start:]
}

// rowMaker turns the documents of one table into rows. One goroutine uses it.
type rowMaker struct {
	*table
	ids documents.IDFormat
	// places has the column of each field that has been met, or one of the values below.
	places map[string]int
	// met has the kind of the first id that was met, and the fields that the definition lacks.
	met contents
}

const (
	noColumn = -1 - iota
	isExcluded
)

func (t *table) newRowMaker() *rowMaker {
	m := &rowMaker{table: t, ids: documents.IDFormat{Kind: t.def.IDs, WrapsObjectIDs: t.def.WrapsObjectIDs}, places: map[string]int{IDColumn: t.id}}
	for i, field := range t.def.Fields {
		m.places[field] = 1 + i
	}
	for _, field := range t.def.Excluded {
		m.places[field] = isExcluded
	}
	return m
}

func (m *rowMaker) newCells() *cells {
	return &cells{texts: make([][]byte, len(m.schema.Columns)), buffer: make([]byte, 0, 1<<10)}
}

// placeOf looks first where a field is if the document has them in the columns' order.
func (m *rowMaker) placeOf(field []byte, previous int) int {
	if fields := m.def.Fields; previous >= 0 && previous < len(fields) && fields[previous] == string(field) {
		return previous + 1
	}
	place, isKnown := m.places[string(field)]
	if isKnown {
		return place
	}
	// A pattern fails only by taking too long, and a field is safer left out.
	place = noColumn
	if excluded, err := m.source.excludes(m.collection(), string(field)); excluded || err != nil {
		place = isExcluded
		if len(m.def.Excluded)+len(m.met.Excluded) < MostFields {
			m.met.Excluded = append(m.met.Excluded, string(field))
		}
	} else if m.def.Mode == Dynamic && len(m.met.Fields) <= MostFields {
		m.met.Fields = append(m.met.Fields, string(field))
	}
	if len(m.places) < 4*MostFields { // excluded names may have no end
		m.places[string(field)] = place
	}
	return place
}

// look notes what the definition lacks for a document, as fill does.
func (m *rowMaker) look(document []byte) {
	m.noteID(document)
	if m.def.Mode == Specified || m.def.Mode == Document && m.def.Excluding == "" {
		return
	}
	place := noColumn
	for field := range documents.Fields(document) {
		place = m.placeOf(field, place)
	}
}

func (m *rowMaker) noteID(document []byte) {
	if m.met.IDs == "" {
		m.met.IDs = documents.KindOf(idOf(document))
	}
}

// fits reports whether the definition has sufficed for all documents so far.
func (m *rowMaker) fits() bool {
	return m.met.Fields == nil && m.met.Excluded == nil && (m.def.IDs != "" || m.met.IDs == "")
}

// report gives the inventory what the definition lacks.
func (m *rowMaker) report() error {
	if m.fits() {
		return nil
	}
	return m.source.inventory.add(m.schema.Name, m.met)
}

// fill makes the row of a document. It is valid as long as that is.
func (m *rowMaker) fill(row *cells, document []byte) {
	m.noteID(document)
	m.fillKey(row, document, nestedValue)
	switch m.def.Mode {
	case Dynamic:
		m.fillFields(row, document)
	case Specified:
		m.fillPaths(row, document)
	case Document:
		var leavesOut func([]byte) bool
		if m.def.Excluding != "" {
			leavesOut = func(field []byte) bool { return m.placeOf(field, noColumn) == isExcluded }
		}
		row.set(1, func(out []byte) []byte { return documents.Lossless.AppendDocument(out, document, leavesOut) })
	}
}

// fillFromKey makes a row that has only its key, from the documentKey of an event.
func (m *rowMaker) fillFromKey(row *cells, key []byte) { m.fillKey(row, key, flatValue) }

func (m *rowMaker) fillKey(row *cells, document []byte, valueAt func([]byte, string) documents.Value) {
	clear(row.texts)
	row.buffer, row.repeated = row.buffer[:0], -1
	row.set(m.id, func(out []byte) []byte { return m.ids.Append(out, idOf(document)) })
	if m.shardKey >= 0 {
		row.set(m.shardKey, func(out []byte) []byte { return m.appendShardKey(out, document, valueAt) })
	}
}

func (m *rowMaker) fillFields(row *cells, document []byte) {
	place := noColumn
	for field, value := range documents.Fields(document) {
		if place = m.placeOf(field, place); place <= m.id {
			continue
		}
		if row.texts[place] != nil {
			row.repeated = place
		}
		switch value.Type {
		case bsoncore.TypeNull:
		case bsoncore.TypeString:
			row.texts[place] = documents.StringBytes(value)
		default:
			row.set(place, func(out []byte) []byte { return documents.Strict.Append(out, value) })
		}
	}
}

func (m *rowMaker) fillPaths(row *cells, document []byte) {
	whole := string(documents.Strict.AppendDocument(nil, document, nil))
	for place, path := range m.paths {
		if path == nil {
			continue
		}
		if text, isFound := path.Pick(whole); isFound {
			row.set(place, func(out []byte) []byte { return append(out, text...) })
		}
	}
}

// add appends the row of a document to a batch.
func (m *rowMaker) add(rows *printed.Rows, row *cells, document []byte) {
	rows.Append(row.texts)
	if row.repeated < 0 {
		return
	}
	var values []string
	for field, value := range documents.Fields(document) {
		if string(field) == m.schema.Columns[row.repeated].Name {
			values = append(values, string(documents.Strict.Append(nil, value)))
		}
	}
	rows.FailLast(row.repeated, "["+strings.Join(values, ",")+"]", errRepeatedField)
}

// appendShardKey writes its values as a JSON array. MongoDB takes a missing one for null.
func (t *table) appendShardKey(out, document []byte, valueAt func([]byte, string) documents.Value) []byte {
	for i, path := range t.def.ShardKey {
		value := valueAt(document, path)
		if value.Type == 0 {
			value.Type = bsoncore.TypeNull
		}
		out = documents.AppendKey(append(out, "[,"[min(i, 1)]), value)
	}
	return append(out, ']')
}

// nestedValue finds a field of the shard key in a document, and flatValue in a documentKey, which has whole paths for names.
func nestedValue(document []byte, path string) documents.Value {
	return bsoncore.Document(document).Lookup(strings.Split(path, ".")...)
}

func flatValue(key []byte, path string) documents.Value { return bsoncore.Document(key).Lookup(path) }

// identity returns a text that is the same exactly for the documents, or documentKeys, of one row.
func (t *table) identity(document bson.Raw, valueAt func([]byte, string) documents.Value) string {
	return string(t.appendShardKey(documents.AppendKey(nil, idOf(document)), document, valueAt))
}
