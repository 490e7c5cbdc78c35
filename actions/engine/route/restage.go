package route

import (
	"fmt"

	"lakesync/actions/engine/transformed"
	"lakesync/schema"
)

// A target whose rows were written under other projections or filters is rebuilt at the start. That is a change of its tables' definitions
// like any other, so the rows are derived from the lake where it has the inputs, and are otherwise copied again.

// restage gives the routes the job's stages. One that gets no more rows keeps its own, unless the lake has all that the change takes.
func (c *change) restage(t *Target) {
	for _, r := range t.routes {
		outdated, isOutdated := r.table.(*transformed.Outdated)
		if !isOutdated || r.flags.Removed {
			continue
		}
		current := outdated.Current.Schema()
		if !r.goesOn() && (outdated.Effect.ValuesRewritten || current.Transform != nil && current.Transform.Unfit != nil) {
			r.warnOfOldStages()
			continue
		}
		r.table, c.restaged[r] = outdated.Current, outdated
		c.altered[r] = alteration{
			old: outdated.Schema(), RowChange: outdated.Effect.RowChange, cause: otherStages, changesRows: true, isSpelledOut: !outdated.Effect.ValuesRewritten,
		}
	}
}

const otherStages = "its projections or filters have changed"

// goesOn reports whether a restored route is to get more rows under its stored definition.
func (r *Route) goesOn() bool {
	return r.Target.set.job.Feeds(r.Name(), r.Target.Name) && (r.IsLive() || !r.Source.CanCopy())
}

func (r *Route) warnOfOldStages() {
	r.Target.set.job.Log.Warn("the new projections and filters do not apply to the rows that the target keeps of a table that is synced no more; in a merged target, drop_shard removes those rows",
		"table", r.label, "target", r.Target.Table)
}

// keepDetachedStages is for rows that cannot be derived after all. It reports whether any route has gone back to its stored stages.
func (s reshaper) keepDetachedStages() (someHave bool) {
	for _, r := range s.target.routes {
		if outdated := s.change.restaged[r]; outdated != nil && !r.IsLive() {
			r.table, someHave = outdated, true
			delete(s.change.restaged, r)
			delete(s.change.altered, r)
			r.warnOfOldStages()
		}
	}
	return someHave
}

// checkReplaceable fails if other stages call for a new copy, which would lose rows that only the target has.
func (s reshaper) checkReplaceable(notDerivable error) error {
	t := s.target
	if len(s.change.restaged) == 0 || s.change.contradicted || s.facts().Requested || !t.isStreamed() && !t.keepsDeleted() && !t.outgrown && !t.hasTombstones() {
		return nil
	}
	return schema.Usagef("%s has to be written anew, since %s and %w; it may have rows that its source no longer has, so change them back, or run once with --recopy %s",
		t.Table, otherStages, notDerivable, schema.ShellPattern(t.Name))
}

// announceRestaging marks the changelog, and tells where the values remain that the new stages hold back.
// isCopied means that the rows cannot be derived.
func (s reshaper) announceRestaging(isCopied bool) {
	t, hides := s.target, false
	for r, outdated := range s.change.restaged {
		r.jumped = r.IsLive()
		hides = hides || outdated.Hides
	}
	t.dropsTombstones = t.dropsTombstones || hides && isCopied && t.Table.Main().Layout().Tombstones != nil
	if hides {
		t.set.job.Log.Warn(fmt.Sprintf("the earlier snapshots, tags and branches of %s still hold what is now masked or filtered out, and so may its history, its changelog and the dead letters. "+
			"Once it has been written anew, list its tags with show, remove each with delete_tag, and run expire_snapshots --retain_max 1 and remove_orphan_files", t.Table))
	}
}
