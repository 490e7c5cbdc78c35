package engine

import (
	"context"
	"fmt"
	"slices"
	"time"

	"lakesync/actions/engine/backfill"
	"lakesync/actions/engine/config"
	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/route"
	"lakesync/actions/engine/status"
	"lakesync/cdc"
	"lakesync/cdc/logreader"
)

// copier is the coordinator's side of the copies. It keeps the workers busy, and gives the targets the chunks that the logs have passed.
type copier struct {
	job      *config.Job
	progress *status.Progress
	routes   *route.Set
	rounds   *rounds
	derived  *derived
	pool     *backfill.Pool[*route.Chunk]
	throttle cdc.Throttle
	// waiters are the workers that wait for a log to reach a position.
	waiters []waiter
	// reportedAt is when the progress was last told.
	reportedAt time.Time
}

type waiter struct {
	log      *logreader.Cursor
	position cdc.Position
	reached  chan struct{}
}

// manyCopies is the number of routes beyond which looking at each, for each input, would cost more than copying a small table.
const manyCopies = 200

// tend runs before each of the coordinator's inputs.
func (c *copier) tend(ctx context.Context) error {
	c.waiters = slices.DeleteFunc(c.waiters, func(w waiter) bool {
		reached := w.log.Passed(w.position)
		if reached {
			close(w.reached)
		}
		return reached
	})
	var complete []*route.Route
	beyond := 0
	for _, r := range c.routes.Copying() {
		if !c.pool.HasRoom() {
			if beyond++; beyond > manyCopies { // the rest wait for a worker, whose message has this called again
				break
			}
		}
		_, all, err := r.Copy().Splits.Ready(r.Source.Cursor.Passed)
		if err != nil {
			return retry.ForTarget(r.Target.Name, fmt.Errorf("copy %s: %w", r.Label(), err))
		}
		if all {
			complete = append(complete, r)
		}
		c.startWorkers(ctx, r)
	}
	// Other chunks wait for the round, so that the log's changes are flushed once for all of them.
	if !c.rounds.inFlight() {
		if err := c.addChunks(ctx, complete...); err != nil {
			return err
		}
	}
	c.report()
	return nil
}

func (c *copier) startWorkers(ctx context.Context, r *route.Route) {
	copy := r.Copy()
	// A multiset's count starts at the log's position, which has to have reached the table's.
	if copy.IsMultiset && !r.Source.Cursor.Passed(r.Position()) {
		return
	}
	for c.pool.HasRoom() {
		if parts := copy.Splits.DueForJoin(time.Now()); parts != nil {
			c.pool.Join(ctx, copy.Splits, parts, route.JoinChunks(parts))
			continue
		}
		split := copy.Splits.Waiting()
		if split == nil {
			return
		}
		task := r.NewTask()
		if copy.IsMultiset {
			task.Read = (&multisetReader{copier: c, route: r, task: task}).read
		}
		c.pool.Start(ctx, copy.Splits, split, task)
	}
}

// addChunks needs the lake.
func (c *copier) addChunks(ctx context.Context, routes ...*route.Route) error {
	for _, r := range routes {
		// A cascade that may have missed a chunk has to find the route still being copied.
		if err := c.derived.flushCascades(ctx, r.Source); err != nil {
			return err
		}
		if err := r.AddChunks(ctx); err != nil {
			return retry.ForTarget(r.Target.Name, err)
		}
	}
	if len(routes) > 0 && !c.routes.IsCopying() && !c.job.Bounded {
		c.rounds.due = true
	}
	return nil
}

func (c *copier) report() {
	copying := c.routes.Copying()
	if len(copying) > manyCopies && time.Since(c.reportedAt) < time.Second {
		return
	}
	c.reportedAt = time.Now()
	var rowsLeft int64
	chunksLeft := map[string]int64{}
	for _, r := range copying {
		rows, chunks := r.Copy().Splits.Left()
		rowsLeft += rows
		chunksLeft[r.Target.Name] += chunks
	}
	c.progress.SetCopying(len(copying), rowsLeft, chunksLeft)
}
