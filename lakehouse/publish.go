package lakehouse

import (
	"context"
	"errors"
	"fmt"
	"time"

	"lakesync/lakehouse/catalog"
)

// Prepared is a commit whose files are written. Its table waits for it to be published.
type Prepared struct {
	commit   *commit
	stamp    Stamp
	suspects []string
}

// Prepare makes a commit of all that was done to the rows since the last. It has one snapshot, and asserts its parent.
func (t *Table) Prepare(ctx context.Context, stamp Stamp) (*Prepared, error) {
	if err := t.Flush(ctx); err != nil {
		return nil, err
	}
	if err := t.Refresh(ctx); err != nil {
		return nil, err
	}
	t.Expirer.served = t.Expirer.stale
	p := &Prepared{stamp: stamp, suspects: t.Sweeper.listSuspects()}
	next := t.nextStep()
	err := t.commitAhead(ctx, next)
	if err == nil {
		p.commit = t.newCommit()
		err = p.commit.prepare(ctx, next, stamp)
	}
	if err == nil {
		err = t.tracker.archive(t.metadata, p.commit.history)
	}
	if err != nil {
		return nil, fmt.Errorf("commit %s: %w", t, err)
	}
	p.commit.history.Seal() // the commits of thousands of tables may wait to be published together
	return p, nil
}

// Publish makes the commit seen, in one step, and then commits the upkeep that was waiting for it.
// After an error, even a conflict, only the table can tell whether it has the rows.
func (p *Prepared) Publish(ctx context.Context) error {
	if err := p.publish(ctx); err != nil {
		return err
	}
	return p.commitUpkeep(ctx)
}

func (p *Prepared) publish(ctx context.Context) error {
	t := p.commit.table
	if err := p.commit.publish(ctx); err != nil {
		return fmt.Errorf("commit %s: %w", t, err)
	}
	t.committed(p.commit, p.suspects)
	return nil
}

// commitUpkeep follows the published commit with one for each step that is still due. They repeat its stamp.
func (p *Prepared) commitUpkeep(ctx context.Context) error {
	t := p.commit.table
	for t.dueUpkeep() != noStep {
		next, err := t.Prepare(ctx, p.stamp)
		if err != nil {
			return err
		}
		if err := next.publish(ctx); err != nil {
			return err
		}
	}
	return nil
}

// IsTransactional reports whether PublishAll is worth trying.
func (l *Lake) IsTransactional() bool {
	_, is := l.catalog.(catalog.Transactional)
	return is
}

// PublishAll publishes all the commits or none. After catalog.ErrOneByOne, each may still be published by itself.
func (l *Lake) PublishAll(ctx context.Context, all []*Prepared) error {
	changes := make([]catalog.Change, len(all))
	for i, p := range all {
		c := p.commit
		change, err := c.table.tracker.change(c.table.metadata, c.history.Updates)
		if err != nil {
			return fmt.Errorf("commit %s: %w", c.table, err)
		}
		changes[i] = change
		c.keepFiles()
	}
	next, err := l.catalog.(catalog.Transactional).CommitAll(ctx, changes)
	if err != nil {
		return fmt.Errorf("commit %d tables of %s: %w", len(all), l.cfg.Database, err)
	}
	for i, p := range all {
		p.commit.published(next[i])
		p.commit.table.committed(p.commit, p.suspects)
	}
	return l.ioWorkers.Each(len(all), func(i int) error { return all[i].commitUpkeep(ctx) })
}

// retryOnConflict repeats a commit for as long as it conflicts.
func retryOnConflict(ctx context.Context, commit func() error) error {
	const tries = 50
	for try := 1; ; try++ {
		err := commit()
		if !errors.Is(err, catalog.ErrConflict) || try == tries {
			return err
		}
		// The clock's last digits keep two writers apart as well as a random number would, and repeat in a simulation.
		jitter := time.Duration(time.Now().UnixNano()) % (time.Duration(try) * 5 * time.Millisecond)
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(jitter):
		}
	}
}
