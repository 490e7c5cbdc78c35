package engine

import (
	"context"
	"time"

	"lakesync/actions/cascade"
	"lakesync/cdc"
)

// reconciler has the shards that are in doubt compared with their sources, between two turns of the loop. It is a cascade.Follower.
type reconciler struct {
	run    *run
	passes cascade.Reconciler
	// unfinished is set while a bounded run needs another pass.
	unfinished bool
}

func newReconciler(r *run) *reconciler {
	c := &reconciler{run: r}
	c.passes = cascade.Reconciler{Follower: c, Interval: r.CommitInterval, Throttle: r.throttle, OnRead: r.progress.compared}
	return c
}

// beforeRound makes a pass if one is due. last means that a bounded run has nothing else left to do, and
// done that it has not after the pass either. stop cuts a pass short.
func (c *reconciler) beforeRound(ctx, stop context.Context, last bool) (done bool, err error) {
	r := c.run
	c.unfinished = false
	if err := flushCascades(ctx, r.servers); err != nil {
		return false, err
	}
	// A bounded run compares once, at its end: any cascade that it has yet to meet would call for another pass.
	if !last && (r.Bounded || c.passes.IsBackingOff()) || c.Doubtful() == nil {
		return last, nil
	}
	if err := c.passes.Pass(ctx, stop); err != nil {
		return false, blameTable(r.Naming, err)
	}
	r.commitDue = true // also if a schema change has had a round committed during the pass
	if !last || c.Doubtful() == nil && len(r.copying) == 0 && r.checkAllArrived() == nil {
		return last, nil
	}
	for _, s := range r.servers {
		s.goal = nil // the pass may have met a table that is new
	}
	c.unfinished = true
	return false, blameTable(r.Naming, c.passes.CheckProgress(r.RetryFor))
}

// again returns a channel that is ready if the loop has to come back without waiting for the log.
func (c *reconciler) again() <-chan time.Time {
	if c.unfinished {
		return time.After(0)
	}
	return nil
}

// Logs implements cascade.Follower. Only a source whose logs have views puts tables in doubt.
func (c *reconciler) Logs() (logs []*cascade.Log) {
	for _, s := range c.run.servers {
		s.cascades.log.Views = s.log.(cdc.ViewLog)
		logs = append(logs, &s.cascades.log)
	}
	return logs
}

// Advance implements cascade.Follower.
func (c *reconciler) Advance(ctx, wait context.Context) error {
	select {
	case d := <-c.run.batches:
		return c.run.takeTransactions(ctx, d)
	case <-wait.Done():
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Doubtful implements cascade.Follower.
func (c *reconciler) Doubtful() (tables []cascade.Doubtful) {
	for _, t := range c.run.sortedTargets() {
		for _, sh := range t.shards {
			if sh.Doubt != cascade.NoDoubt && !sh.Detached && sh.copy == nil {
				tables = append(tables, c.describe(sh))
			}
		}
	}
	return tables
}

func (c *reconciler) describe(sh *shard) cascade.Doubtful {
	r, t := c.run, sh.target
	return cascade.Doubtful{
		Reconciliation: cascade.Reconciliation{
			Stored: sh.stored(), Definition: sh.table, Doubt: sh.Doubt, OldRows: sh.interest.OldRows,
			Partial: sh.Partial || t.table.Trimmed(), KeepsDeleted: r.keepsHistory(t) || t.outgrown, Memory: r.BufferBytes / 2,
			Apply: func(ctx context.Context, changes cdc.Changes) error {
				t.noteFound()
				return r.applyChanges(ctx, sh.server, []cdc.Changes{changes})
			},
		},
		Log: &sh.server.cascades.log, Since: sh.position, Settle: sh.endDoubt,
		Begin: func() {
			r.Log.Info("comparing the table with its source", "table", sh.label, "cause", "the log leaves out what foreign keys did to it")
		},
	}
}
