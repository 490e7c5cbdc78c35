package cascade

import (
	"context"
	"fmt"

	"lakesync/cdc"
)

// generate returns the cascaded changes with the columns that the source computes from the assigned ones.
func (t *tableReplay) generate(ctx context.Context) ([]change, error) {
	table := t.node.schema
	if generatedFrom(table, t.assigned) == nil {
		return t.cascaded, nil
	}
	generator, ok := t.node.Table.Table.(cdc.Generator)
	if !ok {
		return nil, cdc.ErrCannotGenerate
	}
	rows, err := generator.Generate(ctx, changesOf(table, t.cascaded).Rows, t.assigned)
	if err != nil {
		return nil, fmt.Errorf("compute the generated columns of %s after a cascade: %w", table.Name, err)
	}
	generated := newBatch(rows)
	changes := make([]change, len(t.cascaded))
	for i, c := range t.cascaded {
		changes[i] = change{row{batch: generated, index: i}, c.op, c.stamp}
	}
	return changes, nil
}
