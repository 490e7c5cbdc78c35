package rowhistory

import (
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"lakesync/lakehouse/batches"
	"lakesync/schema"
)

// stamps builds the four columns that tell of versions.
//
// A change has the layout of a version, so that it can become one. Its number is its place among the
// changes, its beginning is its time, and it has an end if it is a delete.
type stamps struct {
	numbers   *array.Int64Builder
	from, to  *array.TimestampBuilder
	positions *array.StringBuilder
}

func newStamps(rows int) stamps {
	instants := func() *array.TimestampBuilder {
		return array.NewBuilder(memory.DefaultAllocator, schema.Instant.Type().Arrow()).(*array.TimestampBuilder)
	}
	s := stamps{array.NewInt64Builder(memory.DefaultAllocator), instants(), instants(), array.NewStringBuilder(memory.DefaultAllocator)}
	s.numbers.Reserve(rows)
	s.from.Reserve(rows)
	s.to.Reserve(rows)
	return s
}

func (s stamps) add(number, from, to int64, isEnded bool) {
	s.numbers.UnsafeAppend(number)
	s.from.UnsafeAppend(arrow.Timestamp(from))
	if isEnded {
		s.to.UnsafeAppend(arrow.Timestamp(to))
	} else {
		s.to.UnsafeAppendBoolToBitmap(false)
	}
}

// addChange takes an empty position for none.
func (s stamps) addChange(number, at int64, isDelete bool, position string) {
	s.add(number, at, at, isDelete)
	if position == "" {
		s.positions.AppendNull()
	} else {
		s.positions.Append(position)
	}
}

// finish puts the columns in their places. It leaves the positions that are there, unless it has its own.
func (s stamps) finish(columns []arrow.Array) []arrow.Array {
	end := len(columns)
	columns[end-numberField], columns[end-fromField], columns[end-toField] = s.numbers.NewArray(), s.from.NewArray(), s.to.NewArray()
	if s.positions.Len() > 0 {
		columns[end-positionField] = s.positions.NewArray()
	}
	return columns
}

// output is versions that are yet to be written.
type output struct{ versions []*version }

func (o *output) add(v *version) { o.versions = append(o.versions, v) }

func (o *output) writeTo(write func([]arrow.Array) error) error {
	if len(o.versions) == 0 {
		return nil
	}
	var sources []*rows
	placeOf, picks, stamps := map[*rows]int32{}, make([]batches.Pick, len(o.versions)), newStamps(len(o.versions))
	for i, v := range o.versions {
		place, isKnown := placeOf[v.rows]
		if !isKnown {
			place = int32(len(sources))
			placeOf[v.rows], sources = place, append(sources, v.rows)
		}
		picks[i] = batches.Pick{Batch: place, Row: int32(v.row)}
		stamps.add(v.number, v.from, v.to, v.isEnded)
	}
	columns, parts := make([]arrow.Array, len(sources[0].columns)), make([]arrow.Array, len(sources))
	for field := range columns {
		if fromEnd := len(columns) - field; fromEnd <= numberField && fromEnd != positionField {
			continue
		}
		for i, source := range sources {
			parts[i] = source.columns[field]
		}
		columns[field] = batches.GatherColumn(parts, picks)
	}
	return write(stamps.finish(columns))
}
