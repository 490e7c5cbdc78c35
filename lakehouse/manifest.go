package lakehouse

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"

	"github.com/apache/iceberg-go"

	"lakesync/lakehouse/stats"
)

// entry is a data or delete file of a branch.
type entry struct {
	file iceberg.DataFile
	// committed and manifest are nil until a commit has added the file.
	committed iceberg.ManifestEntry
	manifest  *manifest
	removed   bool
	// firstRow is the id of a data file's first row, once a version 3 commit has given it one.
	firstRow *int64
}

// manifest is a manifest of a branch's head, with its live entries.
type manifest struct {
	file    iceberg.ManifestFile
	entries []*entry
	// stale means that an entry has changed or gone.
	stale bool
}

// Small manifests are merged once there are this many, which keeps both the
// cost of a commit and the planning of a query flat.
const (
	mergeAtCount = 8
	smallEntries = 256
)

// writeManifests records the added and removed files in new manifests, and
// returns both.
func (b *Branch) writeManifests(snapshotID, sequence int64) (added, removed []*entry, err error) {
	isSmall := func(m *manifest) bool { return len(m.entries) < smallEntries }
	merge := len(slices.DeleteFunc(slices.Clone(b.files.manifests), func(m *manifest) bool { return !isSmall(m) })) >= mergeAtCount

	added = slices.DeleteFunc(b.files.added, func(e *entry) bool { return e.removed })
	pending := slices.Clone(added)
	b.files.added, b.files.manifests = nil, slices.DeleteFunc(b.files.manifests, func(m *manifest) bool {
		rewrite := m.stale || len(m.entries) == 0 || merge && isSmall(m)
		if rewrite {
			pending = append(pending, m.entries...)
		}
		return rewrite
	})

	type group struct {
		deletes bool
		spec    int32
	}
	var order []group
	groups := map[group][]*entry{}
	for _, e := range pending {
		g := group{e.file.ContentType() != iceberg.EntryContentData, e.file.SpecID()}
		if groups[g] == nil {
			order = append(order, g)
		}
		groups[g] = append(groups[g], e)
		if e.removed {
			removed = append(removed, e)
		}
	}
	for _, g := range order {
		entries := groups[g]
		// A manifest of nothing but removals is a courtesy. DuckDB fails on one whose spec has lost
		// a column, and under copy-on-write no reader is to meet a manifest of delete files.
		spec, _ := b.specOf(entries[0].file)
		unwanted := !hasSources(b.format.schema(), spec) || g.deletes && b.table.copiesOnWrite()
		if unwanted && !slices.ContainsFunc(entries, func(e *entry) bool { return !e.removed }) {
			continue
		}
		m, err := b.writeManifest(entries, snapshotID, sequence)
		if err != nil {
			return nil, nil, fmt.Errorf("write a manifest: %w", err)
		}
		b.files.manifests = append(b.files.manifests, m)
	}
	return added, removed, nil
}

