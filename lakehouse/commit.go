package lakehouse

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse/catalog"
	"lakesync/lakehouse/history"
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
	// Pinned is a snapshot that expiry has to leave.
	Pinned int64
}

// The keys that we add to a snapshot's summary.
const (
	consistentKey = "lakesync.consistent"
	positionKey   = "lakesync.position"
	markKey       = "lakesync.resume"
	stagedKey     = "lakesync.staged"
	// basisKey names, in an action's snapshot, the sync's that it builds on.
	basisKey = "lakesync.basis"
	// editedKey says that some action since that snapshot has changed rows.
	editedKey = "lakesync.edited"
)

const (
	commentProperty = "comment"
	droppedProperty = "lakesync.dropped-at-source"
	// trimmedProperty says that an action has removed rows that the source may have.
	// A summary has it too, for a rollback to restore it from.
	trimmedProperty = "lakesync.trimmed"
	keptHeadAge     = 7 * 24 * time.Hour
)

func (l *Lake) newTableProperties() iceberg.Properties {
	properties := iceberg.Properties{table.PropertyFormatVersion: "2", table.ParquetCompressionKey: "zstd"}
	if !l.limits.OwnsFiles { // these keep the metadata directory from growing with the square of the number of commits
		properties[table.MetadataDeleteAfterCommitEnabledKey] = "true"
		properties[table.MetadataPreviousVersionsMaxKey] = "20"
	}
	return properties
}

// Create adds a table that has a layout to the catalog, without a snapshot.
func (t *Table) Create(ctx context.Context, state json.RawMessage) error {
	properties := t.lake.newTableProperties()
	maps.Copy(properties, t.lake.cfg.Defaults)
	properties[table.PropertyFormatVersion], t.stored.Swept = strconv.Itoa(t.formatVersion()), time.Now().UTC()
	own, err := t.changedProperties(state)
	if err != nil {
		return err
	}
	maps.Copy(properties, own)
	metadata, err := t.lake.catalog.Create(ctx, t.name, t.main.format.schema(), &t.main.format.spec, properties)
	if err != nil {
		return fmt.Errorf("create %s: %w", t, err)
	}
	t.setMetadata(metadata)
	t.main.files.dirty = false
	return nil
}

// changedProperties takes on the state, and returns the properties to set.
func (t *Table) changedProperties(state json.RawMessage) (iceberg.Properties, error) {
	t.stored.Version, t.stored.Layout, t.stored.Staging, t.stored.State = stateVersion, t.main.Layout(), nil, state
	t.stored.StagedHead = nil
	t.noteHome()
	if t.staging != nil {
		t.stored.Staging = t.staging.Layout()
		if t.lake.limits.NoBranches {
			t.stored.StagedHead = t.staging.head
		}
	}
	stored, err := json.Marshal(t.stored)
	properties := iceberg.Properties{stateProperty: string(stored)}
	if comment := t.main.Layout().Comment; comment != "" || t.properties()[commentProperty] != "" {
		properties[commentProperty] = comment
	}
	maps.Copy(properties, t.givenProperties())
	return properties, err
}

// Changed reports whether a commit would have anything to store but the state.
func (t *Table) Changed() bool {
	return slices.ContainsFunc(t.branches(), func(b *Branch) bool { return b.changed() || b.outdated }) || t.keepHead || t.dueUpkeep() != noStep ||
		t.formatVersion() != t.metadata.Version() || !maps.Equal(t.properties(), t.metadata.Properties())
}

// UpkeepNeedsCommit reports whether upkeep can go on only after a commit of the sync, even one without changes.
func (t *Table) UpkeepNeedsCommit() bool {
	return t.Compactor.HasFinished() || t.Sweeper.found.Load() || t.Expirer.needsCommit()
}

// Trimmed reports whether rows were removed by an action, and the table has not been emptied since.
func (t *Table) Trimmed() bool {
	return t.metadata != nil && t.metadata.Properties()[trimmedProperty] != "" && !t.main.emptied
}

// commit gathers the changes to a table's metadata. It adds one snapshot at most.
type commit struct {
	table   *Table
	history *history.History
	// Of the rewrites offered, those that are not out of date land.
	offered, landed []*Rewrite
	// unused has the paths of new files that were rewritten before any snapshot had them.
	unused []string

	sequence, nextRow int64
	schemas           []*iceberg.Schema
	specs             []iceberg.PartitionSpec
}

