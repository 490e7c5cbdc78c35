package schema

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// Projection turns the rows of one shard into rows of its target. It is safe
// for concurrent use.
type Projection struct {
	shard   Shard
	layout  *Layout
	outputs []output
	sources []int // for each field its output, or -1
	zone    *time.Location
	// inKey tells for each output whether the target's key depends on it.
	inKey               []bool
	checks              []*check
	rejectUnconvertible bool
}

// Project returns the projection of a shard onto a layout that Design made for it.
func (s *Shape) Project(shard Shard, layout *Layout) (*Projection, error) {
	outs, err := s.outputs(shard)
	if err != nil {
		return nil, err
	}
	if find(outs, SourceColumn) < 0 {
		outs = append(outs, output{
			name: SourceColumn, column: &Column{Type: String.Type()}, origin: fromLabel, input: -1, constant: shard.Label,
		})
	}
	outs = append(outs, tombstoneOutputs(layout)...)
	p := &Projection{shard: shard, layout: layout, outputs: outs, zone: s.Zone, inKey: make([]bool, len(outs)), rejectUnconvertible: s.RejectUnconvertible}
	for _, field := range layout.Fields {
		p.sources = append(p.sources, find(outs, field.Name))
	}
	for _, name := range layout.Key {
		for i := find(outs, name); i >= 0; i = outs[i].input {
			p.inKey[i] = true
		}
	}
	for _, rule := range s.Rules {
		if names, err := rule.Tables.Filter(Spellings(shard.Name, shard.Target)); err != nil {
			return nil, err
		} else if names == nil {
			continue
		}
		c, err := rule.compile(outs)
		if err != nil {
			return nil, Usagef("--quality_rule '%s' does not fit %s: %w\nif a schema change has outdated it, run once without it, and then with the new rule", rule, shard.Name, err)
		}
		p.checks = append(p.checks, c)
	}
	return p, nil
}

// Marks returns the key values, by field name, that only this shard's rows have.
func (p *Projection) Marks() Marks { return marks(p.layout.Key, p.outputs) }

// Identity reports for each source column whether the target's key depends on it.
func (p *Projection) Identity() []bool { return p.inKey[:len(p.shard.Columns)] }

// Mode is that of the layout.
func (p *Projection) Mode() Mode { return p.layout.Mode }

// MayReject reports whether Apply can return rejects.
func (p *Projection) MayReject() bool { return p.rejectUnconvertible || len(p.checks) > 0 }

// Repeatable reports whether the shard gives a field a value that each reading of a row would give it.
func (p *Projection) Repeatable(field int) bool {
	return p.sources[field] >= 0 && !p.outputs[p.sources[field]].volatile
}

// IsVolatile reports whether the shard gives a field a value that differs from one write of a row to the next.
func (p *Projection) IsVolatile(field int) bool { return p.Provides(field) && !p.Repeatable(field) }

// Provides reports whether the shard has a column for a field.
func (p *Projection) Provides(field int) bool { return p.sources[field] >= 0 }

// Projected is rows of a target.
type Projected struct {
	// Columns has an array for each field of the layout, with all the rows.
	Columns []arrow.Array
	// Rejects are those that must not enter the target, by row.
	Rejects map[int]Reject
}

// Reject is why a row was turned away.
type Reject struct {
	Reason string
	// Keyless means that not even its key could be converted.
	Keyless bool
}

// Apply converts rows. times holds each row's source time in microseconds, and
// old marks those of which only the key matters. Both are nil for copied rows.
func (p *Projection) Apply(rows Rows, times []int64, old []bool) (Projected, error) {
	n := int(rows.NumRows())
	s := screening{Projection: p, rows: rows, old: old}
	for _, cellError := range rows.ConversionErrors {
		if cellError.Column == WholeRow {
			s.fail(cellError.Row, "the filter", false, cellError.Err)
		} else {
			s.note(p.outputs[cellError.Column], p.inKey[cellError.Column], FailedValues{{cellError.Row, cellError.Err}})
		}
	}
	for _, cellError := range rows.Nulled {
		if p.layout.Mode == Upsert && p.inKey[cellError.Column] && errors.Is(cellError.Err, ErrInfinite) {
			s.note(p.outputs[cellError.Column], true, FailedValues{{cellError.Row, errInfiniteKey}})
		}
	}
	values := make([]arrow.Array, len(p.outputs))
	copy(values, rows.Columns())
	for i, out := range p.outputs {
		var err error
		switch {
		case out.origin == fromSource, out.origin == fromRecord, out.origin == fromLabel && !slices.Contains(p.sources, i):
		case out.origin == fromComputed && out.input >= 0:
			values[i], err = out.evaluate(values[out.input], n)
		case out.origin == fromComputed, out.origin == fromTombstone:
			values[i], err = out.evaluate(nil, n)
		case out.constant != "":
			values[i] = repeatText(out.constant, n)
		default:
			values[i] = operationTimes(times, n)
		}
		s.note(out, p.inKey[i], err)
	}

	columns := make([]arrow.Array, len(p.layout.Fields))
	for i, field := range p.layout.Fields {
		source := p.sources[i]
		if source < 0 {
			columns[i] = array.MakeArrayOfNull(memory.DefaultAllocator, field.Type.Arrow(), n)
			continue
		}
		from, inKey := *p.outputs[source].column, slices.Contains(p.layout.Key, field.Name)
		if field.Required {
			s.note(p.outputs[source], inKey, p.checkKey(values[source], from, field).OrNil())
		}
		var err error
		columns[i], err = cast(values[source], from, field.Type, p.zone)
		s.note(p.outputs[source], inKey, err)
	}
	for _, c := range p.checks {
		c.evaluate(p.outputs, values, n, s.isInQuestion, func(row int, reason string) { s.reject(row, reason, false) })
	}
	return Projected{columns, s.rejects}, s.err
}

