package lakehouse

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse/catalog"
	"lakesync/lakehouse/history"
)

// expiriesPerRetention is how often in a retention time an idle table expires snapshots. They fall due one by one, and each expiry is a commit.
const expiriesPerRetention = 6

// Expirer expires the snapshots of an idle table, in a commit that adds no snapshot. A commit of rows does
// that itself, but without an Expirer the rows that were deleted last would stay on the disk for ever.
type Expirer struct {
	table *Table
	// notBefore is zero if the last expiry, if any, may have left some snapshots that are due.
	notBefore time.Time
	// stale is the sync's last snapshot once its time is up, and only the job's checkpoint keeps it.
	// A commit of the sync lets the checkpoint move on. served is the last stale snapshot that has had such a commit.
	stale, served int64
	// schemasDue is set while the table has schemas or specs to expire, and schemasStay once its catalog has refused that.
	schemasDue, schemasStay bool
}

// expired takes note of an expiry.
func (e *Expirer) expired(h *history.History, r history.Retention) {
	e.notBefore = time.Now().Add(min(time.Since(r.Since)/expiriesPerRetention, time.Hour))
	if len(h.Garbage().Snapshots) >= r.Limit {
		e.notBefore = time.Time{}
	}
	e.schemasDue = !e.schemasStay && e.table.policy().expires && e.table.hasUnusedSchemas()
}

// IsDue reports whether it is time to call Run.
func (e *Expirer) IsDue() bool { return e.schemasDue || time.Now().After(e.notBefore) }

// Run removes the snapshots and references whose time is up, and the schemas that only those have used, from a table that has no changes to commit, and reports
// whether it has left some. While nothing is due it makes no request. pinned is as in Stamp. A failure harms nothing.
func (e *Expirer) Run(ctx context.Context, pinned int64) (more bool, err error) {
	r := e.table.Retention(time.Time{})
	h := e.plan(r, pinned)
	if len(h.Updates) > 0 {
		h, err = e.commit(ctx, r, pinned)
	}
	if err != nil {
		e.notBefore, e.schemasDue = time.Now().Add(delayAfterFailure), false
		return false, fmt.Errorf("expire the snapshots of %s: %w", e.table, err)
	}
	e.expired(h, r)
	e.table.Collector.makeDue()
	e.noteStale(r, pinned)
	if err := e.expireSchemas(ctx); err != nil {
		return false, fmt.Errorf("expire the schemas of %s: %w", e.table, err)
	}
	return e.notBefore.IsZero(), nil
}

// expireSchemas has a commit of its own, since older REST catalogs refuse its updates.
func (e *Expirer) expireSchemas(ctx context.Context) error {
	if !e.schemasDue {
		return nil
	}
	e.schemasDue = false
	t := e.table
	if err := t.Refresh(ctx); err != nil {
		return err
	}
	updates, err := t.schemaExpiry()
	if updates == nil || err != nil {
		return err
	}
	next, err := t.tracker.separate().commit(ctx, t.metadata, updates)
	if err == nil {
		t.setMetadata(next)
	} else if catalog.IsRefusal(err) {
		e.schemasStay = true
		return nil
	}
	return err
}

func (e *Expirer) plan(r history.Retention, pinned int64) *history.History {
	t := e.table
	h := t.History()
	if !t.policy().expires {
		return h
	}
	h.ExpireRefs(table.TagRef)
	h.ExpireRefs(table.BranchRef)
	h.Expire(r, pinned)
	if t.Sweeper.isDailyDue() && t.Sweeper.isAllowed() {
		h.Updates = append(h.Updates, sweptUpdate(t.stored))
	}
	return h
}

// sweptUpdate stores the time of a sweep, and all else as the last commit left it.
func sweptUpdate(stored storedTable) table.Update {
	stored.Swept = time.Now().UTC()
	encoded, _ := json.Marshal(stored) // the last commit has marshalled it
	return table.NewSetPropertiesUpdate(iceberg.Properties{stateProperty: string(encoded)})
}

func (e *Expirer) commit(ctx context.Context, r history.Retention, pinned int64) (*history.History, error) {
	t := e.table
	if err := t.Refresh(ctx); err != nil {
		return nil, err
	}
	sweeps := t.Sweeper.isDailyDue() && t.Sweeper.isAllowed()
	h := e.plan(r, pinned)
	if len(h.Updates) == 0 {
		return h, nil
	}
	// The table's own tracker may have files for the next commit of rows.
	tracker := t.tracker.separate()
	defer tracker.discard()
	if err := tracker.archive(t.metadata, h); err != nil {
		return nil, err
	}
	next, err := tracker.commit(ctx, t.metadata, h.Updates)
	if err != nil {
		t.Sweeper.Request() // a commit that fails may still have happened
		return nil, err
	}
	t.setMetadata(next)
	if t.policy().removesFiles {
		t.Collector.add(next, h.Garbage(), nil)
	}
	if sweeps {
		t.stored.Swept = time.Now().UTC()
		t.Sweeper.searchSoon = true
	}
	return h, nil
}

// noteStale finds out whether the pinned snapshot, which an action has superseded, would otherwise have expired.
func (e *Expirer) noteStale(r history.Retention, pinned int64) {
	t := e.table
	h := t.History()
	if !t.policy().expires || pinned != t.stored.Head || h.Snapshot(pinned) == nil {
		return
	}
	h.Expire(r, 0)
	if h.Snapshot(pinned) == nil {
		e.stale = pinned
	}
}

func (e *Expirer) needsCommit() bool { return e.stale != e.served && e.stale == e.table.stored.Head }
