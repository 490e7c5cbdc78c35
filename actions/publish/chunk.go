package publish

import (
	"bytes"
	"context"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"

	"lakesync/actions/engine/transform"
	"lakesync/cdc"
	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

// maxTouched bounds a chunk's memory. Beyond it the chunk is read again.
const maxTouched = 1 << 18

// chunk is the rows of a key range on their way to a topic. It implements backfill.Chunk.
type chunk struct {
	stage transform.Stage
	// fills is as in tableCopy.
	fills bool
	rows  *cdc.Spool
	// touched has the keys that the log has changed since the low watermark. It is the coordinator's alone.
	touched map[keyindex.Key]bool
}

func newChunk(t *table, spool *cdc.Spool) *chunk {
	return &chunk{stage: t.stage, fills: t.copy.fills, rows: spool, touched: map[keyindex.Key]bool{}}
}

func (c *chunk) Write(_ context.Context, rows schema.Rows) error {
	out, err := c.stage.Rows(rows)
	if err != nil || out.Columns == nil {
		return err
	}
	var fields []arrow.Field
	for _, column := range out.Columns {
		fields = append(fields, arrow.Field{Type: column.DataType(), Nullable: true})
	}
	var encoded bytes.Buffer
	batch := array.NewRecordBatch(arrow.NewSchema(fields, nil), out.Columns, int64(out.Columns[0].Len()))
	if err := ipc.NewWriter(&encoded, ipc.WithSchema(batch.Schema())).Write(batch); err != nil {
		return err
	}
	return c.rows.Append(0, encoded.Bytes())
}

func (c *chunk) Finish(context.Context) (int64, error) { return c.rows.Len(), nil }

func (c *chunk) Discard() { c.rows.Reset() }

func (c *chunk) keysOf(columns []arrow.Array) []keyindex.Key {
	return keyindex.Append(nil, c.stage.Layout.KeyColumns(columns))
}

func (c *chunk) isOvertouched() bool { return len(c.touched) > maxTouched }

func (c *chunk) touch(columns []arrow.Array) {
	if !c.isOvertouched() {
		for _, key := range c.keysOf(columns) {
			c.touched[key] = true
		}
	}
}

// drain delivers the rows whose keys the log has left alone.
func (c *chunk) drain(visit func([]arrow.Array) error) error {
	for !c.rows.Drained() {
		_, encoded, err := c.rows.Next()
		if err != nil {
			return err
		}
		reader, err := ipc.NewReader(bytes.NewReader(encoded))
		if err != nil {
			return err
		}
		if !reader.Next() {
			return reader.Err()
		}
		columns := reader.RecordBatch().Columns()
		keys := c.keysOf(columns)
		columns = batches.Select(columns, func(row int) bool { return !c.touched[keys[row]] })
		if columns == nil {
			continue
		}
		if err := visit(columns); err != nil {
			return err
		}
	}
	return nil
}
