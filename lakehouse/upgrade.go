package lakehouse

import (
	"context"
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse/history"
	"lakesync/lakehouse/stats"
)

// Under state version 1, lakesync wrote metadata and files that misled some
// readers. A sync's first commit revises such a branch, from the lake alone.
//
// That a branch needs no revision is said by its snapshots, each of which passes it
// on to the next. A property would not do: an action's commit leaves the old
// manifests in place, and a rollback brings them back.
const (
	revisedKey          = "lakesync.metadata-revised"
	firstRevisedVersion = 2
)

func isRevised(snapshot *table.Snapshot) bool { return snapshot.Summary.Properties[revisedKey] != "" }

// isOutdated reports whether a branch is due for its revision.
func (t *Table) isOutdated(head *table.Snapshot) bool {
	if head == nil {
		return false
	}
	for snapshot := head; snapshot != nil; snapshot = t.metadata.SnapshotByID(*snapshot.ParentSnapshotID) {
		if isOurs(snapshot) {
			return !isRevised(snapshot)
		}
		if snapshot.ParentSnapshotID == nil {
			break
		}
	}
	return t.stored.Version < firstRevisedVersion // another engine has expired all of ours
}

// OfFirstRelease reports whether the last sync to commit the table was of the first release.
func (t *Table) OfFirstRelease() bool {
	return t.main != nil && (t.main.outdated || t.stored.Version < firstRevisedVersion)
}

// Outdated reports whether the side table needs a commit, with rows or without, to revise its metadata.
func (j *SideTable) Outdated() bool { return j.table.main != nil && j.table.main.outdated }

// addRevision makes a snapshot that has the rows of the branch's head, and says the same about them.
func (c *commit) addRevision(ctx context.Context, b *Branch, schemaID int, summary iceberg.Properties) error {
	if err := b.revise(ctx); err != nil {
		return err
	}
	if err := c.addSnapshot(ctx, b, schemaID, summary); err != nil {
		return err
	}
	b.head.Summary.Operation = table.OpReplace
	return nil
}

// revise has the branch's next snapshot describe all its files anew.
func (b *Branch) revise(ctx context.Context) error {
	err := b.load()
	if err == nil {
		err = b.reviseFiles(ctx)
	}
	if err != nil {
		return fmt.Errorf("revise the metadata of an earlier release: %w", err)
	}
	b.files.rewriteManifests()
	b.outdated = false
	return nil
}

// reviseRefs moves the tags and the users' branches that would mislead a reader to snapshots of the same files that
// do not, in one commit for each snapshot. It rewrites no data file, since each tag would get a copy of its own.
func (t *Table) reviseRefs(ctx context.Context) error {
	heads, names := t.userRefs()
	for _, old := range heads {
		refs := names[old.SnapshotID]
		if !isOurs(old) || isRevised(old) || history.Place(old) != old.SequenceNumber {
			continue
		}
		if err := t.moveToRevision(ctx, old, refs); err != nil {
			return fmt.Errorf("revise the metadata of %s: %w", refs[0], err)
		}
	}
	return nil
}

func (t *Table) moveToRevision(ctx context.Context, old *table.Snapshot, refs []string) error {
	c := t.newCommit()
	revised, err := c.reviseSnapshot(refs[0], old)
	if err != nil || revised == nil {
		return err
	}
	c.moveRefs(refs, old, revised)
	return c.publish(ctx)
}

// reviseSnapshot adds the snapshot that is to stand for old under a reference, or returns nil if old is right.
func (c *commit) reviseSnapshot(ref string, old *table.Snapshot) (*table.Snapshot, error) {
	b, err := c.table.branchAt(ref, old)
	if err != nil {
		return nil, err
	}
	misleads := len(b.auditManifests()) > 0 || slices.ContainsFunc(b.files.manifests, b.lacksScale)
	for _, f := range b.files.data {
		metrics := stats.Of(f.entry.file)
		if !metrics.DropDoubtfulBounds(b.format.schema(), c.schemas) {
			continue
		}
		misleads = true
		err = b.setMetrics(f, metrics)
		if err != nil {
			return nil, err
		}
	}
	if !misleads {
		return nil, nil
	}
	b.files.rewriteManifests()
	err = c.writeSnapshot(b, b.format.registered.ID, standInSummary(old))
	if err != nil {
		return nil, err
	}
	b.head.Summary.Operation = table.OpReplace
	c.history.AddUnreferenced(b.head)
	return b.head, nil
}

// lacksScale reports whether a manifest of an earlier release has a partition field for which its Avro schema is incomplete.
func (b *Branch) lacksScale(m *manifest) bool {
	if len(m.entries) == 0 {
		return false
	}
	fields, _ := b.partitionsOf(m.entries[:1])
	return slices.ContainsFunc(fields, func(field iceberg.NestedField) bool {
		decimal, isDecimal := field.Type.(iceberg.DecimalType)
		return isDecimal && decimal.Scale() == 0
	})
}
