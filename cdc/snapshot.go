package cdc

import (
	"context"
	"errors"

	"lakesync/schema"
)

// Window tells which transactions a read sees: all that Low covers, and none
// that High does not cover. Each of those in between is in doubt.
type Window struct {
	Low, High Position
	// Ordered means that a read which sees a transaction sees all that were logged before it.
	Ordered bool
}

// Snapshot is a whole table at one instant. Opening one reads no row.
type Snapshot struct {
	Window
	// Read delivers the rows.
	Read func(emit func(schema.Rows) error) error
}

// Snapshotter is a Copyable that can fix the instant of a read before the read begins.
type Snapshotter interface {
	Copyable
	// WithSnapshot lends use a snapshot of the present, or fails with ErrNoSnapshot.
	WithSnapshot(ctx context.Context, use func(Snapshot) error) error
}

// ErrNoSnapshot means that a table's storage keeps no earlier versions of its rows.
var ErrNoSnapshot = errors.New("the table has no snapshots")
