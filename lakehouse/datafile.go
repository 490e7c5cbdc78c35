package lakehouse

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"path"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

// dataFile is a live data file, with what it takes to delete rows from it.
type dataFile struct {
	*entry
	span keyindex.Span
	// deletes are the delete files that cover this file alone.
	deletes []*entry
	// dead holds the rows that are deleted, once they are needed.
	dead        *roaring.Bitmap
	deadChanged bool
	// settled holds those in deletes[0], if that is a Parquet file.
	settled *roaring.Bitmap
	index   *keyindex.Index
	// rewriting is set while a Rewrite has the file.
	rewriting bool
}

func (b *Branch) newDataFile(e *entry) *dataFile {
	f := &dataFile{entry: e, span: spanOf(e.file, b.format.layout)}
	if e.committed == nil {
		f.dead = roaring.New()
	}
	return f
}

func (f *dataFile) isFromCopy() bool {
	return strings.HasPrefix(path.Base(f.file.FilePath()), copyFile)
}

// deadRows needs no file read. It misses those in shared delete files until they are loaded.
func (f *dataFile) deadRows() int64 {
	if f.dead != nil {
		return int64(f.dead.GetCardinality())
	}
	return min(count(f.deletes).deletes, f.file.Count())
}

func (f *dataFile) liveBytes() int64 {
	return int64(float64(f.file.FileSizeBytes()) * (1 - float64(f.deadRows())/float64(max(f.file.Count(), 1))))
}

func (f *dataFile) kill(row uint32) {
	f.deadChanged = f.dead.CheckedAdd(row) || f.deadChanged
}

func (f *dataFile) dropIndex() {
	if f.index != nil {
		f.index.Drop()
		f.index = nil
	}
}

// indexName changes with whatever the index depends on.
func indexName(file iceberg.DataFile, layout *schema.Layout) string {
	identity := file.FilePath()
	for _, field := range layout.KeyFields() {
		identity += fmt.Sprint(" ", field.ID)
	}
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(identity)))
}

// indexOf returns the file's key index, and has its dead rows loaded.
func (b *Branch) indexOf(ctx context.Context, f *dataFile) (*keyindex.Index, error) {
	if f.index == nil {
		layout, storage := b.format.layout, b.table.storage()
		ctx := context.WithoutCancel(ctx) // the index may be rebuilt in a later call
		f.index = b.table.cache().Index(indexName(f.file, layout), f.file.Count(), func(add func([]keyindex.Key) error) error {
			var keys []keyindex.Key
			return storage.readColumns(ctx, f.file, layout.KeyFields(), func(columns []arrow.Array) error {
				keys = keyindex.Append(keys[:0], columns)
				return add(keys)
			})
		})
	}
	return f.index, b.loadDead(ctx, f)
}

// spanOf returns the keys that a file can hold, by its bounds on the first key column.
func spanOf(file iceberg.DataFile, layout *schema.Layout) keyindex.Span {
	span, field := keyindex.Everything, layout.Field(layout.Key[0])
	id := int(field.ID)
	if prefix, ok := boundPrefix(file.LowerBoundValues()[id], field); ok && field.Required { // NULL has the lowest prefix
		span.Low = prefix
	}
	if prefix, ok := boundPrefix(file.UpperBoundValues()[id], field); ok {
		span.High = prefix
	}
	return span
}

func boundPrefix(bound []byte, field schema.Field) (prefix uint64, ok bool) {
	if len(bound) == 0 {
		return 0, false
	}
	switch field.Type.Kind {
	case schema.Int, schema.Long, schema.Date, schema.Time, schema.Timestamp, schema.Instant:
		if len(bound) == 4 {
			return keyindex.IntegerPrefix(int64(int32(binary.LittleEndian.Uint32(bound)))), true
		} else if len(bound) == 8 {
			return keyindex.IntegerPrefix(int64(binary.LittleEndian.Uint64(bound))), true
		}
	case schema.String, schema.Binary:
		return keyindex.BytesPrefix(bound), true
	case schema.Decimal:
		if value, err := iceberg.LiteralFromBytes(icebergField(field).Type, bound); err == nil {
			prefix, _ = keyindex.DecimalPrefix(value.(iceberg.DecimalLiteral).Val)
			return prefix, true
		}
	default:
	}
	return 0, false
}
