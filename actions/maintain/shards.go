package maintain

import (
	"context"

	"lakesync/actions/engine/state"
	"lakesync/lakehouse"
	"lakesync/schema"
)

// DropShard removes the rows of a shard that its job syncs no more.
func DropShard(source string) Task {
	return func(ctx context.Context, lake *lakehouse.Lake, table string) (Result, error) {
		o, rows, err := lake.RemoveShard(ctx, table, func(t *lakehouse.Table) (lakehouse.ShardRemoval, error) { return state.ShardRemoval(t, source) })
		return resultOf(o, "removed %s of %s", schema.Count(rows, "row"), source), err
	}
}
