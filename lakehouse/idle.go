package lakehouse

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse/history"
)

// A commit of rows also expires snapshots. A table that gets no rows has its snapshots expired by
// a commit that makes none, or the rows that were deleted last would stay on the disk for ever.

// expiriesPerRetention is how often in a retention time an idle table expires. Its snapshots fall due one by one, and each expiry is a commit.
const expiriesPerRetention = 6

// expirer paces the expiry of an idle table.
type expirer struct {
	// notBefore is zero if the last expiry, if any, may have left some snapshots that are due.
	notBefore time.Time
	// stale is the sync's last snapshot once its time is up, and only the job's cut keeps it.
	// A commit of the sync lets the cut move on. reported is the last for which one was asked.
	stale, reported int64
}

// expired takes note of an expiry.
func (e *expirer) expired(h *history.History, r history.Retention) {
	e.notBefore = time.Now().Add(min(time.Since(r.Since)/expiriesPerRetention, time.Hour))
	if len(h.Garbage().Snapshots) >= r.Limit {
		e.notBefore = time.Time{}
	}
}

// IsExpiryDue reports whether it is time to call Expire.
func (t *Table) IsExpiryDue() bool { return time.Now().After(t.expirer.notBefore) }

// Expire removes the snapshots and references whose time is up, from a table that has no changes to commit, and reports
// whether it has left some. While nothing is due it makes no request. pinned is as in Stamp. A failure harms nothing.
func (t *Table) Expire(ctx context.Context, pinned int64) (more bool, err error) {
	r := t.Retention(time.Time{})
	h := t.planExpiry(r, pinned)
	if len(h.Updates) > 0 {
		h, err = t.commitExpiry(ctx, r, pinned)
	}
	if err != nil {
		t.expirer.notBefore = time.Now().Add(delayAfterFailure)
		return false, fmt.Errorf("expire the snapshots of %s: %w", t, err)
	}
	t.expirer.expired(h, r)
	t.garbage.hurry()
	t.noteStale(r, pinned)
	return t.expirer.notBefore.IsZero(), nil
}

func (t *Table) planExpiry(r history.Retention, pinned int64) *history.History {
	h := t.History()
	if !t.expires() {
		return h
	}
	h.ExpireRefs(table.TagRef)
	h.ExpireRefs(table.BranchRef)
	h.Expire(r, pinned)
	if t.dailySweepIsDue() && t.maySweep() {
		h.Updates = append(h.Updates, t.sweptUpdate())
	}
	return h
}

// sweptUpdate stores the time of a sweep, and all else as the last commit left it.
func (t *Table) sweptUpdate() table.Update {
	stored := t.stored
	stored.Swept = time.Now().UTC()
	encoded, _ := json.Marshal(stored) // the last commit has marshalled it
	return table.NewSetPropertiesUpdate(iceberg.Properties{stateProperty: string(encoded)})
}

func (t *Table) commitExpiry(ctx context.Context, r history.Retention, pinned int64) (*history.History, error) {
	if err := t.Refresh(ctx); err != nil {
		return nil, err
	}
	sweeps := t.dailySweepIsDue() && t.maySweep()
	h := t.planExpiry(r, pinned)
	if len(h.Updates) == 0 {
		return h, nil
	}
	// The table's own scribe may have files for the next commit of rows.
	writer := t.tracker.separate()
	defer writer.discard()
	if err := writer.archive(t.metadata, h); err != nil {
		return nil, err
	}
	next, err := writer.commit(ctx, t.metadata, h.Updates)
	if err != nil {
		t.SweepSoon() // a commit that fails may still have happened
		return nil, err
	}
	t.metadata = next
	if t.removesFiles() {
		t.garbage.add(next, h.Garbage(), nil)
	}
	if sweeps {
		t.stored.Swept = time.Now().UTC()
		t.sweeper.searchSoon = true
	}
	return h, nil
}

// noteStale finds out whether the pinned snapshot, which an action has superseded, would otherwise have expired.
func (t *Table) noteStale(r history.Retention, pinned int64) {
	h := t.History()
	if !t.expires() || pinned != t.stored.Head || h.Snapshot(pinned) == nil {
		return
	}
	h.Expire(r, 0)
	if h.Snapshot(pinned) == nil {
		t.expirer.stale = pinned
	}
}

// TakeCommitRequest reports, once, that upkeep needs a commit of the table even if it has no changes.
func (t *Table) TakeCommitRequest() bool {
	hasOrphans := t.sweeper.found.Swap(false)
	t.sweeper.sweepSoon = t.sweeper.sweepSoon || hasOrphans
	isStale := t.expirer.stale != t.expirer.reported && t.expirer.stale == t.stored.Head
	t.expirer.reported = t.expirer.stale
	return hasOrphans || isStale
}
