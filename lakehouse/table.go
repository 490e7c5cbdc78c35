package lakehouse

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse/catalog"
	"lakesync/lakehouse/history"
	"lakesync/lakehouse/keyindex"
	"lakesync/lakehouse/store"
	"lakesync/schema"
)

// stagingRef is the branch of a new copy. Being a branch keeps its files safe
// from other engines' clean-ups.
const stagingRef = history.StagingRef

// Table is one target. One goroutine uses it at a time.
type Table struct {
	ownProperties map[string]string
	lake          *Lake
	name          string
	tracker       *fileTracker
	metadata      table.Metadata // nil until the table is created
	stored        storedTable

	main    *Branch // nil until the table has a layout
	staging *Branch
	// superseded is the format with the highest field id among those that files were written in, and that no commit has seen.
	// The next commit adds its schema, or the id of a column that has come and gone would be given out again.
	superseded *format
	// keepHead asks the next commit to tag the snapshot that it supersedes.
	keepHead bool
	// fork is set if the table is a private view, which writes nothing to the warehouse.
	fork *forkDirectory
	// current is what a new file is written by. A chunk's writer reads it beside a commit.
	current atomic.Pointer[storage]

	// The parts of its upkeep.
	Compactor Compactor
	Expirer   Expirer
	Sweeper   Sweeper
	Collector *Collector
}

func (l *Lake) newTable(name string) *Table {
	t := &Table{lake: l, name: name, tracker: l.newFileTracker(name)}
	t.Compactor.table, t.Expirer.table, t.Sweeper.table = t, t, t
	t.Collector = newCollector(t.tracker)
	return t
}

// storedTable is the table property that every commit rewrites. A property,
// unlike a snapshot's summary, outlives expiry and other engines' compactions.
type storedTable struct {
	versioned
	// Head is the last snapshot that lakesync made on the main branch.
	Head int64 `json:"head,omitempty"`
	// Sequence is Head's number, by which a rollback shows once Head has expired.
	Sequence int64 `json:"sequence,omitempty"`
	// Swept is when the table was last searched for orphans.
	Swept   time.Time      `json:"swept"`
	Layout  *schema.Layout `json:"layout"`
	Staging *schema.Layout `json:"staging,omitempty"`
	// StagedHead stands in for the staging branch under a catalog that has no branches.
	StagedHead *table.Snapshot `json:"staged_head,omitempty"`
	// Home is the database with the record of the job that has last synced the table, unless that is the table's own.
	Home  string          `json:"home,omitempty"`
	State json.RawMessage `json:"state"`
}

// OpenTable opens a target, whether it exists yet or not.
func (l *Lake) OpenTable(ctx context.Context, name string) (*Table, error) {
	t := l.newTable(name)
	metadata, err := l.catalog.Load(ctx, name)
	switch {
	case errors.Is(err, catalog.ErrNoTable):
		return t, nil
	case err == nil:
		t.setMetadata(metadata)
		err = t.restore()
	}
	if err != nil {
		return nil, fmt.Errorf("open the target %s: %w", t, err)
	}
	return t, nil
}

func (t *Table) String() string { return t.lake.cfg.FullName(t.name) }

// Name returns the one by which the table was opened.
func (t *Table) Name() string { return t.name }

// Close removes the files that were not committed. Nothing may be writing any.
func (t *Table) Close() {
	t.tracker.discard()
	t.Compactor.forget(slices.Clone(t.Compactor.rewrites))
	for _, b := range t.branches() {
		b.releaseFiles()
	}
}

// Drop removes the table from the catalog, with its files and its cache. It is of no more use then, and does not exist.
func (t *Table) Drop(ctx context.Context) error {
	t.Close()
	if err := t.lake.catalog.Drop(ctx, t.name, t.metadata); err != nil {
		return err
	}
	t.metadata, t.main, t.staging = nil, nil, nil
	return t.lake.RemoveCache(t.name)
}

// formatVersion returns the format version that the next commit leaves the table in.
func (t *Table) formatVersion() int {
	cfg := t.lake.cfg
	switch {
	case slices.ContainsFunc(t.branches(), func(b *Branch) bool { return hasVariant(b.Layout()) }):
		return 3
	case t.metadata == nil:
		return cmp.Or(cfg.FormatVersion, cfg.Defaults.GetInt(table.PropertyFormatVersion, 2))
	}
	return max(t.metadata.Version(), cfg.FormatVersion)
}

// HasDefaults reports whether a new column can have a value in the existing rows.
func (t *Table) HasDefaults() bool { return t.formatVersion() >= 3 }

func (t *Table) restore() (err error) {
	if found, err := readState(t.metadata, &t.stored); !found || err != nil {
		return err
	}
	t.main, err = t.newBranch(table.MainBranch, t.stored.Layout)
	if err == nil && t.stored.Staging != nil &&
		t.metadata.SnapshotByName(stagingRef) != nil {
		t.staging, err = t.newBranch(stagingRef, t.stored.Staging)
	}
	for _, b := range t.branches() {
		b.head, b.files.dirty = t.metadata.SnapshotByName(b.ref), false
		b.outdated = t.isOutdated(b.head)
	}
	if err == nil && t.stored.StagedHead != nil {
		err = t.restoreUnlisted()
	}
	return err
}

func (t *Table) newBranch(ref string, layout *schema.Layout) (*Branch, error) {
	b := &Branch{table: t, ref: ref}
	if err := b.setLayout(layout); err != nil {
		return nil, err
	}
	return b, nil
}

