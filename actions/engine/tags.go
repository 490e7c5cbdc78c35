package engine

import (
	"context"
	"slices"
	"time"

	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse/history"
)

// Tagging has a job tag all its targets at one cut, once in each period.
type Tagging struct {
	// Period is zero for no tags.
	Period, Delay time.Duration
	// Layout spells the beginning of a period, as the name of its tag.
	Layout string
	// BySource goes by the time that the log has reached, and not by the clock.
	BySource bool
	// Keep and Retain limit the tags by number and by age, unless zero.
	Keep   int
	Retain time.Duration
}

// name returns the tag of the last period that had ended by a time. Periods follow the local clock.
func (g Tagging) name(at time.Time) string {
	_, offset := at.Zone()
	wall := at.UTC().Add(time.Duration(offset)*time.Second - g.Delay)
	return wall.Truncate(g.Period).Add(-g.Period).Format(g.Layout)
}

// dueTag returns the tag that the next cut is to get, if any.
func (r *run) dueTag() string {
	if r.Tagging.Period == 0 || len(r.copying) > 0 {
		return ""
	}
	at := time.Now()
	for _, s := range r.servers {
		if r.Tagging.BySource && s.time.Before(at) {
			at = s.time
		}
	}
	if name := r.Tagging.name(at); !at.IsZero() && name > r.record.Tagged {
		return name
	}
	return ""
}

// tagTargets moves a tag that is there already: a run may have been killed
// before it had given it to every target, and before it had recorded it.
func (r *run) tagTargets(ctx context.Context, name string) error {
	if len(r.pauses.causes) > 0 {
		r.Log.Warn("the paused tables do not get the tag", "tag", name)
	}
	inside := slices.DeleteFunc(r.sortedTargets(), func(t *target) bool { return !t.atBoundary() })
	return r.inParallel(ctx, inside, func(ctx context.Context, t *target) error {
		return t.table.Retag(ctx, func(h *history.History) {
			h.SetTag(name, h.Head(table.MainBranch), r.Tagging.Retain)
			automatic := slices.DeleteFunc(h.Refs(table.TagRef), func(tag string) bool {
				_, err := time.Parse(r.Tagging.Layout, tag)
				return err != nil
			})
			for ; r.Tagging.Keep > 0 && len(automatic) > r.Tagging.Keep; automatic = automatic[1:] {
				h.RemoveRef(automatic[0])
			}
		})
	})
}
