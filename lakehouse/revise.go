package lakehouse

import (
	"context"
	"fmt"
	"strings"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	parquetschema "github.com/apache/arrow-go/v18/parquet/schema"
	"github.com/apache/iceberg-go"

	"lakesync/lakehouse/sorter"
	"lakesync/lakehouse/stats"
)

// revision is what a data file needs, for all readers to get its rows right under the present schema.
type revision struct {
	metrics *stats.Metrics
	// rewriteRows and rewriteDeletes are for what no metadata can mend.
	rewriteRows, rewriteDeletes bool
}

// reviseFiles describes the files again, and rewrites those that some reader would get wrong. It changes no row.
func (b *Branch) reviseFiles(ctx context.Context) error {
	storage := b.table.storage()
	revisions := make([]revision, len(b.files.data))
	err := b.table.lake.ioWorkers.Each(len(b.files.data), func(i int) (err error) {
		revisions[i], err = storage.planRevision(ctx, b.files.data[i], b.format.schema())
		return err
	})
	if err != nil {
		return err
	}
	var due []*dataFile
	for i, f := range b.files.data {
		err = b.setMetrics(f, revisions[i].metrics)
		if err != nil {
			return err
		}
		switch {
		case b.files.hasEqualityDeletes(f): // a rewrite would bring their rows back
		case revisions[i].rewriteRows:
			due = append(due, f)
		case revisions[i].rewriteDeletes:
			err = b.loadDead(ctx, f)
			f.deadChanged, f.settled = true, nil
		}
		if err != nil {
			return err
		}
	}
	for _, f := range due {
		err = b.rewriteNow(ctx, []*dataFile{f})
		if err != nil {
			return fmt.Errorf("rewrite %s: %w", f.entry.file.FilePath(), err)
		}
	}
	return nil
}

func (s storage) planRevision(ctx context.Context, f *dataFile, schema *iceberg.Schema) (revision, error) {
	r := revision{metrics: stats.Of(f.entry.file)}
	if ctx.Err() != nil || f.entry.file.FileFormat() != iceberg.ParquetFile {
		return r, context.Cause(ctx)
	}
	footer, err := s.readFooter(f.entry.file)
	if err != nil {
		return r, err
	}
	r.rewriteRows = hasNarrowColumn(footer, schema)
	if isOurFile(f.entry.file) { // another engine's statistics may be in other units
		r.rewriteRows = r.rewriteRows || hasRareCodec(footer) || hasDottedName(footer)
		r.metrics, err = stats.FromFooter(footer, schema, s.properties)
		if err != nil {
			return r, err
		}
	}
	for _, deletes := range f.deletes {
		if deletes.file.FileFormat() != iceberg.ParquetFile {
			continue
		}
		footer, err = s.readFooter(deletes.file)
		if err != nil {
			return r, err
		}
		r.rewriteDeletes = r.rewriteDeletes || hasRareCodec(footer)
	}
	return r, nil
}

func isOurFile(described iceberg.DataFile) bool {
	writer, _ := writerOf(described.FilePath())
	return writer != ""
}

func (s storage) readFooter(of iceberg.DataFile) (footer *metadata.FileMetaData, err error) {
	err = s.withParquet(of, nil, 0, func(reader *openFile) error {
		footer = reader.MetaData()
		return nil
	})
	return footer, err
}

// hasNarrowColumn reports whether a column has been promoted since the file was written.
//
// Iceberg lets such a file stay, but no metadata makes all readers filter it right. PyIceberg casts the
// filter's value to the file's type: it rounds a double, lets NULLs pass if a long is out of range, and fails
// if a decimal is. Trino takes a short decimal's statistics for corrupt under a long one.
func hasNarrowColumn(footer *metadata.FileMetaData, schema *iceberg.Schema) bool {
	for leaf := range footer.Schema.NumColumns() {
		column := footer.Schema.Column(leaf)
		current, _ := schema.FindTypeByID(int(column.SchemaNode().FieldID()))
		if isNarrower(column, current) {
			return true
		}
	}
	return false
}

func isNarrower(column *parquetschema.Column, than iceberg.Type) bool {
	switch than := than.(type) {
	case iceberg.Int64Type:
		return column.PhysicalType() == parquet.Types.Int32
	case iceberg.Float64Type:
		return column.PhysicalType() == parquet.Types.Float
	case iceberg.DecimalType:
		stored, isDecimal := column.LogicalType().(parquetschema.DecimalLogicalType)
		return isDecimal && int(stored.Precision()) < than.Precision()
	default:
		return false
	}
}

// hasRareCodec reports whether the file has a codec that not all readers have.
func hasRareCodec(footer *metadata.FileMetaData) bool {
	if len(footer.RowGroups) == 0 {
		return false
	}
	codec := compress.Compression(footer.RowGroups[0].Columns[0].MetaData.Codec)
	return codec == compress.Codecs.Lz4Raw || codec == compress.Codecs.Brotli
}

// hasDottedName reports whether PyIceberg would fail to filter on some column of the file.
func hasDottedName(footer *metadata.FileMetaData) bool {
	for leaf := range footer.Schema.NumColumns() {
		if strings.Contains(footer.Schema.ColumnRoot(leaf).Name(), ".") {
			return true
		}
	}
	return false
}

// rewriteNow replaces files of one partition by others with their live rows, in the types and the codec of today.
func (b *Branch) rewriteNow(ctx context.Context, files []*dataFile) error {
	r, err := b.planRewrite(ctx, files, sorter.Order{})
	if err != nil {
		return err
	}
	defer r.close()
	r.trustOrder()
	own := r.storage.tracker
	r.storage.tracker = b.table.tracker // the new files share the fate of the table's next commit
	err = r.run(ctx)
	r.storage.tracker = own
	if err != nil {
		return err
	}
	_, err = b.land(ctx, r)
	return err
}

func (b *Branch) setMetrics(f *dataFile, metrics *stats.Metrics) (err error) {
	f.entry.file, err = b.describeAgain(f.entry.file, f.entry.file, f.entry.firstRow, metrics)
	if err != nil {
		return err
	}
	f.span = spanOf(f.entry.file, b.format.layout.KeyFields()[0])
	if f.entry.manifest != nil {
		f.entry.manifest.stale = true
	}
	return nil
}
