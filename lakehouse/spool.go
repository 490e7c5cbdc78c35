package lakehouse

import (
	"context"
	"hash/crc32"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/sorter"
)

// partitionSpool keeps rows on the local disk, and gives them back one partition after the other.
// A writer whose rows are scattered over many partitions would otherwise make a tiny file, or row group, of each whenever its memory is full.
//
// The rows are sorted by one added column: a hash of the partition, followed by a serial number that keeps their order.
// Two partitions with one hash come back interleaved, which costs nothing but another open file.
type partitionSpool struct {
	rows   *sorter.Sorter
	schema *arrow.Schema
	bytes  int64
}

const (
	serialBits = 40
	serialMask = 1<<serialBits - 1
)

func (w *rowWriter) newSpool() *partitionSpool {
	fields := append(w.format.arrow().Fields(), arrow.Field{Type: arrow.PrimitiveTypes.Int64})
	schema, order := arrow.NewSchema(fields, nil), sorter.Order{Columns: []int{len(fields) - 1}, Curve: sorter.Lexical}
	return &partitionSpool{schema: schema, rows: sorter.New(schema, order, w.rowGroupBytes/2, w.tracker.lake.cfg.scratch, w.workers)}
}

func hashOfPartition(id string) uint64 { return uint64(crc32.ChecksumIEEE([]byte(id))) << serialBits }

// add moves some batches to the disk. partitions has each of their rows, the first of which gets a serial number.
func (s *partitionSpool) add(waiting []arrow.RecordBatch, partitions map[string]*partition, serial uint64) error {
	keys := make([][]uint64, len(waiting))
	for i, batch := range waiting {
		keys[i] = make([]uint64, batch.NumRows())
		for row := range keys[i] {
			keys[i][row] = serial & serialMask
			serial++
		}
	}
	for _, p := range partitions {
		for _, pick := range p.rows {
			keys[pick.Batch][pick.Row] |= p.hash
		}
	}
	keyed := make([]arrow.RecordBatch, len(waiting))
	for i, batch := range waiting {
		data := array.NewData(arrow.PrimitiveTypes.Int64, len(keys[i]), []*memory.Buffer{nil, memory.NewBufferBytes(arrow.GetBytes(keys[i]))}, nil, 0, 0)
		columns := slices.Concat(batch.Columns(), []arrow.Array{array.MakeFromData(data)})
		keyed[i], s.bytes = array.NewRecordBatch(s.schema, columns, batch.NumRows()), s.bytes+batches.Size(batch)
	}
	return s.rows.AddAndSpill(keyed)
}

// absorb takes over the rows of another spool of the same format.
func (s *partitionSpool) absorb(other *partitionSpool) {
	s.rows.Absorb(other.rows)
	s.bytes += other.bytes
}

func (s *partitionSpool) drain(ctx context.Context, write func([]arrow.Array) error) error {
	return s.rows.Drain(ctx, nil, func(batch arrow.RecordBatch) error { return write(batch.Columns()[:batch.NumCols()-1]) })
}

func (s *partitionSpool) close() { s.rows.Close() }