func (t *Table) newCommit() *commit {
	m := t.metadata
	c := &commit{table: t, history: history.Of(m), sequence: m.LastSequenceNumber(), nextRow: m.NextRowID(), schemas: m.Schemas(), specs: m.PartitionSpecs()}
	if t.formatVersion() != m.Version() {
		c.update(table.NewUpgradeFormatVersionUpdate(t.formatVersion()))
	}
	return c
}

func (c *commit) update(updates ...table.Update) {
	c.history.Updates = append(c.history.Updates, updates...)
}

func (c *commit) publish(ctx context.Context) error {
	t := c.table
	next, err := t.tracker.commit(ctx, t.metadata, c.history.Updates)
	if !errors.Is(err, catalog.ErrConflict) {
		c.keepFiles()
	}
	if err == nil {
		c.published(next)
	}
	return err
}

func (c *commit) published(next table.Metadata) {
	t := c.table
	t.setMetadata(next)
	if !t.lake.limits.OwnsFiles {
		_ = t.lake.remove(t.tracker.locationOf(next), c.unused) // what is left over, a sweep finds
	}
}

// keepFiles is for a commit that may have happened.
func (c *commit) keepFiles() {
	c.table.tracker.takeUncommitted()
	for _, r := range c.landed {
		r.storage.tracker.takeUncommitted()
	}
}

// prepare makes the commit that stores a stamp, with the snapshot of one step.
func (c *commit) prepare(ctx context.Context, next step, stamp Stamp) error {
	t := c.table
	if t.keepHead && t.main.head != nil {
		c.keep(t.main.head)
	}
	t.keepHead = false
	c.setFlag(droppedProperty, stamp.Dropped)
	c.setFlag(trimmedProperty, t.Trimmed())
	if err := c.addStep(ctx, next, stamp); err != nil {
		return err
	}
	if t.policy().expires {
		c.history.ExpireRefs(table.TagRef)
		c.history.ExpireRefs(table.BranchRef)
		c.history.Expire(t.Retention(time.Time{}), stamp.Pinned)
	}
	properties, err := t.changedProperties(stamp.State)
	c.update(table.NewSetPropertiesUpdate(properties))
	return err
}

// keep spares a snapshot from expiry for a week.
func (c *commit) keep(head *table.Snapshot) {
	if c.table.lake.limits.NoTags {
		c.history.Keep(head, keptHeadAge)
		return
	}
	c.history.SetTag("lakesync-before-"+time.Now().UTC().Format("20060102T150405")+"-"+strconv.FormatInt(head.SequenceNumber, 10), head, keptHeadAge)
}

// addStep adds the step's snapshot, and leaves the table with the schema and the spec of its main branch.
func (c *commit) addStep(ctx context.Context, next step, stamp Stamp) error {
	t := c.table
	hasBranches := !t.lake.limits.NoBranches
	if hasBranches {
		if next == stageRows {
			if err := c.addStaged(ctx); err != nil {
				return err
			}
		}
		c.moveStagingRef()
	}
	schemaID := c.use(t.main.format)
	c.update(table.NewSetDefaultSpecUpdate(t.main.format.spec.ID()))
	switch {
	case next == stageRows && hasBranches:
		return nil
	case next == stageRows:
		return c.repeatMain(schemaID)
	}
	if err := c.addToMain(ctx, next, schemaID, stamp); err != nil {
		return err
	}
	t.stored.Head, t.stored.Sequence = t.main.head.SnapshotID, t.main.head.SequenceNumber
	return nil
}

func (c *commit) addToMain(ctx context.Context, next step, schemaID int, stamp Stamp) error {
	t := c.table
	summary := iceberg.Properties{consistentKey: strconv.FormatBool(stamp.Consistent), positionKey: stamp.Position}
	if stamp.Mark != "" {
		summary[markKey] = stamp.Mark
	}
	if t.Trimmed() {
		summary[trimmedProperty] = "true"
	}
	if t.staging != nil && next != changeRows {
		summary = t.actionSummary() // the stamp is about the staged rows
	}
	switch next {
	case landRewrites:
		return c.addRewrites(ctx, t.Compactor.finished(), schemaID, summary)
	case reviseMetadata:
		return c.addRevision(ctx, t.main, schemaID, summary)
	case dropDeleteFiles:
		return c.addRewrites(ctx, nil, schemaID, summary)
	default:
		return c.addSnapshot(ctx, t.main, schemaID, summary)
	}
}

// setFlag has a property be "true" or absent.
func (c *commit) setFlag(property string, on bool) {
	if was := c.table.metadata.Properties()[property] != ""; on && !was {
		c.update(table.NewSetPropertiesUpdate(iceberg.Properties{property: "true"}))
	} else if was && !on {
		c.update(table.NewRemovePropertiesUpdate([]string{property}))
	}
}

