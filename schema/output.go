package schema

import "slices"

// Metadata is a column that says where or when a row was written.
type Metadata string

// The metadata columns.
const (
	DatabaseName  Metadata = "database_name"
	TableName     Metadata = "table_name"
	OperationTime Metadata = "op_ts"
)

// TimeField returns the name of the targets' OperationTime column, or "" if they have none.
func (s *Shape) TimeField() string {
	if !slices.Contains(s.Metadata, OperationTime) {
		return ""
	}
	return s.Name(s.MetadataPrefix + string(OperationTime))
}

type origin uint8

const (
	fromSource origin = iota
	fromComputed
	fromMetadata
	fromRecord
	fromLabel
	fromTombstone
)

// output is a column that one shard gives its target. A shard's outputs begin
// with its source columns, and each depends only on earlier ones.
type output struct {
	name string // in the target
	// column may be the shard's own. A job keeps the outputs of every table, so they copy little.
	column   *Column
	origin   origin
	input    int       // the output that a computed column reads, or -1
	evaluate Evaluator // of a computed column
	constant string    // of a name or a label
	volatile bool      // differs from one write of a row to the next
	// readsZone is set for a computed column that reads an instant.
	readsZone bool
	mapping   TypeOptions // of a source column
}

func find(outs []output, name string) int {
	return slices.IndexFunc(outs, func(out output) bool { return out.name == name })
}

func (s *Shape) outputs(shard Shard) ([]output, error) {
	if shard.Transform != nil && shard.Transform.Unfit != nil {
		return nil, shard.Transform.Unfit
	}
	outs := make([]output, 0, len(shard.Columns)+len(s.Computed)+len(s.Metadata)+1) // Project may add the label
	for i := range shard.Columns {
		column := &shard.Columns[i]
		out := output{column: column, origin: fromSource, input: -1, volatile: column.Volatile, mapping: s.Mapping.Of(shard.Name, column.Name)}
		if column.Metadata {
			out.origin = fromRecord
		}
		outs = append(outs, out)
	}
	for _, c := range s.Computed {
		out := output{column: &Column{}, origin: fromComputed, input: -1, volatile: c.Volatile}
		var input Column
		if c.Input != "" {
			out.input = slices.IndexFunc(outs, func(o output) bool { return o.column.Name == c.Input })
			if out.input < 0 {
				continue
			}
			input, out.volatile = *outs[out.input].column, outs[out.input].volatile
			out.readsZone = input.Type.Kind == Instant
		}
		var err error
		if *out.column, out.evaluate, err = c.Bind(input, s.Zone); err != nil {
			return nil, Usagef("--computed_column %s on %s: %w", c, shard.Name, err)
		}
		out.column.Name = c.Name
		outs = append(outs, out)
	}
	for _, m := range s.Metadata {
		out := output{origin: fromMetadata, input: -1, column: &Column{Name: s.MetadataPrefix + string(m), Type: String.Type()}}
		switch m {
		case DatabaseName:
			out.constant = shard.Name.Database
		case TableName:
			out.constant = shard.Name.Table
		case OperationTime:
			out.column.Type, out.volatile = Instant.Type(), true
		}
		outs = append(outs, out)
	}

	for i := range outs {
		name := s.Name(outs[i].column.Name)
		if find(outs[:i], name) >= 0 {
			return nil, Usagef("the target of %s would have two columns named %s; rename the computed column, or set --metadata_column_prefix", shard.Name, name)
		}
		outs[i].name = name
	}
	return outs, nil
}

// marks returns the values that all rows of a shard have in key columns.
func marks(key []string, outs []output) Marks {
	values := Marks{}
	for _, out := range outs {
		if out.constant != "" && slices.Contains(key, out.name) {
			values[out.name] = out.constant
		}
	}
	return values
}
