package lakehouse

import "context"

// A commit adds one snapshot, since some catalogs refuse more. So what a sync has for a table may take several
// commits. The rows and the state are in one of them. Those before it change nothing that a reader or a restart
// goes by, and those after it change only files, so a crash between any two loses nothing.

// step is what the snapshot of a sync's commit does.
type step int

const (
	noStep step = iota
	changeRows
	stageRows
	// The others are upkeep: they change the main branch's files, and none of its rows. They have snapshots of their
	// own because a reader that follows the table skips a "replace", and would take their files for new rows otherwise.
	landRewrites
	reviseMetadata
	dropDeleteFiles
)

// nextStep never returns noStep: the snapshot is what makes a commit conflict with those of other runs.
func (t *Table) nextStep() step {
	upkeep := t.dueUpkeep()
	switch {
	case t.main.changed(), t.keepHead && t.staging == nil:
		return changeRows
	case t.hasStagedChanges():
		return stageRows
	case upkeep != noStep:
		return upkeep
	case t.staging != nil:
		return stageRows
	default:
		return changeRows
	}
}

func (t *Table) hasStagedChanges() bool {
	return t.staging != nil && (t.staging.changed() || t.staging.outdated)
}

// dueUpkeep returns the next upkeep that waits for a commit, or noStep.
func (t *Table) dueUpkeep() step {
	switch {
	case t.main == nil:
		return noStep
	case t.Compactor.HasFinished():
		return landRewrites
	case t.staging != nil && t.CheckUntouched() != nil:
		return noStep // what another engine did to a table that is being copied anew must not pass for ours
	case t.main.outdated:
		return reviseMetadata
	case t.main.hasDeleteFiles() && t.copiesOnWrite():
		return dropDeleteFiles
	default:
		return noStep
	}
}

// commitAhead makes the other snapshots that a step depends on.
func (t *Table) commitAhead(ctx context.Context, next step) error {
	switch {
	case t.lake.limits.NoBranches && t.hasStagedChanges():
		return t.stageUnlisted(ctx)
	case next == changeRows && t.hasStagedChanges():
		return t.stageAhead(ctx)
	case next == reviseMetadata: // first, since the main branch's revision says that all is done
		return t.reviseRefs(ctx)
	default:
		return nil
	}
}
