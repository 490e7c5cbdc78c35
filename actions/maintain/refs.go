package maintain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse"
	"lakesync/lakehouse/history"
	"lakesync/schema"
)

var errNoRef = errors.New("there is no")

// Locator finds a snapshot.
type Locator func(*lakehouse.Table, *history.History) (*table.Snapshot, error)

// Version finds a snapshot by id, sequence number or tag; with "" the latest.
func Version(version string) Locator {
	return func(_ *lakehouse.Table, h *history.History) (*table.Snapshot, error) {
		if version != "" {
			return h.Find(version)
		} else if head := h.Head(table.MainBranch); head != nil {
			return head, nil
		}
		return nil, errors.New("the table has no snapshot yet; run its sync first")
	}
}

// FirstFrom finds the first snapshot at or after a time.
func FirstFrom(at time.Time) Locator {
	return func(_ *lakehouse.Table, h *history.History) (*table.Snapshot, error) {
		for _, s := range slices.Backward(slices.Collect(h.Ancestry(table.MainBranch))) {
			if s.TimestampMs >= at.UnixMilli() {
				return s, nil
			}
		}
		return nil, fmt.Errorf("the table has no snapshot from %s or later; lakesync show lists its snapshots", at.Format(time.DateTime))
	}
}

// LastUntil finds the last snapshot at or before a time.
func LastUntil(at time.Time) Locator {
	return func(_ *lakehouse.Table, h *history.History) (*table.Snapshot, error) {
		for s := range h.Ancestry(table.MainBranch) {
			if s.TimestampMs <= at.UnixMilli() {
				return s, nil
			}
		}
		return nil, fmt.Errorf("the table has no snapshot left from %s or earlier; lakesync show lists its snapshots", at.Format(time.DateTime))
	}
}

// editing makes a task of a change to a table's history, which returns the snapshot that it concerns.
func editing(edit Locator, summary func(lakehouse.Outcome) string) Task {
	return func(ctx context.Context, lake *lakehouse.Lake, name string) (Result, error) {
		var chosen *table.Snapshot
		o, err := lake.Edit(ctx, name, func(t *lakehouse.Table, h *history.History) (err error) {
			if chosen, err = edit(t, h); err != nil {
				return fmt.Errorf("%s: %w", t, err)
			}
			return nil
		})
		if chosen != nil {
			o.Snapshot = chosen.SnapshotID
		}
		return resultOf(o, "%s", summary(o)), err
	}
}

func pointsTo(kind table.RefType, name string) func(lakehouse.Outcome) string {
	return func(o lakehouse.Outcome) string {
		return fmt.Sprintf("%s %s is at snapshot %d", kind, name, o.Snapshot)
	}
}

func checkVacant(h *history.History, name string) error {
	if h.Head(name) != nil {
		return fmt.Errorf("there is a tag or branch %s already; choose another name", name)
	}
	return nil
}

func checkExists(h *history.History, kind table.RefType, name string) error {
	if !h.Is(name, kind) {
		return fmt.Errorf("%w %s %s", errNoRef, kind, name)
	}
	return nil
}

// Tag is a tag to be set.
type Tag struct {
	Name string
	// Retained is zero for ever.
	Retained time.Duration
	// Replace says that the tag has to exist, where otherwise it has to be new.
	Replace bool
}

func (tag Tag) check(h *history.History) error {
	if tag.Replace {
		return checkExists(h, table.TagRef, tag.Name)
	}
	return checkVacant(h, tag.Name)
}

// At sets the tag on one table.
func (tag Tag) At(locate Locator) Task {
	return editing(func(t *lakehouse.Table, h *history.History) (*table.Snapshot, error) {
		snapshot, err := locate(t, h)
		err = errors.Join(err, tag.check(h))
		if err == nil {
			h.SetTag(tag.Name, snapshot, tag.Retained)
		}
		return snapshot, err
	}, pointsTo(table.TagRef, tag.Name))
}

// RenameTag gives a tag another name.
func RenameTag(from, to string) Task {
	return editing(func(_ *lakehouse.Table, h *history.History) (*table.Snapshot, error) {
		if err := errors.Join(checkExists(h, table.TagRef, from), checkVacant(h, to)); err != nil {
			return nil, err
		}
		h.Rename(from, to)
		return h.Head(to), nil
	}, pointsTo(table.TagRef, to))
}

func removedRefs(kind table.RefType) func(lakehouse.Outcome) string {
	return func(o lakehouse.Outcome) string {
		if len(o.RemovedRefs) == 0 {
			return "removed no " + string(kind)
		}
		return fmt.Sprintf("removed the %s %s", kind, schema.Enumerate(o.RemovedRefs))
	}
}

// Delete removes tags or branches. Their snapshots are left to expiry.
func Delete(kind table.RefType, names []string) Task {
	return editing(func(_ *lakehouse.Table, h *history.History) (*table.Snapshot, error) {
		for _, name := range names {
			if err := checkExists(h, kind, name); err != nil {
				return nil, err
			}
			h.RemoveRef(name)
		}
		return nil, nil
	}, removedRefs(kind))
}

// ExpireTags removes the tags that have outlived their retention, and those on snapshots from before a time.
func ExpireTags(before time.Time) Task {
	return editing(func(_ *lakehouse.Table, h *history.History) (*table.Snapshot, error) {
		h.ExpireRefs(table.TagRef)
		for _, name := range h.Refs(table.TagRef) {
			if time.UnixMilli(h.Head(name).TimestampMs).Before(before) {
				h.RemoveRef(name)
			}
		}
		return nil, nil
	}, removedRefs(table.TagRef))
}

// CreateBranch starts a branch at a tag, or with no tag empty.
func CreateBranch(name, tag string, mayExist bool) Task {
	return editing(func(t *lakehouse.Table, h *history.History) (*table.Snapshot, error) {
		if mayExist && h.Is(name, table.BranchRef) {
			return h.Head(name), nil
		} else if err := checkVacant(h, name); err != nil {
			return nil, err
		}
		if tag == "" {
			empty, err := t.EmptySnapshot()
			if err == nil {
				h.Add(empty, name)
			}
			return empty, err
		}
		if err := checkExists(h, table.TagRef, tag); err != nil {
			return nil, err
		}
		h.SetBranch(name, h.Head(tag))
		return h.Head(name), nil
	}, pointsTo(table.BranchRef, name))
}

// FastForward gives the main branch the history of another.
func FastForward(branch string) Task {
	return editing(func(_ *lakehouse.Table, h *history.History) (*table.Snapshot, error) {
		if err := checkExists(h, table.BranchRef, branch); err != nil {
			return nil, err
		}
		h.SetBranch(table.MainBranch, h.Head(branch))
		return h.Head(branch), nil
	}, pointsTo(table.BranchRef, table.MainBranch))
}

// RollBack returns the main branch to a snapshot, and removes the later ones with their tags.
func RollBack(locate Locator) Task {
	return editing(func(t *lakehouse.Table, h *history.History) (*table.Snapshot, error) {
		snapshot, err := locate(t, h)
		if err == nil {
			h.RollBack(snapshot, t.Retention(time.Time{}))
		}
		return snapshot, err
	}, func(o lakehouse.Outcome) string {
		return fmt.Sprintf("rolled back to snapshot %d, and removed %s and %s", o.Snapshot,
			schema.Count(len(o.RemovedSnapshots), "later snapshot"), schema.Count(len(o.RemovedRefs), "tag"))
	})
}
