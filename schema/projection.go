package schema

import (
	"errors"
	"fmt"
	"slices"
	"strings"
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
}

// Project returns the projection of a shard onto a layout that Design made for it.
func (s *Shape) Project(shard Shard, layout *Layout) (*Projection, error) {
	outs, err := s.outputs(shard)
	if err != nil {
		return nil, err
	}
	if find(outs, SourceColumn) < 0 {
		outs = append(outs, output{
			name: SourceColumn, column: Column{Type: String.Type()}, origin: fromLabel, input: -1, constant: shard.Label,
		})
	}
	p := &Projection{shard: shard, layout: layout, outputs: outs, zone: s.Zone}
	for _, field := range layout.Fields {
		p.sources = append(p.sources, find(outs, field.Name))
	}
	return p, nil
}

// Marks returns the key values, by field name, that only this shard's rows have.
func (p *Projection) Marks() map[string]string { return marks(p.layout.Key, p.outputs) }

// Identity reports for each source column whether the target's key depends on it.
func (p *Projection) Identity() []bool {
	needed := make([]bool, len(p.shard.Columns))
	for _, name := range p.layout.Key {
		for i := find(p.outputs, name); i >= 0; i = p.outputs[i].input {
			if p.outputs[i].origin == fromSource {
				needed[i] = true
			}
		}
	}
	return needed
}

// Apply returns one array per field of the layout. times holds each row's
// source time in microseconds, and is nil for copied rows.
func (p *Projection) Apply(rows arrow.RecordBatch, times []int64) ([]arrow.Array, error) {
	n := int(rows.NumRows())
	values := make([]arrow.Array, len(p.outputs))
	copy(values, rows.Columns())
	for i, out := range p.outputs {
		var err error
		switch {
		case out.origin == fromSource, out.origin == fromLabel && !slices.Contains(p.sources, i):
		case out.origin == fromComputed && out.input >= 0:
			values[i], err = out.evaluate(values[out.input], n)
		case out.origin == fromComputed:
			values[i], err = out.evaluate(nil, n)
		case out.constant != "":
			values[i] = repeat(array.NewStringBuilder(memory.DefaultAllocator), out.constant, n)
		default:
			values[i] = operationTimes(times, n)
		}
		if err != nil {
			return nil, p.explain(out.name, rows, err)
		}
	}

	columns := make([]arrow.Array, len(p.layout.Fields))
	for i, field := range p.layout.Fields {
		source := p.sources[i]
		if source < 0 {
			columns[i] = array.MakeArrayOfNull(memory.DefaultAllocator, field.Type.Arrow(), n)
			continue
		}
		var err error
		if columns[i], err = p.convert(values[source], p.outputs[source].column, field); err != nil {
			return nil, p.explain(field.Name, rows, err)
		}
	}
	return columns, nil
}

func (p *Projection) convert(values arrow.Array, from Column, to Field) (arrow.Array, error) {
	if to.Required {
		if err := p.checkKey(values, from, to); err != nil {
			return nil, err
		}
	}
	return cast(values, from, to.Type, p.zone)
}

// checkKey refuses the values under which two source rows would become one.
func (p *Projection) checkKey(values arrow.Array, from Column, to Field) error {
	toWallClock := from.Type.Kind == Instant && to.Type != from.Type
	if values.NullN() == 0 && !toWallClock {
		return nil
	}
	for row := range values.Len() {
		if values.IsNull(row) {
			return &rowError{row, errors.New("a key column is NULL or a zero date, so different rows could share a key; mend the row, or choose another key with --primary_keys")}
		}
		if toWallClock {
			if t := clock(values, p.zone, Instant)(row); occursTwice(t) {
				return &rowError{row, fmt.Errorf("%s occurs twice in %s, so different rows could share a key; keep the column an instant, without --type_mapping", t.Format(time.DateTime), p.zone)}
			}
		}
	}
	return nil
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

// rowError is a failure to convert the value in one row of a batch.
type rowError struct {
	row int
	error
}

func (p *Projection) explain(column string, rows arrow.RecordBatch, err error) error {
	if failed, ok := errors.AsType[*rowError](err); ok {
		return fmt.Errorf("%s, column %s, %s: %w", p.shard.Name, column, p.shard.DescribeRow(rows, failed.row), failed.error)
	}
	return fmt.Errorf("%s, column %s: %w", p.shard.Name, column, err)
}

// DescribeRow names a row of a batch of t by its key, for a message.
func (t *Table) DescribeRow(rows arrow.RecordBatch, row int) string {
	if len(t.Key) == 0 {
		return "in a row without a key"
	}
	parts := make([]string, len(t.Key))
	for i, name := range t.Key {
		parts[i] = name + "=" + rows.Column(t.Column(name)).ValueStr(row)
	}
	return "key " + strings.Join(parts, ", ")
}

func operationTimes(times []int64, n int) arrow.Array {
	if times == nil {
		times = make([]int64, n)
	}
	buffers := []*memory.Buffer{nil, memory.NewBufferBytes(arrow.GetBytes(times))}
	return array.MakeFromData(array.NewData(Instant.Type().Arrow(), n, buffers, nil, 0, 0))
}
