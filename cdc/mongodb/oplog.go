package mongodb

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"lakesync/cdc"
)

// A stream resumes from any token whose time is within the oplog, also one of another cluster, or of a history that a restore has
// undone. This file has the checks for those cases.

// CheckPositions implements cdc.Source.
func (s *Source) CheckPositions(ctx context.Context, saved []cdc.Position) error {
	latest, err := s.latest(ctx)
	if err != nil {
		return err
	}
	var lastEvent clusterTime
	for _, other := range saved {
		switch p := other.(position); {
		case p.Cluster != s.replicaSet:
			return fmt.Errorf("%w: the position belongs to %s, and %s is %s", cdc.ErrOtherSource, describeCluster(p.Cluster), s.Address(), describeCluster(s.replicaSet))
		case p.Time > latest:
			return fmt.Errorf("%w: %w: the position is %s, and %s has only got to %s", cdc.ErrPositionLost, cdc.ErrUnavailable, p, s.Address(), latest)
		default:
			lastEvent = max(lastEvent, p.LastEvent)
		}
	}
	if lastEvent == 0 {
		return nil
	}
	return s.checkEvent(ctx, lastEvent)
}

func describeCluster(replicaSet string) string {
	if replicaSet == "" {
		return "a sharded cluster"
	}
	return "the replica set " + replicaSet
}

// checkEvent fails if the oplog goes back to the time of an event, and lacks that event.
func (s *Source) checkEvent(ctx context.Context, at clusterTime) error {
	isThere := false
	err := s.scan(ctx, at, at, bson.D{}, func(*event) (more bool) {
		isThere = true
		return false
	})
	switch {
	case errors.Is(err, cdc.ErrPositionLost): // the collections may have been idle for longer than the oplog goes back
		return nil
	case err == nil && !isThere:
		return fmt.Errorf("%w: %s lacks the change at %s that the lake has, so it has been restored from a backup, or is another cluster", cdc.ErrPositionLost, s.Address(), at)
	}
	return err
}

// checkIdentities fails for a followed table that is not among the present collections, unless the stream shows where it went.
func (s *Source) checkIdentities(ctx context.Context, followed map[string]*follower, present map[string]collection) error {
	missing, from := map[string]*follower{}, ^clusterTime(0)
	for name, f := range followed {
		if present[name].uuid() != f.def.UUID {
			missing[name], from = f, min(from, f.since)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	latest, err := s.latest(ctx)
	if err != nil {
		return err
	}
	err = s.scan(ctx, from, latest, command("operationType", command("$in", bson.A{"drop", "rename", "reshardCollection", "invalidate"})), func(e *event) (more bool) {
		delete(missing, e.collection)
		delete(missing, e.renamedTo)
		return len(missing) > 0
	})
	if err != nil {
		return err
	}
	for _, f := range missing {
		return &cdc.TableError{Table: f.schema.Name, Err: fmt.Errorf(
			"%w: %s is not the collection that was synced, and the oplog does not show that one being dropped or renamed; check that %s is the same cluster",
			cdc.ErrOtherSource, f.schema.Name, s.Address())}
	}
	return nil
}

// scan visits the events that match a filter, from one time through another, without their documents.
func (s *Source) scan(ctx context.Context, from, through clusterTime, filter bson.D, visit func(*event) (more bool)) error {
	events := &stream{source: s, at: s.at(from), filter: filter, outline: bson.D{}}
	return events.scan(ctx, through, visit)
}

// measureOplog estimates for how long the oplog keeps a change, if the user may read it. A sharded cluster shows none.
func (s *Source) measureOplog(ctx context.Context) {
	local := s.database.Client().Database("local")
	var stats struct {
		StorageStats struct{ Size, MaxSize float64 }
	}
	var first, last struct{ TS bson.Timestamp }
	read := func(into any, query bson.D) bool {
		return s.queryIn(ctx, local, options.RunCmd(), query, func(document bson.Raw) error { return bson.Unmarshal(document, into) }) == nil
	}
	end := func(direction int) bson.D {
		return command("find", "oplog.rs", "sort", command("$natural", direction), "projection", command("ts", 1), "limit", 1)
	}
	if s.isSharded || !read(&stats, storageStats("oplog.rs")) || !read(&first, end(1)) || !read(&last, end(-1)) {
		return
	}
	// An oplog that is not yet full will go back further than it does.
	const longest = 10 * 365 * 24 * time.Hour
	seconds := float64(last.TS.T-first.TS.T) * max(stats.StorageStats.MaxSize/stats.StorageStats.Size, 1)
	s.oplogWindow.Store(int64(min(seconds*float64(time.Second), float64(longest))))
}
