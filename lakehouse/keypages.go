package lakehouse

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/parquet/metadata"

	"lakesync/lakehouse/keyindex"
	"lakesync/lakehouse/pages"
	"lakesync/schema"
)

// A data file's footer lists the pages of its first key column, with the span of each. Parquet's page
// index is not used for that: readers would filter by it, and would expect one for every column.
//
// The list of a row group is base64 of four varints a page: its bytes, its rows, the distance
// of its span from the one before, and the span's length. The pages follow each other without a gap.
func keyPagesName(field schema.FieldID, group int) string {
	return fmt.Sprintf("lakesync.key-pages.%d.%d", field, group)
}

// leastKeyPages is the number below which reading all pages costs about as much as reading one.
const leastKeyPages = 4

// keyPage is a page of the first key column.
type keyPage struct {
	offset, end      int64
	firstRow, endRow uint32
	span             keyindex.Span
}

// encodeKeyPages takes the parts of a row group's first key column.
func encodeKeyPages(written []pages.Page, parts []arrow.Array) string {
	var list []byte
	var previous uint64
	part, row := 0, 0
	for _, page := range written {
		span := keyindex.Span{Low: math.MaxUint64}
		for left := page.Rows; left > 0; {
			if row == parts[part].Len() {
				part, row = part+1, 0
				continue
			}
			n := min(left, parts[part].Len()-row)
			span = span.Extend(array.NewSlice(parts[part], int64(row), int64(row+n)))
			row, left = row+n, left-n
		}
		for _, number := range []int64{int64(page.Bytes), int64(page.Rows), int64(span.Low - previous), int64(span.High - span.Low)} {
			list = binary.AppendVarint(list, number)
		}
		previous = span.High
	}
	return base64.RawStdEncoding.EncodeToString(list)
}

// keyPages is the list of one row group. It stays encoded, since it is kept for as long as its file is live.
type keyPages struct {
	list        string
	offset, end int64
	rows        int64
}

// keyPagesOf returns the list of a row group that we wrote, if it has one for the field.
func keyPagesOf(footer *metadata.FileMetaData, group int, field schema.Field) (_ keyPages, isListed bool) {
	list := footer.KeyValueMetadata().FindValue(keyPagesName(field.ID, group))
	if list == nil {
		return keyPages{}, false
	}
	for leaf, chunk := range footer.RowGroups[group].Columns {
		if footer.Schema.ColumnRoot(leaf).FieldID() == int32(field.ID) {
			offset := chunk.MetaData.DataPageOffset
			return keyPages{*list, offset, offset + chunk.MetaData.TotalCompressedSize, footer.RowGroups[group].NumRows}, true
		}
	}
	return keyPages{}, false
}

// decode returns nil unless the pages make up exactly the column.
func (k keyPages) decode() (all []keyPage) {
	list, err := base64.RawStdEncoding.DecodeString(k.list)
	if err != nil {
		return nil
	}
	last := keyPage{end: k.offset}
	for len(list) > 0 {
		var numbers [4]int64
		for i := range numbers {
			number, length := binary.Varint(list)
			if length <= 0 {
				return nil
			}
			numbers[i], list = number, list[length:]
		}
		if numbers[0] <= 0 || numbers[1] <= 0 {
			return nil
		}
		low := last.span.High + uint64(numbers[2])
		last = keyPage{
			offset: last.end, end: last.end + numbers[0], firstRow: last.endRow, endRow: last.endRow + uint32(numbers[1]),
			span: keyindex.Span{Low: low, High: low + uint64(numbers[3])},
		}
		all = append(all, last)
	}
	if last.end != k.end || int64(last.endRow) != k.rows {
		return nil
	}
	return all
}
