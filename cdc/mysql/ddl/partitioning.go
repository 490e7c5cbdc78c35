package ddl

import (
	"slices"
	"strconv"
	"strings"
	"time"
)

// Partitioning is that of a table by RANGE or LIST, on columns or on a date function of one. It is never changed in place.
type Partitioning struct {
	List bool `json:"list,omitempty"`
	// Function is one of the DateFunctions or UnixTimestamp, or empty.
	Function   string      `json:"function,omitempty"`
	Columns    []string    `json:"columns"`
	Partitions []Partition `json:"partitions"`
}

// Partition has tuples of one value for each column: its upper bound, or those of its list.
type Partition struct {
	Name   string             `json:"name"`
	Tuples [][]PartitionValue `json:"tuples"`
}

// PartitionValue is an integer's digits, a quote followed by text, NullValue or MaxValue.
type PartitionValue string

// The values that are neither numbers nor text.
const (
	NullValue PartitionValue = "NULL"
	MaxValue  PartitionValue = "MAXVALUE"
)

// Text returns the value's, if it is text.
func (v PartitionValue) Text() (text string, is bool) { return strings.CutPrefix(string(v), "'") }

// UnixTimestamp is the one function that takes a TIMESTAMP.
const UnixTimestamp = "unix_timestamp"

const (
	secondsPerDay = 86_400
	// daysBefore1970 is TO_DAYS('1970-01-01').
	daysBefore1970 = 719_528
)

// DateFunctions are those of a reading on the clock, which is given in UTC, from the year 1 on.
var DateFunctions = map[string]func(time.Time) int64{
	"year":       func(t time.Time) int64 { return int64(t.Year()) },
	"quarter":    func(t time.Time) int64 { return (int64(t.Month()) + 2) / 3 },
	"month":      func(t time.Time) int64 { return int64(t.Month()) },
	"dayofmonth": func(t time.Time) int64 { return int64(t.Day()) },
	"day":        func(t time.Time) int64 { return int64(t.Day()) },
	"dayofyear":  func(t time.Time) int64 { return int64(t.YearDay()) },
	"dayofweek":  func(t time.Time) int64 { return int64(t.Weekday()) + 1 },
	"weekday":    func(t time.Time) int64 { return (int64(t.Weekday()) + 6) % 7 },
	"to_days":    func(t time.Time) int64 { return (t.Unix() + daysBefore1970*secondsPerDay) / secondsPerDay },
	"to_seconds": func(t time.Time) int64 { return t.Unix() + daysBefore1970*secondsPerDay },
}

// ParseClock reads a date, with or without a time, as the server prints it. The result is in UTC.
func ParseClock(text string) (at time.Time, ok bool) {
	layout := time.DateTime
	if len(text) == len(time.DateOnly) {
		layout = time.DateOnly
	}
	at, err := time.Parse(layout, text)
	return at, err == nil && at.Year() > 0 && len(text) <= len(time.DateTime+".000000") && !strings.Contains(text, ",")
}

// partitioning reads what follows PARTITION BY. It returns nil for any other kind than Partitioning, and fails for a bound that it cannot work out.
func (p *parser) partitioning() *Partitioning {
	found := &Partitioning{List: p.at("LIST")}
	if !p.accept("RANGE", "LIST") {
		return nil
	}
	expression := *p
	if expression.accept("COLUMNS") {
		expression.list(func() { found.Columns = append(found.Columns, expression.name()) })
	} else {
		expression.partitionExpression(found)
	}
	if expression.err != nil {
		return nil
	}
	*p = expression
	for ahead := *p; !p.atEnd() && !ahead.accept("( PARTITION"); ahead = *p {
		p.skip() // how subpartitions are made
	}
	found.Partitions = p.partitions(found)
	if p.err != nil {
		return nil
	}
	return found
}

func (p *parser) partitionExpression(into *Partitioning) {
	p.expect("(")
	name := p.name()
	if p.accept("(") {
		into.Function, name = strings.ToLower(name), p.name()
		p.expect(")")
		if DateFunctions[into.Function] == nil && into.Function != UnixTimestamp {
			p.failf("it has the function %s", into.Function)
		}
	}
	into.Columns = []string{name}
	p.expect(")")
}

// partitions reads a list of them.
func (p *parser) partitions(of *Partitioning) (all []Partition) {
	tuple := func() (values []PartitionValue) {
		p.list(func() { values = append(values, p.partitionValue()) })
		return values
	}
	p.list(func() {
		p.expect("PARTITION")
		part := Partition{Name: p.name()}
		switch {
		case !of.List && p.accept("VALUES LESS THAN MAXVALUE"):
			part.Tuples = [][]PartitionValue{{MaxValue}}
		case !of.List && p.accept("VALUES LESS THAN"):
			part.Tuples = [][]PartitionValue{tuple()}
		case of.List && len(of.Columns) == 1 && p.accept("VALUES IN"):
			part.Tuples = slices.Collect(slices.Chunk(tuple(), 1))
		case of.List && p.accept("VALUES IN"):
			p.list(func() { part.Tuples = append(part.Tuples, tuple()) })
		}
		if part.Tuples == nil || slices.ContainsFunc(part.Tuples, func(values []PartitionValue) bool { return len(values) != len(of.Columns) }) {
			p.unknown()
		}
		p.skipItem()
		all = append(all, part)
	})
	return all
}

func (p *parser) partitionValue() PartitionValue {
	switch function := strings.ToLower(p.token.text); {
	case p.token.kind == text:
		return PartitionValue("'" + p.advance().text)
	case p.accept("NULL"):
		return NullValue
	case p.accept("MAXVALUE"):
		return MaxValue
	case DateFunctions[function] != nil, function == UnixTimestamp:
		return PartitionValue(strconv.FormatInt(p.dateCall(function), 10))
	}
	var digits string
	if p.accept("-") {
		digits = "-"
	}
	digits += p.token.text
	if _, err := strconv.ParseInt(digits, 10, 64); err != nil || p.token.kind != word {
		p.unknown()
	}
	p.advance()
	return PartitionValue(digits)
}

// dateCall works out a function of a literal.
func (p *parser) dateCall(function string) int64 {
	p.advance()
	p.expect("(")
	at, isDate := ParseClock(p.token.text)
	if !isDate || p.token.kind != text || at.Nanosecond() != 0 || function == UnixTimestamp && p.Zone != ZoneFixed {
		p.unknown()
	}
	p.advance()
	p.expect(")")
	if function == UnixTimestamp {
		return at.Add(-p.Offset).Unix()
	}
	return DateFunctions[function](at)
}
