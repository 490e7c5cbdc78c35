package engine

import (
	"context"
	"fmt"
	"slices"

	"lakesync/schema"
)

// findStreamed takes the targets from the lake, since a stream does not list its tables.
func (s *Survey) findStreamed(ctx context.Context) (err error) {
	if err := s.connectStreams(ctx, s.Streams.Peek); err != nil {
		return err
	}
	if s.record, err = readRecord(ctx, s.job); err != nil {
		return err
	}
	names, err := s.streamTargets(ctx)
	if err == nil && names == nil {
		err = fmt.Errorf("%s has no table from these topics; run the sync first, with the same flags", s.Lake.Database)
	}
	for _, name := range names {
		s.tables[name] = map[*server][]schema.Name{}
	}
	return err
}

// mayKeepStreamed reports whether a target may have rows of which its streams have no message left.
func (s *Survey) mayKeepStreamed(t *target) bool {
	return slices.ContainsFunc(t.shards, func(sh *shard) bool {
		_, whole := sh.server.stream.Earliest()
		return !whole || s.keepsHistory(t) && len(sh.table.Schema().Key) > 0 // compaction goes by the key
	})
}