// writeManifest takes entries of one kind of content and one partition spec.
func (b *Branch) writeManifest(entries []*entry, snapshotID, sequence int64) (*manifest, error) {
	kind := iceberg.ManifestContentData
	if entries[0].file.ContentType() != iceberg.EntryContentData {
		kind = iceberg.ManifestContentDeletes
	}
	spec, schema := b.specOf(entries[0].file)
	var out bytes.Buffer
	w, err := iceberg.NewManifestWriter(b.table.formatVersion(), &out, withAvroNames(spec), schema, snapshotID, iceberg.WithManifestWriterContent(kind))
	if err != nil {
		return nil, err
	}
	m := &manifest{}
	for _, e := range entries {
		// A file keeps its row ids by spelling them out in its later manifests.
		if (e.firstRow == nil) != (e.file.FirstRowID() == nil) {
			if e.file, err = b.describeAgain(e.file, e.file, e.firstRow, nil); err != nil {
				return nil, err
			}
		}
		write, file := w.Existing, e.file
		if e.committed == nil {
			write, e.committed = w.Add, iceberg.NewManifestEntry(iceberg.EntryStatusADDED, &snapshotID, &sequence, &sequence, e.file)
		} else if e.removed {
			write = w.Delete
		}
		// The bounds of a removed file are values of its rows, and would outlast the snapshots that have those.
		if e.removed && kind == iceberg.ManifestContentData {
			if file, err = b.describeAgain(file, file, e.firstRow, &stats.Metrics{}); err != nil {
				return nil, err
			}
		}
		was := e.committed
		if err := write(iceberg.NewManifestEntry(was.Status(), new(was.SnapshotID()), new(was.SequenceNum()), was.FileSequenceNum(), file)); err != nil {
			return nil, err
		}
		e.manifest = m
		if !e.removed {
			m.entries = append(m.entries, e)
		}
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	content, err := withCompleteSchema(out.Bytes())
	if err != nil {
		return nil, err
	}
	path, err := b.table.tracker.writeMetadata(b.table.metadata, "manifest", content)
	if err != nil {
		return nil, err
	}
	listed, err := w.ToManifestFile(path, int64(len(content)), iceberg.WithManifestFileContent(kind))
	if err != nil {
		return nil, err
	}
	summaries, err := stats.Summarize(b.partitionsOf(entries))
	m.file = withSummaries(listed, summaries)
	return m, err
}

// partitionsOf returns the type and the values of the partitions of entries that share a spec.
func (b *Branch) partitionsOf(entries []*entry) (fields []iceberg.NestedField, partitions []map[int]any) {
	spec, schema := b.specOf(entries[0].file)
	if spec.NumFields() == 0 {
		return nil, nil
	}
	for _, e := range entries {
		partitions = append(partitions, e.file.Partition())
	}
	return spec.PartitionType(schema).FieldList, partitions
}

// withSummaries returns a new manifest's entry in the list, with other partition summaries.
func withSummaries(m iceberg.ManifestFile, summaries []iceberg.FieldSummary) iceberg.ManifestFile {
	return iceberg.NewManifestFile(m.Version(), m.FilePath(), m.Length(), m.PartitionSpecID(), m.SnapshotID()).
		Content(m.ManifestContent()).SequenceNum(m.SequenceNum(), m.MinSequenceNum()).Partitions(summaries).
		AddedFiles(m.AddedDataFiles()).ExistingFiles(m.ExistingDataFiles()).DeletedFiles(m.DeletedDataFiles()).
		AddedRows(m.AddedRows()).ExistingRows(m.ExistingRows()).DeletedRows(m.DeletedRows()).Build()
}

var notInAvroName = regexp.MustCompile(`^\d|\W`)

// withAvroNames escapes the names of partition fields as Java does, which
// iceberg-go leaves undone. Readers find the fields by their ids.
func withAvroNames(spec iceberg.PartitionSpec) iceberg.PartitionSpec {
	fields := partitionFields(spec)
	for i, field := range fields {
		fields[i].Name = notInAvroName.ReplaceAllStringFunc(field.Name, func(c string) string { return fmt.Sprintf("_x%X", []rune(c)[0]) })
	}
	return iceberg.NewPartitionSpecID(spec.ID(), fields...)
}

// numberRows gives the files of a manifest that is new to version 3 the row ids
// that they inherit from it, and returns how many ids the manifest takes.
func (m *manifest) numberRows(next int64) (taken int64) {
	if m.file.ManifestContent() != iceberg.ManifestContentData || m.file.FirstRowID() != nil {
		return 0
	}
	for _, e := range m.entries {
		if e.firstRow == nil {
			e.firstRow = new(next)
			next += e.file.Count()
		}
	}
	return m.file.ExistingRows() + m.file.AddedRows()
}

// specOf returns a file's partition spec, and a schema that has its source columns.
func (b *Branch) specOf(file iceberg.DataFile) (iceberg.PartitionSpec, *iceberg.Schema) {
	own := b.format.registered
	if own == nil {
		own = b.format.schema()
	}
	if int(file.SpecID()) == b.format.spec.ID() {
		return b.format.spec, own
	}
	metadata := b.table.metadata
	spec := metadata.PartitionSpecByID(int(file.SpecID()))
	if hasSources(own, *spec) {
		return *spec, own
	}
	for _, candidate := range slices.Backward(metadata.Schemas()) {
		if hasSources(candidate, *spec) {
			return *spec, candidate
		}
	}
	return *spec, b.format.schema()
}

func hasSources(s *iceberg.Schema, spec iceberg.PartitionSpec) bool {
	return !slices.ContainsFunc(partitionFields(spec), func(f iceberg.PartitionField) bool {
		_, found := s.FindFieldByID(f.SourceID())
		return !found
	})
}

// describeAgain returns file's description with the partition of home, with
// firstRow, and with other metrics, unless those are nil.
func (b *Branch) describeAgain(file, home iceberg.DataFile, firstRow *int64, metrics *stats.Metrics) (iceberg.DataFile, error) {
	spec, _ := b.specOf(home)
	builder, err := iceberg.NewDataFileBuilder(spec, file.ContentType(), file.FilePath(), file.FileFormat(),
		home.Partition(), nil, nil, file.Count(), file.FileSizeBytes())
	if err != nil {
		return nil, err
	}
	if metrics == nil {
		metrics = stats.Of(file)
	}
	metrics.AddTo(builder)
	if path := file.ReferencedDataFile(); path != nil {
		builder.ReferencedDataFile(*path)
	}
	if firstRow != nil {
		builder.FirstRowID(*firstRow)
	}
	return builder.Build(), nil
}
