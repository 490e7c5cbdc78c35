package publish

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"reflect"
	"sync"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"lakesync/actions/engine/derive/cascade"
	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/catalog"
	"lakesync/lakehouse/history"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

// replica is the rows that a table's messages add up to, in a lake of its own under the cache directory.
//
// A checkpoint commits it together with the topic's offsets, and only after those messages are committed.
// So it is never ahead of the topic, and reading the topic from there brings it to the job's position.
type replica struct {
	name      schema.Name
	directory string
	lake      *lakehouse.Lake
	table     *lakehouse.Table
	writer    cdc.TopicWriter
	stored    cascade.Stored

	// partial is set while it needs rows from the source that the topic will not give it. It gets no checkpoint meanwhile.
	// lacksSent means that some of those have been sent, so that it cannot tell which of them a cascade removes.
	partial, lacksSent bool
	checkpointedAt     time.Time
	// damaged has its files removed when it is closed.
	damaged bool

	// upkeepCtx ends when it is closed.
	upkeepCtx context.Context
	endUpkeep context.CancelFunc
	upkeep    sync.WaitGroup
}

// replicaError is a failure of a replica's own files.
type replicaError struct {
	table     schema.Name
	directory string
	cause     error
}

func (e *replicaError) Error() string {
	return fmt.Sprintf("keep the rows of %s in %s: %v; check that --cache_dir is writable and has room", e.table, e.directory, e.cause)
}

func (e *replicaError) Unwrap() error { return e.cause }

// isOthersDoing reports whether the cache has been deleted meanwhile, or written by another run.
func (e *replicaError) isOthersDoing() bool {
	return lakehouse.IsRetryable(e) && (errors.Is(e, fs.ErrNotExist) || errors.Is(e, catalog.ErrConflict))
}

// fail takes the outcome of work on the replica's files.
func (p *replica) fail(err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	// A conflict is the last checkpoint of a run that has been shut out, which is as good as any.
	p.damaged = !errors.Is(err, catalog.ErrConflict)
	return &replicaError{p.name, p.directory, err}
}

// openReplica returns what a directory has, or a replica without rows. It has no layout until evolve is called.
func openReplica(ctx context.Context, cfg lakehouse.Config, directory string, t *table) (*replica, error) {
	p := &replica{name: t.name(), writer: t.writer, directory: directory}
	// A path that is absolute cannot be taken for a URL.
	absolute, err := filepath.Abs(directory)
	if err == nil {
		err = os.MkdirAll(absolute, 0o700)
	}
	if err != nil {
		return nil, p.fail(err)
	}
	cfg.Catalog, cfg.CacheDir, cfg.Database = catalog.Config{Warehouse: absolute}, absolute, "replica"
	cfg.Properties = iceberg.Properties{history.MaxSnapshotsKey: "1"}
	p.lake, err = lakehouse.Open(ctx, cfg)
	if err != nil {
		return nil, p.fail(err)
	}
	p.table, err = p.lake.OpenTable(ctx, "rows")
	if err != nil {
		p.lake.Close()
		return nil, p.fail(err)
	}
	p.table.Sweeper.Request() // a run that is killed leaves the files since its last checkpoint
	p.upkeepCtx, p.endUpkeep = context.WithCancel(ctx)
	return p, nil
}

func (p *replica) close() {
	p.endUpkeep()
	p.upkeep.Wait()
	p.table.Close()
	p.lake.Close()
	if p.damaged {
		os.RemoveAll(p.directory)
	}
}

// offsets returns those of the last checkpoint, or nil.
func (p *replica) offsets() json.RawMessage {
	if !p.table.Exists() || p.table.Version().Snapshot == 0 {
		return nil
	}
	return p.table.State()
}

// evolve gives the replica a table's present layout. Like a reader of the messages, it goes by the names of the columns.
func (p *replica) evolve(ctx context.Context, t *table, shape *schema.Shape) (err error) {
	current := &schema.Layout{}
	if p.table.Exists() {
		current = p.table.Main().Layout()
	}
	layout, obstacle := schema.Evolution{Exact: true}.Evolve(current, t.stage.Layout, p.table.LastFieldID())
	switch {
	case obstacle != "": // any such change voids the messages, and the replica with them
		err = errors.New(obstacle)
	case !p.table.Exists():
		err = p.create(ctx, layout)
	case !reflect.DeepEqual(current, layout):
		err = p.table.Main().Evolve(ctx, layout)
	}
	if err != nil {
		return p.fail(err)
	}
	p.stored = cascade.Stored{Table: t.definition.Schema(), Branch: p.table.Main()}
	p.stored.Projection, err = shape.Project(t.stage.Table, layout)
	return err
}

func (p *replica) create(ctx context.Context, layout *schema.Layout) error {
	if err := p.table.Define(layout); err != nil {
		return err
	}
	return p.table.Create(ctx, json.RawMessage("{}"))
}

// absent returns those of some rows whose keys the replica lacks, or nil.
func (p *replica) absent(ctx context.Context, columns []arrow.Array) ([]arrow.Array, error) {
	branch := p.table.Main()
	keyColumns := branch.Layout().KeyColumns(columns)
	var probes []lakehouse.Probe
	var want []schema.FieldID
	for i, field := range branch.Layout().KeyFields() {
		probes = append(probes, lakehouse.Probe{Field: field.ID, Values: keyColumns[i]})
		want = append(want, field.ID)
	}
	present := map[keyindex.Key]bool{}
	for found, err := range branch.Lookup(ctx, probes, want) {
		if err != nil {
			return nil, p.fail(err)
		}
		for _, key := range keyindex.Append(nil, found) {
			present[key] = true
		}
	}
	keys := keyindex.Append(nil, keyColumns)
	return batches.Select(columns, func(row int) bool { return !present[keys[row]] }), nil
}

// needsCheckpoint reports whether the replica's files are behind it, and may be brought up to it.
func (p *replica) needsCheckpoint() bool {
	return !p.partial && (p.table.Changed() || !bytes.Equal(p.offsets(), p.writer.Offsets()))
}

// checkpoint may be called only while all that was sent is committed. It returns the upkeep that has become due.
func (p *replica) checkpoint(ctx context.Context) ([]lakehouse.MaintenanceTask, error) {
	prepared, err := p.table.Prepare(ctx, lakehouse.Stamp{State: p.writer.Offsets()})
	if err == nil {
		err = prepared.Publish(ctx)
	}
	if err == nil {
		err = p.table.Collector.Run(ctx)
	}
	if err != nil {
		return nil, p.fail(err)
	}
	p.checkpointedAt = time.Now()
	tasks, err := p.table.Compactor.Tasks(ctx, false)
	return tasks, p.fail(err)
}

// rows returns the replica for a resolver, or nil as cascade.Stored does.
func (p *replica) rows() cascade.Rows {
	if p.stored.Rows() == nil {
		return nil
	}
	return p
}

// Identity implements cascade.Rows.
func (p *replica) Identity() (columns []bool, repeats bool) { return p.stored.Identity() }

// Lookup implements cascade.Rows.
func (p *replica) Lookup(ctx context.Context, key schema.ForeignKey, tuples []arrow.Array, want []bool) iter.Seq2[schema.Rows, error] {
	return func(yield func(schema.Rows, error) bool) {
		for rows, err := range p.stored.Lookup(ctx, key, tuples, want) {
			if !yield(rows, p.fail(err)) {
				return
			}
		}
	}
}