func (t *Table) branches() []*Branch {
	return slices.DeleteFunc([]*Branch{t.main, t.staging}, func(b *Branch) bool { return b == nil })
}

// Exists reports whether the catalog has the table.
func (t *Table) Exists() bool { return t.metadata != nil }

// State returns what the last commit stored, or nil if lakesync never wrote here.
func (t *Table) State() json.RawMessage { return t.stored.State }

// Version identifies what lakesync last committed, among all tables ever.
func (t *Table) Version() Version {
	return Version{Table: t.metadata.TableUUID().String(), Snapshot: t.stored.Head}
}

// Version is a table and one of its snapshots.
type Version struct {
	Table    string `json:"uuid"`
	Snapshot int64  `json:"snapshot"`
}

// Main returns what readers see, or nil if the table has no layout yet.
func (t *Table) Main() *Branch { return t.main }

// Staging returns the branch of a new copy, or nil.
func (t *Table) Staging() *Branch { return t.staging }

// LastFieldID returns the highest field id that was ever given out.
func (t *Table) LastFieldID() schema.FieldID {
	last := t.lastRetiredFieldID()
	for _, b := range t.branches() {
		last = max(last, b.format.lastFieldID())
	}
	return last
}

// lastRetiredFieldID returns the highest field id that stays taken, whatever layouts the branches get.
func (t *Table) lastRetiredFieldID() (last schema.FieldID) {
	last = t.LastCommittedFieldID()
	if t.superseded != nil {
		last = max(last, t.superseded.lastFieldID())
	}
	return last
}

// LastCommittedFieldID returns the highest field id that stays taken after a crash.
func (t *Table) LastCommittedFieldID() schema.FieldID {
	if t.metadata == nil {
		return 0
	}
	return schema.FieldID(t.metadata.LastColumnID())
}

// Define gives a table without a layout its first.
func (t *Table) Define(layout *schema.Layout) (err error) {
	t.main, err = t.newBranch(table.MainBranch, layout)
	if err == nil && t.metadata != nil {
		t.main.head = t.metadata.CurrentSnapshot()
	}
	return err
}

// Buffered returns the memory that changes take until the next Flush.
func (t *Table) Buffered() (bytes int64) {
	for _, b := range t.branches() {
		bytes += b.Buffered()
	}
	return bytes
}

// Flush moves the buffered changes of all branches into files.
func (t *Table) Flush(ctx context.Context) error { return t.Spill(ctx, 0) }

// Spill is Flush for when memory runs short. It may leave so many bytes in each branch, for work that costs less when done at once.
func (t *Table) Spill(ctx context.Context, leave int64) error {
	for _, b := range t.branches() {
		if err := b.flush(ctx, leave); err != nil {
			return fmt.Errorf("write changes to %s: %w", t, err)
		}
	}
	return nil
}

// KeepHead has the next commit keep the snapshot before it for a week, by a tag where the catalog allows.
func (t *Table) KeepHead() { t.keepHead = true }

// Stage starts an empty staging branch, in place of any other.
func (t *Table) Stage(layout *schema.Layout) error {
	staging, err := t.newBranch(stagingRef, layout)
	if err == nil {
		t.staging = staging
	}
	return err
}

// DropStaging gives up the staging branch.
func (t *Table) DropStaging() { t.staging, t.main.files.dirty = nil, true }

// Promote moves the staged rows to the main branch, which takes on their layout.
// The caller has removed the rows that they replace; with supersede, those are
// the rows that share their keys.
func (t *Table) Promote(ctx context.Context, supersede bool) error {
	if t.lake.limits.NoBranches {
		if err := t.staging.checkFiles(); err != nil {
			return err
		}
	}
	if err := t.main.adopt(ctx, t.staging, supersede); err != nil {
		return err
	}
	t.main.adopts = true
	t.main.outdated = t.main.outdated || t.staging.outdated
	t.DropStaging()
	return nil
}

func (t *Table) properties() iceberg.Properties {
	properties := iceberg.Properties{}
	if t.metadata != nil {
		properties = maps.Clone(t.metadata.Properties())
	}
	maps.Copy(properties, t.givenProperties())
	return properties
}

// SetProperties gives the table some beside those of Config.Properties, from its next commit on.
func (t *Table) SetProperties(own map[string]string) {
	t.ownProperties = own
	if t.metadata != nil && own != nil {
		t.setMetadata(t.metadata)
	}
}

func (t *Table) givenProperties() iceberg.Properties {
	given := iceberg.Properties{}
	maps.Copy(given, t.lake.cfg.Properties)
	maps.Copy(given, t.ownProperties)
	return given
}

func (t *Table) files() store.Store { return t.tracker.files(t.metadata) }

func (t *Table) storage() storage { return *t.current.Load() }

func (t *Table) setMetadata(metadata table.Metadata) {
	t.metadata = metadata
	properties := t.properties()
	delete(properties, stateProperty)
	at := t.tracker.locationOf(t.metadata)
	if t.fork != nil {
		at = t.fork.home(at)
	}
	t.current.Store(&storage{
		tableLocation: at, tracker: t.tracker, properties: properties, workers: t.lake.workers,
		rowGroupBytes: min(t.lake.cfg.RowGroupBytes, properties.GetInt64(table.ParquetRowGroupSizeBytesKey, t.lake.cfg.RowGroupBytes)),
	})
}

func (t *Table) cache() keyindex.Cache {
	if t.fork != nil {
		return t.fork.cache
	}
	return keyindex.Cache{Dir: t.lake.cacheDirOf(t.name), Budget: t.lake.indexes}
}
