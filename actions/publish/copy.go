package publish

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"

	"lakesync/cdc"
	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

// chunk is a key range on its way to the outlet. It is read once all that the log has sent is visible, and
// sent once the log has passed the read. The log wins: a row whose key it has touched in between is left out.
type chunk struct {
	table   *table
	touched map[keyindex.Key]bool
	cancel  context.CancelFunc
	isRead  bool
	// fills is as in copyState.
	fills bool
	// estimates means that its reader also asks for the size of the table.
	estimates bool

	// The reader sets the rest, and then closes done.
	done    chan struct{}
	keys    cdc.Range
	rows    *cdc.Spool
	high    cdc.Position
	failure error
	// count is that of its rows, and estimate that of the table's.
	count, estimate int64
}

const (
	// chunkRows keeps the log from waiting long for a chunk to be sent.
	chunkRows = 50_000
	// mostTouched bounds a chunk's memory. Beyond it the chunk is read again.
	mostTouched = 1 << 18
)

func (c *chunk) touch(columns []arrow.Array) {
	if len(c.touched) <= mostTouched {
		for _, key := range keyindex.Append(nil, c.table.layout.KeyColumns(columns)) {
			c.touched[key] = true
		}
	}
}

func (r *run) beginCopy(t *table) {
	r.endCopy(t)
	t.copy, r.copying = &copyState{Order: t.Order()}, append(r.copying, t)
}

func (r *run) endCopy(t *table) {
	t.copy, t.changed, r.copying = nil, true, slices.DeleteFunc(r.copying, func(other *table) bool { return other == t })
}

func (r *run) dropChunk() {
	if c := r.chunk; c != nil {
		c.cancel()
		<-c.done
		c.rows.Reset()
		r.chunk = nil
	}
}

func (r *run) dropChunkOf(t *table) {
	if r.chunk != nil && r.chunk.table == t {
		r.dropChunk()
	}
}

// tendCopies sends the chunk that the log has passed, while the next is read.
func (r *run) tendCopies(ctx context.Context) error {
	// The cascades so far have to meet the table without the chunk, and the changes that wait for them to touch it.
	if r.chunk != nil && r.chunk.isRead && r.chunk.high != nil && r.passed(r.chunk.high) {
		if err := r.cascades.flush(ctx); err != nil {
			return err
		}
	}
	c := r.chunk
	switch {
	case c == nil:
	case !c.isRead:
		return nil
	case c.high == nil:
		return c.failure
	case !r.passed(c.high): // a schema change may yet void it, or explain its failure
		return nil
	case c.failure != nil:
		return fmt.Errorf("copy %s: %w", c.table.name(), c.failure)
	case len(c.touched) > mostTouched:
		r.dropChunk()
		c = nil
	default:
		defer c.rows.Reset()
		c.cancel()
		t := c.table
		t.copy.rowsLeft, t.copy.isEstimated = max(t.copy.rowsLeft+c.estimate-c.count, 0), true
		if !c.fills {
			r.reporter.Copied(t.topic, c.count, c.keys.Through == cdc.Unbounded)
		}
		if r.chunk, t.copy.After, t.changed = nil, c.keys.Through, true; c.keys.Through == cdc.Unbounded {
			r.endCopy(t)
			if t.replica != nil {
				t.replica.partial, t.replica.lacksSent = false, false
			}
		}
	}
	// While the log is far behind, a chunk would wait long, and be touched all over.
	if len(r.copying) > 0 && r.passed(r.first) {
		r.startChunk(ctx, r.copying[0])
	}
	if c == nil {
		return nil
	}
	return r.sendChunk(ctx, c)
}

func (r *run) startChunk(ctx context.Context, t *table) {
	c := &chunk{table: t, fills: t.copy.fills, estimates: !t.copy.isEstimated, touched: map[keyindex.Key]bool{}, done: make(chan struct{}), keys: cdc.Range{After: t.copy.After}, rows: r.spill.NewSpool()}
	ctx, c.cancel = context.WithCancel(ctx)
	low, source, projection := t.since, t.Copyable, t.projection
	if r.passed(low) {
		low = r.at
	}
	if !c.fills {
		r.reporter.CopyBegan(t.topic)
	}
	r.chunk = c
	r.goroutines.Go(func() {
		defer close(c.done)
		c.failure = r.read(ctx, c, low, source, projection)
		if !errors.Is(c.failure, cdc.ErrUnavailable) {
			var err error
			if c.high, err = r.source.End(ctx); err != nil {
				c.high, c.failure = nil, err
			}
		}
	})
}

func (r *run) read(ctx context.Context, c *chunk, low cdc.Position, source cdc.Copyable, projection *schema.Projection) (err error) {
	if c.estimates {
		if c.estimate, _, err = source.Estimate(ctx); err != nil {
			return err
		}
	}
	size := r.chunkSize()
	if r.RowsPerSecond > 0 {
		_ = cdc.Sleep(ctx, time.Duration(size)*time.Second/time.Duration(r.RowsPerSecond)) // the caller meets an end of ctx too
	}
	if err = r.source.AwaitCapacity(ctx); err == nil {
		err = r.source.AwaitVisible(ctx, low)
	}
	if err == nil {
		c.keys.Through, err = source.Split(ctx, c.keys, size)
	}
	if err != nil {
		return err
	}
	return source.Read(ctx, c.keys, func(rows schema.Rows) error {
		projected, err := projection.Apply(rows, nil, nil)
		if err != nil {
			return err
		}
		c.count += rows.NumRows()
		return spool(c.rows, projected.Columns)
	})
}

func spool(to *cdc.Spool, columns []arrow.Array) error {
	var fields []arrow.Field
	for _, column := range columns {
		fields = append(fields, arrow.Field{Type: column.DataType(), Nullable: true})
	}
	var encoded bytes.Buffer
	batch := array.NewRecordBatch(arrow.NewSchema(fields, nil), columns, int64(columns[0].Len()))
	if err := ipc.NewWriter(&encoded, ipc.WithSchema(batch.Schema())).Write(batch); err != nil {
		return err
	}
	return to.Append(0, encoded.Bytes())
}

func (r *run) sendChunk(ctx context.Context, c *chunk) error {
	for t := c.table; !c.rows.Drained(); {
		_, encoded, err := c.rows.Next()
		if err != nil {
			return err
		}
		reader, err := ipc.NewReader(bytes.NewReader(encoded))
		if err != nil {
			return err
		} else if !reader.Next() {
			return reader.Err()
		}
		columns := reader.RecordBatch().Columns()
		keys := keyindex.Append(nil, t.layout.KeyColumns(columns))
		if columns = batches.Select(columns, func(row int) bool { return !c.touched[keys[row]] }); columns == nil {
			continue
		}
		if c.fills {
			err = r.replicas.fill(ctx, t.replica, columns)
		} else {
			err = r.sendCopied(ctx, t, columns)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *run) sendCopied(ctx context.Context, t *table, columns []arrow.Array) error {
	r.copied += int64(columns[0].Len())
	err := t.channel.SendCopied(columns, r.at)
	if err != nil || t.replica == nil {
		return err
	}
	return r.replicas.apply(ctx, t.replica, columns, make([]bool, columns[0].Len()))
}
