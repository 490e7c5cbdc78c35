package lakehouse

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

// addStaged adds the staging branch's next head, and leaves its schema the current one. moveStagingRef has to follow.
func (c *commit) addStaged(ctx context.Context) error {
	staging := c.table.staging
	c.use(c.table.main.format) // first, so that new specs come in the order of their ids
	schemaID := c.use(staging.format)
	if staging.outdated {
		if err := staging.revise(ctx); err != nil {
			return err
		}
	}
	if err := c.applyDeletes(ctx, staging); err != nil {
		return err
	}
	if err := c.writeSnapshot(staging, schemaID, iceberg.Properties{consistentKey: "false", stagedKey: "true"}); err != nil {
		return err
	}
	c.history.AddUnreferenced(staging.head)
	return nil
}

// stageAhead is for changes to both branches, which one state describes. It commits the staged snapshot without a
// reference. The commit of the main branch and the state then moves the staging branch there, so all three move at once.
func (t *Table) stageAhead(ctx context.Context) error {
	c := t.newCommit()
	if err := c.addStaged(ctx); err != nil {
		return err
	}
	c.update(table.NewSetCurrentSchemaUpdate(t.metadata.CurrentSchema().ID))
	return c.publish(ctx)
}

// moveStagingRef has the reference follow the staging branch, and removes the snapshots of a finished or abandoned
// one. Left for another engine to expire, those could take with them the files that they added, which are by then
// in the main branch.
func (c *commit) moveStagingRef() {
	staging, listed := c.table.staging, c.history.Head(stagingRef)
	switch {
	case staging != nil && (listed == nil || listed.SnapshotID != staging.head.SnapshotID):
		c.history.SetBranch(stagingRef, staging.head)
	case staging == nil && listed != nil:
		c.history.RemoveRef(stagingRef)
	default:
		return
	}
	live := slices.Collect(c.history.Ancestry(stagingRef))
	c.history.Remove(slices.DeleteFunc(c.history.Snapshots(), func(s *table.Snapshot) bool {
		return s.Summary == nil || s.Summary.Properties[stagedKey] == "" || slices.Contains(live, s)
	}))
}

// Under a catalog without branches the staged snapshot is stored with the state, and is none of the table's. Nothing then keeps
// the catalog's own clean-up from the files of a copy that takes days, so they are checked before they are relied on.

// stageUnlisted writes the staging branch's next head for the state to have.
func (t *Table) stageUnlisted(ctx context.Context) error {
	return t.newCommit().addStaged(ctx) // a commit that is never published
}

// repeatMain adds a snapshot of the main branch's present files, so that a commit of nothing but the state asserts its parent too.
func (c *commit) repeatMain(schemaID int) error {
	t, summary := c.table, iceberg.Properties{}
	if t.CheckUntouched() == nil { // what another engine did must not pass for ours
		summary = t.actionSummary()
	}
	if err := t.main.load(); err != nil {
		return err
	}
	if err := c.writeSnapshot(t.main, schemaID, summary); err != nil {
		return err
	}
	t.main.head.Summary.Operation = table.OpReplace
	c.history.Add(t.main.head, table.MainBranch)
	return nil
}

// restoreUnlisted takes up the staged snapshot of the state. If that is of no more use, the table has no staging branch.
func (t *Table) restoreUnlisted() error {
	staging, err := t.newBranch(stagingRef, t.stored.Staging)
	if err != nil {
		return err
	}
	staging.head, staging.files.dirty = t.stored.StagedHead, false
	err = staging.checkFiles()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	// Its spec is not in the table either, so another engine may have taken the id.
	if err == nil && !slices.ContainsFunc(staging.files.data, func(f *dataFile) bool { return int(f.entry.file.SpecID()) != staging.format.spec.ID() }) {
		t.staging = staging
	}
	return err
}

// checkFiles fails with fs.ErrNotExist if one of the branch's is gone.
func (b *Branch) checkFiles() error {
	if err := b.load(); err != nil {
		return err
	}
	if _, err := b.table.statFiles(b.files.data); err != nil {
		return fmt.Errorf("check the files of the new copy: %w", err)
	}
	return nil
}
