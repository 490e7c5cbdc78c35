package schema

import (
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// Carry converts rows that only the target still has, such as those of a dropped shard, from an
// earlier layout to the projection's. A column that the source gave keeps its values. One that
// follows from the options, such as a computed column, is made again.
func (p *Projection) Carry(columns []arrow.Array, from *Layout) ([]arrow.Array, error) {
	return carried{Projection: p, from: from, columns: columns, rows: columns[0].Len()}.run()
}

// CarryWhatFits is Carry with NULL for each value that its field cannot hold, even in the key.
func (p *Projection) CarryWhatFits(columns []arrow.Array, from *Layout) ([]arrow.Array, error) {
	return carried{Projection: p, from: from, columns: columns, rows: columns[0].Len(), isLossy: true}.run()
}

func (c carried) run() ([]arrow.Array, error) {
	p := c.Projection
	converted := make([]arrow.Array, len(p.layout.Fields))
	for i, field := range p.layout.Fields {
		values, column, err := c.valuesOf(field, p.sources[i])
		if err == nil {
			converted[i], err = c.cast(values, column, field.Type)
		}
		if err == nil && field.Required && converted[i].NullN() > 0 && !c.isLossy {
			err = errNullKey
		}
		if err != nil {
			return nil, fmt.Errorf("column %s: %w", field.Name, err)
		}
	}
	return converted, nil
}

// carried is one batch of a shard's rows under an earlier layout.
type carried struct {
	*Projection
	from    *Layout
	columns []arrow.Array
	rows    int
	isLossy bool
}

// valuesOf returns a field's values before they get its type, or nil for NULL. source is the field's output, or -1.
func (c carried) valuesOf(field Field, source int) (arrow.Array, Column, error) {
	if slices.ContainsFunc(c.shard.Excluded, func(name string) bool { return name == field.Name || fold(name, true) == field.Name }) {
		return nil, Column{}, nil
	}
	old := slices.IndexFunc(c.from.Fields, func(f Field) bool { return f.ID == field.ID })
	if old < 0 {
		old = c.from.Index(field.Name)
	}
	out := output{column: &Column{}}
	if source >= 0 {
		out = c.outputs[source]
	}
	if out.constant != "" || out.origin == fromComputed && (!out.volatile || old < 0) {
		values, err := c.recompute(source)
		// A computed column whose input the target holds in another type keeps its values.
		if err == nil || old < 0 {
			return values, *out.column, err
		}
	}
	switch {
	case old >= 0:
		return c.columns[old], Column{Type: c.from.Fields[old].Type, Millis: out.column.Millis}, nil
	case out.origin == fromTombstone:
		values, err := out.evaluate(nil, c.rows)
		return values, *out.column, err
	case out.origin == fromMetadata:
		return operationTimes(nil, c.rows), *out.column, nil
	}
	return nil, Column{}, nil
}

// recompute returns an output's values in the type that the shard's definition gives it.
func (c carried) recompute(output int) (arrow.Array, error) {
	switch out := c.outputs[output]; {
	case out.constant != "":
		return repeatText(out.constant, c.rows), nil
	case out.origin != fromComputed:
		old := c.from.Index(out.name)
		if old < 0 {
			return c.cast(nil, Column{}, out.column.Type)
		}
		return c.cast(c.columns[old], Column{Type: c.from.Fields[old].Type}, out.column.Type)
	case out.input < 0:
		return out.evaluate(nil, c.rows)
	default:
		input, err := c.recompute(out.input)
		if err != nil {
			return nil, err
		}
		return out.evaluate(input, c.rows)
	}
}

func (c carried) cast(values arrow.Array, from Column, to Type) (arrow.Array, error) {
	if values == nil || values.NullN() == c.rows {
		return array.MakeArrayOfNull(memory.DefaultAllocator, to.Arrow(), c.rows), nil
	}
	converted, err := recast(values, from, to, c.zone)
	if _, byRow := errors.AsType[FailedValues](err); byRow && c.isLossy {
		return converted, nil
	}
	return converted, err
}

// Holds reports whether any rows of another layout can be carried to this one, with their values and their identity.
func (l *Layout) Holds(from *Layout) bool {
	key := slices.DeleteFunc(slices.Clone(l.Key), func(name string) bool { return name == SourceColumn && !from.HasSourceField() })
	if l.Mode != from.Mode || l.Mode != Multiset && !slices.Equal(key, from.Key) {
		return false
	}
	return !slices.ContainsFunc(from.Fields, func(old Field) bool {
		i := l.Index(old.Name)
		if i < 0 {
			return true
		}
		widest, related := WidestOfColumn(old.Type, l.Fields[i].Type)
		return !related || widest != l.Fields[i].Type
	})
}
