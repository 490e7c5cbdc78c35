package values

import (
	"cmp"
	"errors"
	"slices"
	"sort"
	"strconv"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"lakesync/cdc/mysql/ddl"
	"lakesync/schema"
)

var errNoPartition = errors.New("only the server knows which partition some row was in")

// RemovalOf returns the test of the rows that a statement has removed from a table, or nil if only the server can tell them.
func RemovalOf(removed ddl.PartitionRemoval, def *ddl.Table, table *schema.Table) *schema.Removal {
	removal := &schema.Removal{}
	var columns []ddl.Column
	for _, name := range removed.Before.Columns {
		place := def.Index(name)
		if place < 0 || table.Column(def.Columns[place].Name) < 0 || def.Columns[place].Expression != "" {
			return nil
		}
		columns = append(columns, def.Columns[place])
		removal.Columns = append(removal.Columns, def.Columns[place].Name)
	}
	before, after := newPartitioner(removed.Before, columns), newPartitioner(cmp.Or(removed.Refilled, removed.Before), columns)
	if before == nil || after == nil {
		return nil
	}
	removal.Matches = func(values []arrow.Array) func(int) (bool, error) {
		tupleAt := before.tuples(values)
		return func(row int) (bool, error) {
			tuple, sure := tupleAt(row)
			place := before.find(tuple)
			switch {
			case !sure || place < 0:
				return false, errNoPartition
			case !removed.Emptied[place] || removed.Refilled == nil:
				return removed.Emptied[place], nil
			case after.find(tuple) >= 0:
				return false, nil
			case after.hasText: // its collation may find a list for it all the same
				return false, errNoPartition
			}
			return true, nil
		}
	}
	return removal
}

// term is one value of a partitioning's tuple. A date is its microseconds since 1970.
type term struct {
	// rank is -1 for NULL, which is below all values, and 1 for MAXVALUE.
	rank   int
	number int64
	text   string
}

func compareTerms(a, b term) int {
	return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.number, b.number), cmp.Compare(a.text, b.text))
}

// bound is a tuple of the partition at a place.
type bound struct {
	tuple []term
	place int
}

// partitioner finds the partitions of rows.
type partitioner struct {
	*ddl.Partitioning
	columns []ddl.Column
	hasText bool
	// bounds are in order.
	bounds []bound
}

// newPartitioner returns nil if it could not be sure of any row.
func newPartitioner(of *ddl.Partitioning, columns []ddl.Column) *partitioner {
	p := &partitioner{Partitioning: of, columns: columns}
	for _, column := range columns {
		family := FamilyOf(column)
		p.hasText = p.hasText || family == Text
		isKnown := family == Date || family == DateTime
		switch of.Function {
		case "":
			isKnown = isKnown || family == Integer || family == Year && column.Length == 0 || family == Text && of.List // text has no order here
		case ddl.UnixTimestamp:
			isKnown = family == Timestamp && column.Length == 0
		}
		if !isKnown {
			return nil
		}
	}
	for place, partition := range of.Partitions {
		for _, values := range partition.Tuples {
			tuple := make([]term, len(values))
			for i, value := range values {
				var isKnown bool
				tuple[i], isKnown = p.parse(value, columns[i])
				if !isKnown {
					return nil
				}
			}
			p.bounds = append(p.bounds, bound{tuple, place})
		}
	}
	slices.SortStableFunc(p.bounds, func(a, b bound) int { return slices.CompareFunc(a.tuple, b.tuple, compareTerms) })
	return p
}

func (p *partitioner) parse(value ddl.PartitionValue, column ddl.Column) (_ term, isKnown bool) {
	text, isText := value.Text()
	switch {
	case value == ddl.NullValue:
		return term{rank: -1}, true
	case value == ddl.MaxValue:
		return term{rank: 1}, true
	case FamilyOf(column) == Text:
		return term{text: text}, isText
	case isCalendar(column) && p.Function == "":
		at, isDate := ddl.ParseClock(text)
		fits := at.Nanosecond() == 0 && (FamilyOf(column) != Date || at.Unix()%(microsPerDay/microsPerSecond) == 0)
		return term{number: at.UnixMicro()}, isText && isDate && fits
	}
	number, err := strconv.ParseInt(string(value), 10, 64)
	return term{number: number}, err == nil
}

// tuples reads that of each row. It returns the same slice for all.
func (p *partitioner) tuples(values []arrow.Array) func(row int) (tuple []term, sure bool) {
	tuple, terms := make([]term, len(values)), make([]func(int) (term, bool), len(values))
	for i, column := range values {
		terms[i] = p.terms(column)
	}
	return func(row int) (_ []term, sure bool) {
		for i, column := range values {
			if column.IsNull(row) {
				// A zero date is delivered as NULL, and only these functions make NULL of it too.
				tuple[i], sure = term{rank: -1}, !isCalendar(p.columns[i]) || p.Function == "to_days" || p.Function == "to_seconds"
			} else {
				tuple[i], sure = terms[i](row)
			}
			if !sure {
				return tuple, false
			}
		}
		return tuple, true
	}
}

// terms reads the values that are not NULL.
func (p *partitioner) terms(values arrow.Array) func(row int) (_ term, sure bool) {
	switch values := values.(type) {
	case *array.String:
		return func(row int) (term, bool) { return term{text: values.Value(row)}, true }
	case *array.Date32, *array.Timestamp:
		timeAt, function := times(values), ddl.DateFunctions[p.Function]
		return func(row int) (term, bool) {
			at, _ := timeAt(row) // only a text can fail
			switch {
			case function != nil:
				return term{number: function(at)}, at.Year() > 0
			case p.Function == ddl.UnixTimestamp:
				return term{number: at.Unix()}, true
			}
			return term{number: at.UnixMicro()}, true
		}
	}
	number := unscaled(values)
	return func(row int) (term, bool) {
		n, fits := asInt64(number(row))
		return term{number: n}, fits
	}
}

// find returns the place of a tuple's partition, or -1.
func (p *partitioner) find(tuple []term) int {
	above := sort.Search(len(p.bounds), func(i int) bool { return slices.CompareFunc(p.bounds[i].tuple, tuple, compareTerms) > 0 })
	switch {
	case !p.List && above < len(p.bounds):
		return p.bounds[above].place
	case p.List && above > 0 && slices.Equal(p.bounds[above-1].tuple, tuple):
		return p.bounds[above-1].place
	}
	return -1
}