// screening gathers what is wrong with one batch.
type screening struct {
	*Projection
	rows    Rows
	old     []bool
	rejects map[int]Reject
	err     error
}

func (s *screening) isOld(row int) bool { return s.old != nil && s.old[row] }

func (s *screening) isInQuestion(row int) bool { return !s.isOld(row) && s.rejects[row].Reason == "" }

// reject keeps a row's first reason, from which any other may follow.
func (s *screening) reject(row int, reason string, keyless bool) {
	if s.rejects == nil {
		s.rejects = map[int]Reject{}
	}
	s.rejects[row] = Reject{cmp.Or(s.rejects[row].Reason, reason), keyless || s.rejects[row].Keyless}
}

// note takes the outcome of converting a column.
func (s *screening) note(out output, inKey bool, err error) {
	column := cmp.Or(out.column.Name, out.name)
	failed, byRow := errors.AsType[FailedValues](err)
	if err != nil && !byRow {
		s.err = cmp.Or(s.err, fmt.Errorf("%s, column %s: %w", s.shard.Name, column, err))
	}
	for _, m := range failed {
		s.fail(m.Row, "column "+column, inKey, out.withMappingFlag(m.Err, s.shard.Name))
	}
}

// fail takes what is wrong with a part of one row.
func (s *screening) fail(row int, part string, inKey bool, err error) {
	switch {
	case s.err != nil, s.isOld(row) && !inKey:
	// A row whose key cannot be converted never entered the target, so its end changes nothing.
	case s.rejectUnconvertible, s.isOld(row):
		s.reject(row, fmt.Sprintf("%s: %v", part, err), inKey)
	default:
		s.err = &RowError{fmt.Errorf("%s, %s, %s: %w", s.shard.Name, part, s.shard.describeRow(s.rows, row), err)}
	}
}

// RowError is a value of one row that its target cannot hold.
type RowError struct{ error }

func (e *RowError) Unwrap() error { return e.error }

var errNullKey = errors.New("a key column is NULL or a zero date, so different rows could share a key; mend the row, or choose another key with --primary_keys")

// checkKey finds the values under which two source rows would become one.
func (p *Projection) checkKey(values arrow.Array, from Column, to Field) (failed FailedValues) {
	toWallClock := from.Type.Kind == Instant && to.Type != from.Type
	if values.NullN() == 0 && !toWallClock {
		return nil
	}
	for row := range values.Len() {
		if values.IsNull(row) {
			failed = append(failed, FailedValue{row, errNullKey})
		} else if toWallClock {
			if t := clock(values, p.zone, Instant)(row); occursTwice(t) {
				err := fmt.Errorf("%s occurs twice in %s, so different rows could share a key", t.Format(time.DateTime), p.zone)
				failed = append(failed, FailedValue{row, Remap(err, DefaultMapping)})
			}
		}
	}
	return failed
}

// occursTwice reports whether t's wall-clock reading is repeated when clocks go back.
func occursTwice(t time.Time) bool {
	start, end := t.ZoneBounds()
	_, offset := t.Zone()
	_, before := start.Add(-time.Second).In(t.Location()).Zone()
	_, after := end.In(t.Location()).Zone()
	return !start.IsZero() && t.Sub(start) < time.Duration(before-offset)*time.Second ||
		!end.IsZero() && end.Sub(t) <= time.Duration(offset-after)*time.Second
}

func operationTimes(times []int64, n int) arrow.Array {
	if times == nil {
		times = make([]int64, n)
	}
	buffers := []*memory.Buffer{nil, memory.NewBufferBytes(arrow.GetBytes(times))}
	return array.MakeFromData(array.NewData(Instant.Type().Arrow(), n, buffers, nil, 0, 0))
}
