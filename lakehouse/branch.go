package lakehouse

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"lakesync/schema"
)

// Branch is a set of rows under one layout: a table's main branch, or the one
// in which a new copy grows unseen. What is done to it shows at the next commit.
type Branch struct {
	table  *Table
	ref    string
	format *format
	head   *table.Snapshot // nil before the first

	files   fileSet
	buffer  changeBuffer
	deleted deletedRows
	copies  []*Copy
	joins   []*AntiJoin
	// conversion is set between BeginConversion and FinishConversion.
	conversion *pendingConversion

	// adopts is set while the files that are new to the branch include some of the staging branch.
	adopts bool
	// emptied is set if all rows were removed since the last commit.
	emptied bool
	// bulkChanges is as BulkChanges returns it.
	bulkChanges int
	// outdated is set while its metadata is as an earlier release wrote it.
	outdated bool
}

// Layout returns the shape of the rows.
func (b *Branch) Layout() *schema.Layout { return b.format.layout }

// Buffered returns the memory that the next Flush frees.
func (b *Branch) Buffered() int64 { return b.buffer.size() + b.deleted.bytes }

// BulkChanges counts how often anything but Apply may have changed the rows since the table was opened.
func (b *Branch) BulkChanges() int { return b.bulkChanges }

func (b *Branch) changed() bool { return len(b.buffer.batches) > 0 || b.files.changed() }

func (b *Branch) load() error {
	b.files.usedAt = time.Now()
	if b.files.loaded {
		return nil
	}
	if b.head != nil {
		if err := b.files.read(b.head, b.table.files(), b.Layout().KeyFields()[0], b.table.lake.ioWorkers); err != nil {
			return fmt.Errorf("read the manifests of snapshot %d: %w", b.head.SnapshotID, err)
		}
	}
	b.files.loaded = true
	if b.ref == table.MainBranch && b.table.staging == nil {
		live := map[string]bool{}
		for _, f := range b.files.data {
			live[indexName(f.entry.file, b.format.layout)] = true
		}
		b.table.cache().Keep(func(part string) bool {
			name, _, _ := strings.Cut(part, "-")
			return live[name]
		})
	}
	return nil
}

func (b *Branch) addFile(file iceberg.DataFile) *dataFile {
	f := newDataFile(b.files.addEntry(file), b.Layout().KeyFields()[0])
	b.files.data = append(b.files.data, f)
	return f
}

// Remove deletes the rows that have all the given values in the named text
// columns. With none, that is every row.
func (b *Branch) Remove(ctx context.Context, values map[string]string) error {
	b.bulkChanges++
	if len(values) == 0 {
		b.buffer.take()
	}
	if err := b.Flush(ctx); err != nil {
		return err
	}
	if err := b.load(); err != nil {
		return err
	}
	if len(values) == 0 {
		b.files.remove(func(*dataFile) bool { return true })
		b.files.removeSharedDeletes()
		b.emptied = true
	}
	for _, f := range b.files.data {
		if err := b.removeMatching(ctx, f, values); err != nil {
			return err
		}
	}
	return nil
}

func (b *Branch) removeMatching(ctx context.Context, f *dataFile, values map[string]string) error {
	if err := b.loadDead(ctx, f); err != nil {
		return err
	}
	var fields []schema.Field
	for name := range maps.Keys(values) {
		fields = append(fields, b.format.layout.Field(name))
	}
	var row uint32
	return b.table.storage().readColumns(ctx, f.entry.file, fields, func(columns []arrow.Array) error {
		for i := range columns[0].Len() {
			matches := true
			for j, column := range columns {
				matches = matches && column.ValueStr(i) == values[fields[j].Name]
			}
			if matches {
				f.markDeleted(row)
			}
			row++
		}
		return nil
	})
}

// Evolve changes the layout to one under which the existing files can be read.
func (b *Branch) Evolve(ctx context.Context, layout *schema.Layout) error {
	if err := b.Flush(ctx); err != nil {
		return err
	}
	if err := b.load(); err != nil {
		return err
	}
	old := b.Layout()
	fillsRows := func(f schema.Field) bool { return f.Initial != "" && placeOf(old.Fields, f.ID) < 0 }
	if slices.ContainsFunc(layout.Fields, fillsRows) {
		b.bulkChanges++
	}
	if err := b.changeLayout(layout); err != nil {
		return err
	}
	if !old.WidensTo(layout) || b.table.lake.cfg.ReadOnly {
		return nil
	}
	return b.reviseFiles(ctx)
}

// changeLayout is setLayout for a branch whose files are loaded.
func (b *Branch) changeLayout(layout *schema.Layout) error {
	before := b.format
	if err := b.setLayout(layout); err != nil {
		return err
	}
	// Another branch that still has the id may give it up next, so it does not count.
	if len(b.files.data) > 0 && before.lastFieldID() > max(b.format.lastFieldID(), b.table.lastRetiredFieldID()) {
		b.table.superseded = before
	}
	for _, f := range b.files.data {
		if indexName(f.entry.file, before.layout) != indexName(f.entry.file, layout) {
			f.dropIndex()
			f.span = spanOf(f.entry.file, layout.KeyFields()[0])
		}
	}
	return nil
}

func (b *Branch) setLayout(layout *schema.Layout) error {
	var pendingSpecs []iceberg.PartitionSpec
	for _, branch := range b.table.branches() {
		// Java's catalogs number the specs as they come, so one that is given up must leave no gap.
		if replaced := branch != b && branch.ref == b.ref; branch.format != nil && !replaced {
			pendingSpecs = append(pendingSpecs, branch.format.spec)
		}
	}
	format, err := newFormat(layout, b.table.metadata, pendingSpecs...)
	if err != nil {
		return err
	}
	if b.table.lake.limits.NoIdentifierFields {
		format.identifiers = nil
	}
	b.format, b.files.dirty = format, true
	return nil
}
