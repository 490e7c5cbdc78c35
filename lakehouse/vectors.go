package lakehouse

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table/dv"

	"lakesync/lakehouse/store"
)

// puffinFiles is a store as iceberg-go's vectors use it: one is read from
// among many in a file of that size, and a new file is written whole.
type puffinFiles struct {
	store.Store
	size int64
}

func (p puffinFiles) Open(path string) (icebergio.File, error) { return p.OpenSized(path, p.size) }

func (puffinFiles) Create(string) (icebergio.FileWriter, error) { return nil, errors.ErrUnsupported }

// readVector adds the rows of a deletion vector to dead.
func (b *Branch) readVector(vector iceberg.DataFile, dead *roaring.Bitmap) error {
	rows, err := dv.ReadDV(puffinFiles{b.table.files(), vector.FileSizeBytes()}, vector)
	if err != nil {
		return fmt.Errorf("read %s: %w", vector.FilePath(), err)
	}
	for row := range rows.Positions() {
		dead.Add(uint32(row))
	}
	return nil
}

// writeVectors writes one Puffin file with a deletion vector for each data file, in their order.
func (b *Branch) writeVectors(ctx context.Context, files []*dataFile) ([]iceberg.DataFile, error) {
	if len(files) == 0 {
		return nil, nil
	}
	storage, specs := b.table.storage(), map[int32]iceberg.PartitionSpec{}
	writer := dv.NewDVWriter(puffinFiles{Store: storage.files}, func(id int32) *iceberg.PartitionSpec { return new(specs[id]) })
	for _, f := range files {
		// A vector is a count of 32-bit bitmaps, then each after its high bits.
		const bitmaps, highBits = 1, 0
		encoded := bytes.NewBuffer(binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint64(nil, bitmaps), highBits))
		if _, err := f.dead.WriteTo(encoded); err != nil {
			return nil, err
		}
		rows, err := dv.DeserializeRoaringPositionBitmap(encoded.Bytes())
		if err != nil {
			return nil, err
		}
		specs[f.entry.file.SpecID()], _ = b.specOf(f.entry.file)
		writer.Load(f.entry.file.FilePath(), rows, f.entry.file.SpecID(), f.entry.file.Partition())
	}
	return writer.Flush(ctx, storage.tracker.newPath(storage.tableLocation, dataDirectory, deleteFile, "puffin"))
}
