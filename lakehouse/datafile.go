package lakehouse

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"path"
	"strings"
	"weak"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/apache/iceberg-go"

	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

// dataFile is a live data file, with what it takes to delete rows from it.
type dataFile struct {
	entry *entry
	span  keyindex.Span
	// deletes are the delete files that cover this file alone.
	deletes []*entry
	// dead holds the rows that are deleted, once they are needed.
	dead        *roaring.Bitmap
	deadChanged bool
	// diedSinceMark is set while its branch has a mark that includes the file.
	diedSinceMark *roaring.Bitmap
	// settled holds those in deletes[0], if that is a Parquet file.
	settled *roaring.Bitmap
	index   keyindex.File
	// lookups are the indexes that Lookup has used, by the name of their fields.
	lookups map[string][]*indexedGroup
	// rewriting is set while a Rewrite has the file.
	rewriting bool
}

func newDataFile(e *entry, key schema.Field) *dataFile {
	f := &dataFile{entry: e, span: spanOf(e.file, key)}
	if e.committed == nil {
		f.dead = roaring.New()
	}
	return f
}

func (f *dataFile) isOfKind(kind string) bool {
	return strings.HasPrefix(path.Base(f.entry.file.FilePath()), kind+"-")
}

func (f *dataFile) isFromCopy() bool { return f.isOfKind(copyFile) }

// kindWhenMerged returns that of a file which takes over its rows.
func (f *dataFile) kindWhenMerged() string {
	if f.isOfKind(finalFile) {
		return finalFile
	}
	return mergedFile
}

// deadRows needs no file read. It misses those in shared delete files until they are loaded.
func (f *dataFile) deadRows() int64 {
	if f.dead != nil {
		return int64(f.dead.GetCardinality())
	}
	return min(count(f.deletes).deletes, f.entry.file.Count())
}

func (f *dataFile) hasLostAllRows() bool {
	return f.deadChanged && f.deadRows() == f.entry.file.Count()
}

func (f *dataFile) liveBytes() int64 {
	return int64(float64(f.entry.file.FileSizeBytes()) * (1 - float64(f.deadRows())/float64(max(f.entry.file.Count(), 1))))
}

func (f *dataFile) markDeleted(row uint32) {
	if !f.dead.CheckedAdd(row) {
		return
	}
	f.deadChanged = true
	if f.diedSinceMark != nil {
		f.diedSinceMark.Add(row)
	}
}

func (f *dataFile) dropIndex() {
	if f.index != nil {
		f.index.Drop()
		f.index = nil
	}
	for _, groups := range f.lookups {
		for _, group := range groups {
			group.index.Drop()
		}
	}
	f.lookups = nil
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
func (b *Branch) indexOf(ctx context.Context, f *dataFile) (_ keyindex.File, err error) {
	if f.index == nil {
		// A part may be built in a later call.
		layout := b.format.layout
		f.index, err = b.newIndex(context.WithoutCancel(ctx), f.entry.file, layout.KeyFields(), indexName(f.entry.file, layout))
		if err != nil {
			return nil, err
		}
	}
	return f.index, b.loadDead(ctx, f)
}

// newIndex makes a part of each row group.
func (b *Branch) newIndex(ctx context.Context, of iceberg.DataFile, key []schema.Field, name string) (index keyindex.File, err error) {
	storage, cache := b.table.storage(), b.table.cache()
	err = storage.withParquet(of, nil, 0, func(reader *openFile) error {
		// The parts that are needed at once find it, and it takes no room for good.
		footer := weak.Make(reader.MetaData())
		open := func(use func(*openFile) error) error {
			return storage.withParquet(of, footer.Value(), len(key), func(reader *openFile) error {
				footer = weak.Make(reader.MetaData())
				return use(reader)
			})
		}
		var firstRow uint32
		for i, group := range reader.MetaData().RowGroups {
			rows := group.NumRows
			source := func(add func([]keyindex.Key) error) error {
				var keys []keyindex.Key
				return open(func(reader *openFile) error {
					return reader.readRows(ctx, i, rowRange(0, rows), key, func(columns []arrow.Array, _ []uint32) error {
						keys = keyindex.Append(keys[:0], columns)
						return add(keys)
					})
				})
			}
			part := keyindex.Part{Index: cache.Index(fmt.Sprint(name, "-", i), group.NumRows, source), Span: keyindex.Everything, FirstRow: firstRow}
			if reader.isOurs { // another engine's statistics may be in other units
				part.Span = spanOfGroup(reader.MetaData(), i, key[0])
			}
			if listed, isListed := keyPagesOf(reader.MetaData(), i, key[0]); isListed && reader.isOurs {
				search := &pageSearch{open: open, group: i, key: key, pages: listed, isRemote: storage.remote, workers: b.table.lake.ioWorkers}
				part.Shortcut = func(keys []keyindex.Key, found func(int, uint32)) (bool, error) { return search.find(ctx, keys, found) }
			}
			index, firstRow = append(index, part), firstRow+uint32(group.NumRows)
		}
		return nil
	})
	return index, err
}

// spanOf returns the keys that a file can hold, by its bounds on their first field.
func spanOf(file iceberg.DataFile, field schema.Field) keyindex.Span {
	return spanBetween(file.LowerBoundValues()[int(field.ID)], file.UpperBoundValues()[int(field.ID)], field)
}

// spanOfGroup is spanOf for a row group that we wrote.
func spanOfGroup(footer *metadata.FileMetaData, group int, field schema.Field) keyindex.Span {
	leaf, low, high := boundsOfGroup(footer, group, field)
	if leaf < 0 {
		return keyindex.Everything
	}
	if field.Type.Kind == schema.Decimal && footer.Schema.Column(leaf).PhysicalType() != parquet.Types.FixedLenByteArray {
		field.Type = schema.Long.Type() // otherwise Parquet's bounds are as Iceberg's
	}
	return spanBetween(low, high, field)
}

// boundsOfGroup returns a field's column with its bounds in a row group, or -1 if it has none.
func boundsOfGroup(footer *metadata.FileMetaData, group int, field schema.Field) (leaf int, low, high []byte) {
	for leaf, chunk := range footer.RowGroups[group].Columns {
		if bounds := chunk.MetaData.Statistics; bounds != nil && footer.Schema.ColumnRoot(leaf).FieldID() == int32(field.ID) {
			return leaf, bounds.MinValue, bounds.MaxValue
		}
	}
	return -1, nil, nil
}

func spanBetween(lower, upper []byte, field schema.Field) keyindex.Span {
	span := keyindex.Everything
	if prefix, ok := boundPrefix(lower, field); ok && field.Required { // NULL has the lowest prefix
		span.Low = prefix
	}
	if prefix, ok := boundPrefix(upper, field); ok {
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
