package transformed

import (
	"context"

	"lakesync/cdc"
	"lakesync/schema"
)

var _ cdc.Snapshotter = (*table)(nil)

func (t *table) copyable() cdc.Copyable { return t.inner.(cdc.Copyable) }

// narrowed returns the table from which the source leaves out what it can tell that the filter would.
func (t *table) narrowed() cdc.Copyable {
	var comparisons []schema.Comparison
	for _, condition := range t.stages.Conditions {
		if c := condition.Comparison(); c != nil {
			comparisons = append(comparisons, *c)
		}
	}
	if inner, ok := t.inner.(cdc.Narrower); ok && comparisons != nil {
		return inner.Where(comparisons)
	}
	return t.copyable()
}

func (t *table) Estimate(ctx context.Context) (rows, bytes int64, err error) {
	return t.copyable().Estimate(ctx)
}

func (t *table) Order() string {
	if t.hidesBounds {
		return t.copyable().Order() + " " + processCipher().id
	}
	return t.copyable().Order()
}

func (t *table) Split(ctx context.Context, r cdc.Range, rows int64) (cdc.Bound, error) {
	r, err := t.reveal(r)
	if err != nil {
		return cdc.Unbounded, err
	}
	bound, err := t.copyable().Split(ctx, r, rows)
	return t.hide(bound), err
}

func (t *table) Read(ctx context.Context, r cdc.Range, emit func(schema.Rows) error) error {
	r, err := t.reveal(r)
	if err != nil {
		return err
	}
	return t.narrowed().Read(ctx, r, t.emitting(nil, emit))
}

func (t *table) WithSnapshot(ctx context.Context, use func(cdc.Snapshot) error) error {
	inner, ok := t.narrowed().(cdc.Snapshotter)
	if !ok {
		return cdc.ErrNoSnapshot
	}
	return inner.WithSnapshot(ctx, func(s cdc.Snapshot) error {
		return use(cdc.Snapshot{Window: s.Window, Read: func(emit func(schema.Rows) error) error { return s.Read(t.emitting(nil, emit)) }})
	})
}