// use makes a format's schema the current one, adding it and its spec if new.
func (c *commit) use(f *format) (schemaID int) {
	if t := c.table; t.superseded != nil && int(t.superseded.lastFieldID()) > t.metadata.LastColumnID() {
		c.addSchema(t.superseded)
	}
	wanted := c.addSchema(f)
	c.update(table.NewSetCurrentSchemaUpdate(wanted.ID))
	f.registered = wanted
	if !slices.ContainsFunc(c.specs, func(s iceberg.PartitionSpec) bool { return s.ID() == f.spec.ID() }) {
		c.specs = append(c.specs, f.spec)
		c.update(table.NewAddPartitionSpecUpdate(&f.spec, false))
	}
	return wanted.ID
}

// addSchema returns a format's schema as the table has it, or will after the commit.
func (c *commit) addSchema(f *format) *iceberg.Schema {
	wanted := c.table.withForeignFields(f)
	if i := slices.IndexFunc(c.schemas, func(s *iceberg.Schema) bool { return catalog.SameSchema(s, wanted) }); i >= 0 {
		return c.schemas[i]
	}
	for _, other := range c.schemas {
		wanted.ID = max(wanted.ID, other.ID+1)
	}
	c.schemas = append(c.schemas, wanted)
	c.update(table.NewAddSchemaUpdate(wanted))
	return wanted
}

// addSnapshot makes the branch's changes its new head.
func (c *commit) addSnapshot(ctx context.Context, b *Branch, schemaID int, summary iceberg.Properties) error {
	if err := c.applyDeletes(ctx, b); err != nil {
		return err
	}
	if err := c.writeSnapshot(b, schemaID, summary); err != nil {
		return err
	}
	c.history.Add(b.head, b.ref)
	return nil
}

// applyDeletes has the branch's files tell which rows are dead: in delete files, or by lacking those rows.
func (c *commit) applyDeletes(ctx context.Context, b *Branch) error {
	if err := b.load(); err != nil {
		return err
	}
	if !c.table.copiesOnWrite() {
		return b.writeDeletes(ctx)
	}
	unused, err := b.rewriteWithoutDeadRows(ctx)
	c.unused = append(c.unused, unused...)
	return err
}

// writeSnapshot writes the manifests of the branch's next head. It leaves it to the caller to add that to the table.
func (c *commit) writeSnapshot(b *Branch, schemaID int, summary iceberg.Properties) error {
	c.sequence++
	snapshot, version := newSnapshot(b.head, c.sequence, schemaID), c.table.formatVersion()
	added, removed, err := b.writeManifests(snapshot.SnapshotID, c.sequence)
	if err != nil {
		return err
	}
	var live []*entry
	manifests, firstRow := make([]iceberg.ManifestFile, len(b.files.manifests)), c.nextRow
	for i, m := range b.files.manifests {
		manifests[i], live = m.file, append(live, m.entries...)
		if version >= 3 {
			c.nextRow += m.numberRows(c.nextRow)
		}
	}
	if version >= 3 {
		snapshot.FirstRowID, snapshot.AddedRows = &firstRow, new(c.nextRow-firstRow)
	}
	snapshot.Summary = summarize(added, removed, live, maps.Clone(summary))
	if len(c.specs) > 1 {
		noteSpecs(snapshot.Summary.Properties, manifests)
	}
	if b.adopts {
		snapshot.Summary.Properties[history.AdoptsKey] = "true"
	}
	if !b.outdated {
		snapshot.Summary.Properties[revisedKey] = "true"
	}
	if manifests, err = c.table.tracker.writeList(c.table.metadata, version, snapshot, manifests); err != nil {
		return err
	}
	for i, listed := range manifests {
		b.files.manifests[i].file = listed
	}
	b.head, b.files.dirty, b.adopts, b.emptied = snapshot, false, false, false
	return nil
}

// addRewrites makes a snapshot that changes the main branch's files, and none of its rows.
func (c *commit) addRewrites(ctx context.Context, rewrites []*Rewrite, schemaID int, summary iceberg.Properties) error {
	main := c.table.main
	c.offered = rewrites
	for _, r := range rewrites {
		if landed, err := main.land(ctx, r); err != nil {
			return err
		} else if landed {
			c.landed = append(c.landed, r)
		}
	}
	if err := c.addSnapshot(ctx, main, schemaID, summary); err != nil {
		return err
	}
	main.head.Summary.Operation = table.OpReplace
	return nil
}
