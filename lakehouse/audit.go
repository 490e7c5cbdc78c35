package lakehouse

import (
	"context"
	"fmt"
	"path"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"lakesync/lakehouse/stats"
)

// MetadataFault is metadata that could make a filtered read differ from a full scan.
type MetadataFault struct {
	// File is the data file, or the manifest, that it describes.
	File  string
	Cause error

	// observed is set if only the file's metrics are wrong.
	observed *stats.Observed
}

func (f MetadataFault) String() string { return fmt.Sprintf("%v, for %s", f.Cause, path.Base(f.File)) }

// AuditManifests checks the partition summaries of the snapshot that readers see.
func (t *Table) AuditManifests() ([]MetadataFault, error) {
	err := t.main.load()
	return t.main.auditManifests(), err
}

func (b *Branch) auditManifests() (faults []MetadataFault) {
	for _, m := range b.files.manifests {
		if len(m.entries) == 0 {
			continue
		}
		fields, partitions := b.partitionsOf(m.entries)
		err := stats.CheckSummaries(m.file.Partitions(), fields, partitions)
		if err != nil {
			faults = append(faults, MetadataFault{File: m.file.FilePath(), Cause: err})
		}
	}
	return faults
}

// Audit is Read, and also checks the file's metrics and partition against its rows. It returns nil if they are right.
func (p Part) Audit(ctx context.Context, visit func([]arrow.Array) error) (*MetadataFault, error) {
	audit := p.branch.newFileAudit(p.file)
	err := p.read(ctx, audit.add, visit)
	if err != nil {
		return nil, err
	}
	return audit.fault(), nil
}

// fileAudit compares all rows of a data file, deleted or not, with what its manifest says.
type fileAudit struct {
	file     *dataFile
	observed *stats.Observed
	fields   []auditedField
}

// auditedField is a field of the file's partition.
type auditedField struct {
	iceberg.PartitionField
	// column is the place of its source in the layout.
	column    int
	valueType iceberg.Type
	value     any
	isWrong   bool
}

func (b *Branch) newFileAudit(f *dataFile) *fileAudit {
	audit := &fileAudit{file: f, observed: stats.Observe(b.format.schema())}
	spec, _ := b.specOf(f.entry.file)
	columns, values := b.format.schema().Fields(), f.entry.file.Partition()
	for _, field := range partitionFields(spec) {
		column := slices.IndexFunc(columns, func(c iceberg.NestedField) bool { return c.ID == field.SourceID() })
		if column >= 0 { // no filter can name a column that was dropped
			valueType := field.Transform.ResultType(columns[column].Type)
			audit.fields = append(audit.fields, auditedField{PartitionField: field, column: column, valueType: valueType, value: values[field.FieldID]})
		}
	}
	return audit
}

func (f *auditedField) check(source iceberg.Optional[iceberg.Literal]) {
	var value any
	result := f.Transform.Apply(source)
	if result.Valid {
		value = result.Val.Any()
	}
	f.isWrong = f.isWrong || !stats.Equal(f.valueType, value, f.value)
}

// add looks at each row only for buckets. For the transforms that keep the order, the extremes are enough.
func (a *fileAudit) add(columns []arrow.Array) {
	a.observed.Add(columns)
	for i := range a.fields {
		field := &a.fields[i]
		if field.Transform.PreservesOrder() {
			continue
		}
		for row := range columns[field.column].Len() {
			field.check(literalAt(columns[field.column], row))
		}
	}
}

func (a *fileAudit) fault() *MetadataFault {
	file := a.file.entry.file
	err := a.checkPlacement()
	if err != nil {
		return &MetadataFault{File: file.FilePath(), Cause: err}
	}
	err = a.observed.Check(stats.Of(file))
	if err != nil {
		return &MetadataFault{File: file.FilePath(), Cause: err, observed: a.observed}
	}
	return nil
}

func (a *fileAudit) checkPlacement() error {
	if a.observed.Rows != a.file.entry.file.Count() {
		return fmt.Errorf("the count of rows is %d, and not %d", a.file.entry.file.Count(), a.observed.Rows)
	}
	for _, field := range a.fields {
		for _, value := range a.observed.Extremes(field.SourceID()) {
			field.check(value)
		}
		if field.isWrong {
			return fmt.Errorf("the value of the partition field %s is not that of all rows", field.Name)
		}
		// Readers apply a delete file only within its own partition.
		for _, deletes := range a.file.deletes {
			if !stats.Equal(field.valueType, deletes.file.Partition()[field.FieldID], field.value) {
				return fmt.Errorf("a delete file has another value of the partition field %s", field.Name)
			}
		}
	}
	return nil
}

// RepairMetadata mends faults in one snapshot, which changes no row. It is safe beside a sync. The lake has to be an Action's.
func (t *Table) RepairMetadata(ctx context.Context, faults []MetadataFault) error {
	byPath := map[string]MetadataFault{}
	for _, fault := range faults {
		byPath[fault.File] = fault
	}
	return t.lake.changeTable(ctx, t.name, func(latest *Table) error {
		err := latest.openMain()
		if err != nil {
			return err
		}
		main := latest.main
		for _, f := range slices.Clone(main.files.data) {
			fault, isFaulty := byPath[f.entry.file.FilePath()]
			if !isFaulty {
				continue
			}
			err = main.repairFile(ctx, f, fault.observed)
			if err != nil {
				return err
			}
		}
		main.files.rewriteManifests()
		_, err = latest.commitFiles(ctx, nil, false)
		return err
	})
}

// repairFile takes the metrics from the file's footer if those are right, and otherwise writes its rows anew.
func (b *Branch) repairFile(ctx context.Context, f *dataFile, observed *stats.Observed) error {
	if observed != nil && isOurFile(f.entry.file) {
		footer, err := b.table.storage().readFooter(f.entry.file)
		if err != nil {
			return err
		}
		metrics, err := stats.FromFooter(footer, b.format.schema(), b.table.properties())
		if err != nil {
			return err
		}
		if observed.Check(metrics) == nil {
			return b.setMetrics(f, metrics)
		}
	}
	return b.repartition(ctx, f)
}

// repartition replaces a file by new ones, each with its live rows of one partition.
func (b *Branch) repartition(ctx context.Context, f *dataFile) error {
	w := b.table.storage().newRowWriter(b.format, mergedFile)
	err := Part{branch: b, file: f}.Read(ctx, func(columns []arrow.Array) error { return w.write(b.format.batch(columns)) })
	if err == nil {
		err = w.finish()
	}
	if err != nil {
		w.abort()
		return err
	}
	b.files.remove(func(other *dataFile) bool { return other == f })
	for _, file := range w.done {
		b.addFile(file)
	}
	return nil
}
