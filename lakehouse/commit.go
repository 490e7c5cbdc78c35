package lakehouse

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

// Stamp is what a commit says about the rows.
type Stamp struct {
	// State goes into the same commit as the rows. Stored apart, a crash
	// between the two writes would repeat or lose a transaction.
	State json.RawMessage
	// Consistent says that the main branch equals the source at Position.
	Consistent bool
	Position   string
	// Mark is a little text that stays with the snapshot, for RolledBack.
	Mark string
	// Dropped says that the source no longer has the table.
	Dropped bool
}

// The keys that we add to a snapshot's summary.
const (
	consistentKey = "lakesync.consistent"
	positionKey   = "lakesync.position"
	markKey       = "lakesync.resume"
	stagedKey     = "lakesync.staged"
)

const (
	commentProperty = "comment"
	droppedProperty = "lakesync.dropped-at-source"
	keptHeadAge     = 7 * 24 * time.Hour
)

// newTableProperties keep the metadata directory from growing with the square
// of the number of commits.
var newTableProperties = iceberg.Properties{
	table.PropertyFormatVersion:               strconv.Itoa(formatVersion),
	table.MetadataDeleteAfterCommitEnabledKey: "true",
	table.MetadataPreviousVersionsMaxKey:      "20",
	table.ParquetCompressionKey:               "zstd",
}

// Create adds a table that has a layout to the catalog, without a snapshot.
func (t *Table) Create(ctx context.Context, state json.RawMessage) error {
	properties := maps.Clone(newTableProperties)
	maps.Copy(properties, t.lake.cfg.Defaults)
	own, err := t.changedProperties(state)
	if err == nil {
		maps.Copy(properties, own)
		t.metadata, err = t.lake.catalog.Create(ctx, t.name, t.main.format.schema, &t.main.format.spec, properties)
	}
	if err != nil {
		return fmt.Errorf("create %s: %w", t, err)
	}
	t.main.dirty = false
	return nil
}

// changedProperties takes on the state, and returns the properties to set.
func (t *Table) changedProperties(state json.RawMessage) (iceberg.Properties, error) {
	t.stored = storedTable{versioned: versioned{stateVersion}, Head: t.stored.Head, Sequence: t.stored.Sequence, Layout: t.main.Layout(), State: state}
	if t.staging != nil {
		t.stored.Staging = t.staging.Layout()
	}
	stored, err := json.Marshal(t.stored)
	properties := iceberg.Properties{stateProperty: string(stored)}
	if comment := t.main.Layout().Comment; comment != "" || t.properties()[commentProperty] != "" {
		properties[commentProperty] = comment
	}
	maps.Copy(properties, t.lake.cfg.Properties)
	return properties, err
}

// Changed reports whether a commit would have anything to store but the state.
func (t *Table) Changed() bool {
	return slices.ContainsFunc(t.branches(), (*Branch).changed) || !maps.Equal(t.properties(), t.metadata.Properties())
}

func (b *Branch) changed() bool {
	return b.dirty || len(b.pending) > 0 || slices.ContainsFunc(b.files, func(f *dataFile) bool { return f.deadChanged })
}

// Commit publishes all that was done since the last, in one step. It makes at
// least one snapshot, and asserts its parent.
func (t *Table) Commit(ctx context.Context, stamp Stamp) error {
	if err := t.Flush(ctx); err != nil {
		return err
	}
	if err := t.Refresh(ctx); err != nil {
		return err
	}
	c := &commit{table: t, sequence: t.metadata.LastSequenceNumber(), schemas: t.metadata.Schemas(), specs: t.metadata.PartitionSpecs()}
	err := c.prepare(stamp)
	if err == nil {
		t.metadata, err = t.scribe.commit(ctx, t.name, t.metadata, c.updates)
	}
	if err != nil {
		return fmt.Errorf("commit %s: %w", t, err)
	}
	return nil
}

// commit gathers the changes to a table's metadata.
type commit struct {
	table   *Table
	updates []table.Update

	sequence int64
	schemas  []*iceberg.Schema
	specs    []iceberg.PartitionSpec
}

