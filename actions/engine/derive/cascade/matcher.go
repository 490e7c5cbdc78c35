package cascade

import (
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"lakesync/schema"
)

// matcher makes the keys by which child rows match their parent. It asks a collation once for each array.
type matcher struct {
	collated map[collatedArray]arrow.Array
	buffer   []byte
	// err is the first failure of a collation. No key counts after it.
	err error
}

type collatedArray struct {
	texts     arrow.Array
	collation schema.Collation
}

// key returns that of a row's values in one side of a foreign key. It is valid until the next call,
// and nil if one of the values is NULL, since such a row matches none.
func (m *matcher) key(r row, columns []string, collations []schema.Collation) []byte {
	m.buffer = m.buffer[:0]
	for i, column := range columns {
		value, _ := r.get(column)
		if value.isNull() {
			return nil
		}
		if i < len(collations) && collations[i] != nil {
			value.values = m.collate(value.values, collations[i])
		}
		m.buffer = value.appendTo(m.buffer)
	}
	return m.buffer
}

func (m *matcher) collate(texts arrow.Array, collation schema.Collation) arrow.Array {
	keys, known := m.collated[collatedArray{texts, collation}]
	if known || m.err != nil {
		return keys
	}
	keys, m.err = collation.Keys(texts.(*array.String))
	if m.err != nil {
		return nil
	}
	if m.collated == nil {
		m.collated = map[collatedArray]arrow.Array{}
	}
	m.collated[collatedArray{texts, collation}] = keys
	return keys
}
