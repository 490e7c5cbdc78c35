package lakehouse

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse/catalog"
	"lakesync/lakehouse/keyindex"
)

// Repair is rows that are to take the place of a target's rows with their keys.
// They are written first, so that committing them beside a sync is quick.
type Repair struct {
	lake   *Lake
	name   string
	writer *rowWriter
	began  time.Time
	// erasure is the table's last, as of the beginning.
	erasure string
	// offered are the files that a commit may have taken, and that Close therefore leaves.
	offered []iceberg.DataFile
}

// NewRepair begins one under the table's present layout. The lake has to be an Action's.
func (t *Table) NewRepair() *Repair {
	storage := t.storage()
	storage.tracker = storage.tracker.separate()
	return &Repair{lake: t.lake, name: t.name, writer: storage.newRowWriter(t.main.format, changeFile), began: time.Now(), erasure: t.lastErasure()}
}

// Write adds rows, given as one array per field of the layout.
func (m *Repair) Write(columns []arrow.Array) error {
	return m.writer.write(m.writer.format.batch(columns))
}

// Flush frees the memory that the rows take.
func (m *Repair) Flush() error { return m.writer.finish() }

// Close removes the files, unless they may have been committed.
func (m *Repair) Close() {
	m.writer.abort()
	m.writer.tracker.discard()
}

// RepairChoice is the part of a Repair that still holds at the table's latest commit.
type RepairChoice struct {
	// Remove has the keys whose rows go.
	Remove []keyindex.Key
	// Void has those whose new rows are left out.
	Void []keyindex.Key
	// Deleted has those of Remove that get no new row. Under a layout with tombstones, Deletion marks their rows.
	Deleted  []keyindex.Key
	Deletion Deletion
	// Receipt, unless empty, is stored with the rows.
	Receipt string
}

const receiptProperty = "lakesync.repair-receipt"

// Receipt returns the last one that a Repair has stored, or "".
func (t *Table) Receipt() string { return t.metadata.Properties()[receiptProperty] }

// Commit makes one snapshot. choose is asked again whenever a sync comes between,
// and has to see that the layout is the same. The caller vouches for all other
// rows, so that what other engines have written no longer stops the sync.
// It may be called again after an error of choose.
func (m *Repair) Commit(ctx context.Context, choose func(*Table) (RepairChoice, error)) error {
	if err := m.Flush(); err != nil {
		return err
	} else if time.Since(m.began) > actionTime/2 {
		return errors.New("the repair took so long that its files may be taken for orphans, so it was not committed; run it again, with a higher --verify_rows_per_second if it ran in the background")
	}
	files := slices.Concat(m.offered, m.writer.done)
	return m.lake.changeTable(ctx, m.name, func(t *Table) error {
		choice, err := choose(t)
		if err == nil {
			err = t.main.load()
		}
		if err != nil {
			return err
		}
		if t.lastErasure() != m.erasure {
			return fmt.Errorf("rows of %s have been erased meanwhile: %w", t, catalog.ErrOvertaken)
		}
		main := t.main
		if err := main.deleteStored(ctx, choice.Deleted, choice.Deletion); err != nil {
			return err
		}
		for _, file := range files {
			main.addFile(file)
		}
		older := len(main.files.data) - len(files)
		slices.SortFunc(choice.Remove, keyindex.Compare)
		slices.SortFunc(choice.Void, keyindex.Compare)
		if err := errors.Join(main.markDeleted(ctx, main.files.data[:older], deleteKeys{keys: choice.Remove}), main.markDeleted(ctx, main.files.data[older:], deleteKeys{keys: choice.Void})); err != nil {
			return err
		}
		if err := main.Flush(ctx); err != nil {
			return err
		}
		c := t.newCommit()
		if choice.Receipt != "" {
			c.update(table.NewSetPropertiesUpdate(iceberg.Properties{receiptProperty: choice.Receipt}))
		}
		err = c.addSnapshot(ctx, main, t.metadata.CurrentSchema().ID, t.editSummary())
		if err == nil {
			m.offered, m.writer.done = files, nil // a commit that fails may still have happened
			m.writer.tracker.takeUncommitted()
			err = c.publish(ctx)
		}
		if err != nil {
			return fmt.Errorf("commit %s: %w", t, err)
		}
		return nil
	})
}