func (c *commit) prepare(stamp Stamp) error {
	t, metadata := c.table, c.table.metadata
	if head := t.main.head; t.keepHead && head != nil {
		tag := "lakesync-before-" + time.Now().UTC().Format("20060102T150405") + "-" + strconv.FormatInt(head.SequenceNumber, 10)
		c.updates = append(c.updates, table.NewSetSnapshotRefUpdate(tag, head.SnapshotID, table.TagRef, keptHeadAge.Milliseconds(), 0, 0))
	}
	t.keepHead = false
	c.forgetStagedSnapshots()

	if staged := t.staging; staged != nil {
		if schemaID := c.use(staged.format); staged.changed() || !t.main.changed() {
			if err := c.addSnapshot(staged, schemaID, iceberg.Properties{consistentKey: "false", stagedKey: "true"}); err != nil {
				return err
			}
		}
	}
	schemaID := c.use(t.main.format)
	c.updates = append(c.updates, table.NewSetDefaultSpecUpdate(t.main.format.spec.ID()))
	if t.staging == nil || t.main.changed() {
		summary := iceberg.Properties{consistentKey: strconv.FormatBool(stamp.Consistent), positionKey: stamp.Position}
		if stamp.Mark != "" {
			summary[markKey] = stamp.Mark
		}
		if err := c.addSnapshot(t.main, schemaID, summary); err != nil {
			return err
		}
		t.stored.Head, t.stored.Sequence = t.main.head.SnapshotID, t.main.head.SequenceNumber
	}
	properties, err := t.changedProperties(stamp.State)
	if stamp.Dropped {
		properties[droppedProperty] = "true"
	} else if metadata.Properties()[droppedProperty] != "" {
		c.updates = append(c.updates, table.NewRemovePropertiesUpdate([]string{droppedProperty}))
	}
	c.updates = append(c.updates, table.NewSetPropertiesUpdate(properties))
	return err
}

// forgetStagedSnapshots drops a finished or abandoned staging branch with its
// history. Left for another engine to expire, those snapshots could take with
// them the files that they added, which are by then in the main branch.
func (c *commit) forgetStagedSnapshots() {
	t := c.table
	if t.metadata.SnapshotByName(stagingRef) == nil || t.staging != nil && t.staging.head != nil {
		return
	}
	var staged []int64
	for _, snapshot := range t.metadata.Snapshots() {
		if snapshot.Summary != nil && snapshot.Summary.Properties[stagedKey] != "" {
			staged = append(staged, snapshot.SnapshotID)
		}
	}
	c.updates = append(c.updates, table.NewRemoveSnapshotRefUpdate(stagingRef), table.NewRemoveSnapshotsUpdate(staged, false))
}

// use makes a format's schema the current one, adding it and its spec if new.
func (c *commit) use(f *format) (schemaID int) {
	wanted := c.table.withForeignFields(f)
	if i := slices.IndexFunc(c.schemas, wanted.Equals); i >= 0 {
		wanted = c.schemas[i]
	} else {
		for _, other := range c.schemas {
			wanted.ID = max(wanted.ID, other.ID+1)
		}
		c.schemas, c.updates = append(c.schemas, wanted), append(c.updates, table.NewAddSchemaUpdate(wanted))
	}
	c.updates = append(c.updates, table.NewSetCurrentSchemaUpdate(wanted.ID))
	if !slices.ContainsFunc(c.specs, func(s iceberg.PartitionSpec) bool { return s.ID() == f.spec.ID() }) {
		c.specs, c.updates = append(c.specs, f.spec), append(c.updates, table.NewAddPartitionSpecUpdate(&f.spec, false))
	}
	return wanted.ID
}

func (c *commit) addSnapshot(b *Branch, schemaID int, summary iceberg.Properties) error {
	if err := b.load(); err != nil {
		return err
	}
	if err := b.writeDeletes(); err != nil {
		return err
	}
	c.sequence++
	snapshot := newSnapshot(b.head, c.sequence, schemaID)
	added, removed, err := b.writeManifests(snapshot.SnapshotID, c.sequence)
	if err != nil {
		return err
	}
	var live []*entry
	manifests := make([]iceberg.ManifestFile, len(b.manifests))
	for i, m := range b.manifests {
		manifests[i], live = m.file, append(live, m.entries...)
	}
	snapshot.Summary = summarize(added, removed, live, summary)
	updates, err := c.table.scribe.writeSnapshot(c.table.metadata, snapshot, b.ref, manifests)
	c.updates, b.head, b.dirty = append(c.updates, updates...), snapshot, false
	return err
}
