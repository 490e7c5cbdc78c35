package verify

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"lakesync/actions/engine/observe"
	"lakesync/cdc"
	"lakesync/schema"
)

// lineage has, by name, targets with foreign keys and those through whose rows cascades reach them.
// It lacks the ancestors that cannot serve, and a cascade through one of those is a doubt.
type lineage map[string]*observe.Snapshot

func hasForeignKeys(snapshot *observe.Snapshot) bool { return countForeignKeys(snapshot) > 0 }

// countForeignKeys is higher for a target than for its ancestors, unless they are in one cycle.
func countForeignKeys(snapshot *observe.Snapshot) (count int) {
	for _, f := range snapshot.Routes {
		count = max(count, len(f.ForeignKeys))
	}
	return count
}

// openLineage reads no row. It takes the tables at their snapshots, or with latest at their latest commits.
func (c *comparison) openLineage(ctx context.Context, tables []*table, latest bool) lineage {
	l, owners := lineage{}, map[string]*table{}
	for _, t := range tables {
		if hasForeignKeys(t.snapshot) {
			l[t.check.Target], owners[t.check.Target] = t.snapshot, t
		}
	}
	// open keeps a table as it was if it now has another shape: the log tells of that.
	open := func(name string, descendant *table) {
		t := owners[name]
		if t == nil {
			snapshot, err := c.observer.Ancestor(ctx, name, descendant.snapshot)
			descendant.fail(err)
			l[name] = snapshot
			return
		}
		snapshot, err := c.observer.Latest(ctx, name)
		if err == nil && t.checkSame(snapshot) == nil {
			l[name] = snapshot
		}
	}
	descendants := maps.Clone(owners)
	for _, t := range owners {
		if latest {
			open(t.check.Target, t)
		}
		for _, f := range t.snapshot.Routes {
			for _, key := range f.ForeignKeys {
				name := c.Naming.Target(key.Child)
				if descendants[name] == nil {
					descendants[name] = t
					open(name, t)
				}
			}
		}
	}
	maps.DeleteFunc(l, func(_ string, snapshot *observe.Snapshot) bool { return snapshot == nil })

	// A round may have come between two of them. It commits the descendants first, so those are there by now.
	ancestorsFirst := slices.SortedFunc(maps.Keys(l), func(a, b string) int { return cmp.Compare(countForeignKeys(l[a]), countForeignKeys(l[b])) })
	for _, name := range ancestorsFirst {
		if slices.ContainsFunc(l[name].Routes, func(f *observe.Route) bool { return l.hasPassed(c.Naming, f) }) {
			open(name, descendants[name])
		}
	}
	maps.DeleteFunc(l, func(_ string, snapshot *observe.Snapshot) bool { return snapshot == nil })
	return l
}

// find returns nil for a table that is not in the lineage.
func (l lineage) find(naming schema.Naming, source cdc.Source, name schema.Name) (*observe.Snapshot, *observe.Route) {
	snapshot := l[naming.Target(name)]
	if snapshot == nil {
		return nil, nil
	}
	for _, f := range snapshot.Routes {
		if f.Source == source && f.Name == name {
			return snapshot, f
		}
	}
	return nil, nil
}

// hasPassed reports whether an ancestor has had a cascade that a route has yet to get through the ancestor's rows.
func (l lineage) hasPassed(naming schema.Naming, f *observe.Route) bool {
	return slices.ContainsFunc(f.ForeignKeys, func(key schema.ForeignKey) bool {
		_, ancestor := l.find(naming, f.Source, key.Child)
		return ancestor != nil && ancestor != f && !f.Position.Covers(ancestor.LastCascade)
	})
}

// isRenewalDue bounds the age of the commits that forks start from. A running sync expires them, by default after an hour.
func (c *comparison) isRenewalDue() bool {
	return len(c.lineage) > 0 && time.Since(c.renewedAt) > min(30*c.CommitInterval, 20*time.Minute)
}

// renewCascades reads the log so far, and has later cascades worked out from the latest commits.
func (c *comparison) renewCascades(ctx context.Context, tables []*table, spill *hashSpill) {
	tables = slices.DeleteFunc(slices.Clone(tables), func(t *table) bool { return t.failure() != nil })
	c.observer.ForgetRecords()
	latest := c.openLineage(ctx, tables, true)
	c.enterLog(ctx, tables, endOfLog(ctx), spill)
	c.cascades.close()
	c.cascades, c.renewedAt = c.newResolutions(latest, tables), time.Now()
}
