package publish

import (
	"context"
	"errors"
	"time"

	"lakesync/actions/engine/derive/cascade"
	"lakesync/actions/engine/retry"
	"lakesync/cdc"
	"lakesync/schema"
)

// reconciler has the tables that are in doubt compared with their source, and sends the differences. It is a cascade.Follower.
type reconciler struct {
	coordinator *coordinator
	cfg         *Config
	tables      *tables
	cascades    *cascades
	passes      cascade.Reconciler
	// comparing is the replica whose files are to blame if the comparison under way fails.
	comparing *replica
	// committedAt is when the comparison last committed.
	committedAt time.Time
}

func newReconciler(of *coordinator) *reconciler {
	c := &reconciler{coordinator: of, cfg: of.cfg, tables: of.tables, cascades: of.cascades}
	c.passes = cascade.Reconciler{Follower: c, Interval: c.cfg.CommitInterval, Throttle: cdc.NewThrottle(c.cfg.RowsPerSecond), OnRead: of.progress.Compared}
	return c
}

func (c *reconciler) hasDoubts() bool {
	for _, t := range c.tables.byName {
		if t.isInDoubt() {
			return true
		}
	}
	return false
}

// afterRound makes a pass if one is due. A bounded run waits with that: any cascade that it has yet to meet would call for another.
func (c *reconciler) afterRound(ctx context.Context) error {
	if c.cfg.Bounded || c.passes.IsBackingOff() || !c.hasDoubts() {
		return nil
	}
	return c.pass(ctx)
}

// settle is for a bounded run that has caught up. It reports whether nothing is left to do.
func (c *reconciler) settle(ctx context.Context) (done bool, err error) {
	if err := c.cascades.flush(ctx); err != nil {
		return false, err
	}
	if !c.hasDoubts() {
		return true, nil
	}
	if err := c.pass(ctx); err != nil {
		return false, err
	}
	if !c.hasDoubts() && len(c.tables.copying) == 0 {
		return true, nil
	}
	if c.coordinator.stop.Err() != nil {
		return false, retry.ErrStopped
	}
	c.tables.source.Cursor.ForgetStop()
	if err := c.cascades.commitRound(ctx, false); err != nil {
		return false, err
	}
	return false, c.passes.CheckProgress(c.cfg.RetryFor)
}

func (c *reconciler) pass(ctx context.Context) error {
	if err := c.cascades.tendReplicas(ctx); err != nil {
		return err
	}
	if c.Doubtful() == nil {
		return nil
	}
	c.comparing = nil
	err := c.passes.Pass(ctx, c.coordinator.stop)
	_, ofRow := errors.AsType[*schema.RowError](err)
	if c.comparing != nil && !ofRow {
		return c.comparing.fail(err)
	}
	return err
}

// Logs implements cascade.Follower. Only a source whose log has views puts tables in doubt.
func (c *reconciler) Logs() []*cascade.Log {
	log := &c.cascades.log
	log.Views = committingViews{c.tables.source.Log.(cdc.ViewLog), c}
	return []*cascade.Log{log}
}

// Advance implements cascade.Follower.
func (c *reconciler) Advance(ctx, wait context.Context) error {
	select {
	case d := <-c.coordinator.reader.Deliveries():
		return c.coordinator.sendTransaction(ctx, d)
	case <-wait.Done():
		return nil
	}
}

// Doubtful implements cascade.Follower.
func (c *reconciler) Doubtful() (tables []cascade.Doubtful) {
	for _, t := range c.tables.sorted() {
		if t.isInDoubt() && t.copy == nil && t.replica != nil {
			tables = append(tables, c.describe(t))
		}
	}
	return tables
}

func (c *reconciler) describe(t *table) cascade.Doubtful {
	return cascade.Doubtful{
		Reconciliation: cascade.Reconciliation{
			Stored: t.replica.stored, Definition: t.definition, Doubt: t.cascades.Doubt, OldRows: true, Memory: c.cfg.BufferBytes / 2,
			Apply: func(ctx context.Context, changes cdc.Changes) error { return c.outsideReplica(c.send(ctx, t, changes)) },
		},
		Log: &c.cascades.log, Since: t.since,
		Begin: func() {
			c.cfg.Log.Info("comparing the table with its source", "table", t.name(), "cause", "the log leaves out what foreign keys did to it")
			c.comparing = t.replica
		},
		Settle: func() { t.cascades.Doubt = cascade.NoDoubt },
	}
}

// send gives the differences the position of the view, at which the log stands.
func (c *reconciler) send(ctx context.Context, t *table, changes cdc.Changes) error {
	for i := range changes.Commits {
		changes.Commits[i] = c.tables.source.Cursor.Applied()
	}
	if err := c.tables.send(ctx, t, changes); err != nil {
		return err
	}
	return c.commitIfDue(ctx)
}

// commitIfDue keeps a long comparison from outlasting the producer's transaction. The table stays in doubt until it ends.
func (c *reconciler) commitIfDue(ctx context.Context) error {
	if time.Since(c.committedAt) < c.cfg.CommitInterval {
		return nil
	}
	err := c.cascades.commit(ctx, false)
	c.committedAt = time.Now()
	return err
}

// outsideReplica takes the outcome of a part of the comparison that reports its own failures.
func (c *reconciler) outsideReplica(err error) error {
	if err != nil {
		c.comparing = nil
	}
	return err
}

// committingViews has a reconciler commit while it reads a table.
type committingViews struct {
	cdc.ViewLog
	reconciler *reconciler
}

func (v committingViews) WithView(ctx context.Context, use func(cdc.View) error) error {
	c := v.reconciler
	return v.ViewLog.WithView(ctx, func(view cdc.View) error {
		read := view.Read
		view.Read = func(ctx context.Context, table cdc.Table, columns []bool, emit func(schema.Rows) error) error {
			var ofComparison error
			err := read(ctx, table, columns, func(rows schema.Rows) error {
				ofComparison = emit(rows)
				if ofComparison != nil {
					return ofComparison
				}
				return c.commitIfDue(ctx)
			})
			if ofComparison != nil {
				return err
			}
			return c.outsideReplica(err)
		}
		return use(view)
	})
}
