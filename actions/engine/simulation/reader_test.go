package simulation

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"lakesync/cdc/cdctest"
)

// row has the values that are not NULL, by column, as text.
type row map[string]string

func (r row) String() string {
	var parts []string
	for _, column := range slices.Sorted(maps.Keys(r)) {
		parts = append(parts, column+"="+r[column])
	}
	return strings.Join(parts, " ")
}

func modelRow(values cdctest.Row) row {
	r := row{}
	for column, value := range values {
		r[column] = strconv.FormatInt(value, 10)
	}
	return r
}

// reader reads snapshots with the Iceberg and Parquet libraries, and with none of lakesync's code. The caller holds the lake's lock.
type reader struct {
	lake *memoryLake
	// parsed has what each file holds, since no file ever changes.
	parsed map[string]any
}

func parse[T any](r *reader, path string, decode func(content *bytes.Reader) (T, error)) (result T, err error) {
	o, exists := r.lake.files[path]
	if !exists {
		return result, fmt.Errorf("%s is missing", path)
	}
	if known, isParsed := r.parsed[path]; isParsed {
		return known.(T), nil
	}
	result, err = decode(bytes.NewReader(o.content))
	if err == nil {
		r.parsed[path] = result
	}
	return result, err
}

// files returns the live data files and delete files of a snapshot.
func (r *reader) files(snapshot *table.Snapshot) (files []iceberg.DataFile, err error) {
	manifests, err := parse(r, snapshot.ManifestList, func(content *bytes.Reader) ([]iceberg.ManifestFile, error) { return iceberg.ReadManifestList(content) })
	if err != nil {
		return nil, err
	}
	for _, manifest := range manifests {
		entries, err := parse(r, manifest.FilePath(), func(content *bytes.Reader) ([]iceberg.ManifestEntry, error) {
			return iceberg.ReadManifest(manifest, content, true)
		})
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			files = append(files, entry.DataFile())
		}
	}
	return files, nil
}

// record is a row of a file, by field id.
type record map[int]string

func readParquet(content *bytes.Reader) (records []record, err error) {
	parquet, err := file.NewParquetReader(content)
	if err != nil {
		return nil, err
	}
	columns, err := pqarrow.NewFileReader(parquet, pqarrow.ArrowReadProperties{}, memory.DefaultAllocator)
	if err != nil {
		return nil, err
	}
	whole, err := columns.ReadTable(context.Background())
	if err != nil {
		return nil, err
	}
	for batches := array.NewTableReader(whole, 0); batches.Next(); {
		batch := batches.RecordBatch()
		for i := range int(batch.NumRows()) {
			values := record{}
			for place, column := range batch.Columns() {
				id := int(parquet.MetaData().Schema.Column(place).SchemaNode().FieldID())
				if times, isTime := column.(*array.Timestamp); isTime && column.IsValid(i) {
					values[id] = fmt.Sprint(int64(times.Value(i)))
				} else if column.IsValid(i) {
					values[id] = column.ValueStr(i)
				}
			}
			records = append(records, values)
		}
	}
	return records, nil
}

// rows returns those of a snapshot, by the snapshot's own schema.
func (r *reader) rows(metadata table.Metadata, snapshot *table.Snapshot) (rows []row, err error) {
	const pathField, positionField = 2147483546, 2147483545 // of a file of position deletes
	files, err := r.files(snapshot)
	if err != nil {
		return nil, err
	}
	data, deleted := map[string][]record{}, map[[2]string]bool{}
	for _, f := range files {
		records, err := parse(r, f.FilePath(), readParquet)
		if err != nil {
			return nil, err
		}
		if f.ContentType() == iceberg.EntryContentData {
			data[f.FilePath()] = records
			continue
		}
		for _, values := range records {
			deleted[[2]string{values[pathField], values[positionField]}] = true
		}
	}
	schemas := metadata.Schemas()
	fields := schemas[slices.IndexFunc(schemas, func(s *iceberg.Schema) bool { return s.ID == *snapshot.SchemaID })].Fields()
	for path, records := range data {
		for i, values := range records {
			if r := values.named(fields); !deleted[[2]string{path, strconv.Itoa(i)}] && len(r[key]) < len(strconv.Itoa(firstGuest)) {
				rows = append(rows, r)
			}
		}
	}
	return rows, nil
}

func (values record) named(fields []iceberg.NestedField) row {
	r := row{}
	for _, field := range fields {
		if value, isSet := values[field.ID]; isSet {
			r[field.Name] = value
		}
	}
	return r
}
