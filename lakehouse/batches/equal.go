package batches

import (
	"bytes"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
)

// Equal reports whether two cells of one type have the same bits. NULL equals NULL, and a NaN itself.
func Equal(a arrow.Array, i int, b arrow.Array, j int) bool {
	if a.IsNull(i) || b.IsNull(j) {
		return a.IsNull(i) == b.IsNull(j)
	}
	switch a := a.(type) {
	case *array.Boolean:
		return a.Value(i) == b.(*array.Boolean).Value(j)
	case *array.String:
		return a.Value(i) == b.(*array.String).Value(j)
	case *array.Binary:
		return bytes.Equal(a.Value(i), b.(*array.Binary).Value(j))
	case *array.List:
		return equalLists(a, i, b.(*array.List), j)
	}
	return bytes.Equal(bytesOf(a, i), bytesOf(b, j))
}

func bytesOf(fixedWidth arrow.Array, row int) []byte {
	data := fixedWidth.Data()
	width := data.DataType().(arrow.FixedWidthDataType).Bytes()
	return data.Buffers()[1].Bytes()[(data.Offset()+row)*width:][:width]
}

func equalLists(a *array.List, i int, b *array.List, j int) bool {
	first, end := a.ValueOffsets(i)
	otherFirst, otherEnd := b.ValueOffsets(j)
	isEqual := end-first == otherEnd-otherFirst
	for n := int64(0); isEqual && n < end-first; n++ {
		isEqual = Equal(a.ListValues(), int(first+n), b.ListValues(), int(otherFirst+n))
	}
	return isEqual
}
