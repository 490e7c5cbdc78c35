package lakehouse

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"sync"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/apache/iceberg-go"

	"lakesync/lakehouse/store"
	"lakesync/schema"
)

// KnownField is a column that a table has or has had.
type KnownField struct {
	schema.Field
	// Names has all that it has borne, the latest first.
	Names []string
}

// KnownFields returns the present columns, and then the dropped ones, each in its latest type.
func (t *Table) KnownFields() (known []KnownField) {
	schemas, _ := t.schemasByAge() // fieldsIn fails in the same way, before any file is judged
	for _, columns := range schemas {
		for _, column := range columns.Fields() {
			field, isSupported := layoutField(column)
			switch i := slices.IndexFunc(known, func(k KnownField) bool { return k.ID == field.ID }); {
			case i >= 0:
				known[i].Names = slices.Compact(append(known[i].Names, field.Name))
			case isSupported:
				known = append(known, KnownField{field, []string{field.Name}})
			}
		}
	}
	return known
}

// schemasByAge has the current one first.
func (t *Table) schemasByAge() ([]*iceberg.Schema, error) {
	current := t.metadata.CurrentSchema()
	all, err := t.allSchemas()
	return append([]*iceberg.Schema{current}, slices.DeleteFunc(all, func(s *iceberg.Schema) bool { return s.ID == current.ID })...), err
}

// fieldsIn returns the columns of a data file, under its own names and in its own types. It leaves out those that no schema has.
func (t *Table) fieldsIn(footer *metadata.FileMetaData) (fields []schema.Field, err error) {
	schemas, err := t.schemasByAge()
	if err != nil {
		return nil, err
	}
	for leaf := range footer.Schema.NumColumns() {
		root := footer.Schema.ColumnRoot(leaf)
		if leaf > 0 && root == footer.Schema.ColumnRoot(leaf-1) { // a variant has several leaves
			continue
		}
		for _, columns := range schemas {
			column, isKnown := columns.FindFieldByID(int(root.FieldID()))
			stored, _ := columns.FindTypeByID(int(footer.Schema.Column(leaf).SchemaNode().FieldID()))
			if !isKnown || isNarrower(footer.Schema.Column(leaf), stored) {
				continue
			}
			field, isSupported := layoutField(column)
			if !isSupported {
				return nil, fmt.Errorf("another engine has given the table the column %s, whose type lakesync cannot write", column.Name)
			}
			field.Name, field.Required = root.Name(), root.RepetitionType() == parquet.Repetitions.Required
			fields = append(fields, field)
			break
		}
	}
	return fields, nil
}

// Verdict is what a RowFilter says of a row.
type Verdict uint8

const (
	// Spared is a row that does not match.
	Spared Verdict = iota
	// Matched is one that does.
	Matched
	// MatchedCurrent is one that does, and that stands for a row of the source unless it has been deleted.
	MatchedCurrent
)

// RowFilter picks rows in data files of any age. It is given the columns of one file, in that file's types, and may be called in several goroutines.
// It returns the columns to read, and what judges their rows. With no columns, the file has no such rows.
type RowFilter func(fields []KnownField) (read []schema.Field, judge func([]arrow.Array) ([]Verdict, error))

// Matches counts what a RowFilter has picked in a table.
type Matches struct {
	// Rows counts each copy in each of the Files, deleted or not. Current counts the MatchedCurrent ones that readers see.
	Rows, Files, Current int64
}

// searcher applies a filter to the files of one table. Files never change, so it reads each once, however often the table does.
type searcher struct {
	filter RowFilter

	mu      sync.Mutex
	results map[string]fileMatches // by store.Path
}

type fileMatches struct{ rows, current *roaring.Bitmap }

func newSearcher(filter RowFilter) *searcher {
	return &searcher{filter: filter, results: map[string]fileMatches{}}
}

func (s *searcher) result(file string) (m fileMatches, isKnown bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m, isKnown = s.results[store.Path(file)]
	return m, isKnown
}

func (s *searcher) search(ctx context.Context, t *Table, file iceberg.DataFile) (fileMatches, error) {
	m, isKnown := s.result(file.FilePath())
	if isKnown {
		return m, nil
	}
	m = fileMatches{roaring.New(), roaring.New()}
	err := t.storage().withParquet(file, nil, 1, func(f *openFile) error {
		fields, err := t.fieldsIn(f.MetaData())
		if err != nil {
			return err
		}
		known := slices.DeleteFunc(t.KnownFields(), func(k KnownField) bool { return placeOf(fields, k.ID) < 0 })
		for i, k := range known {
			known[i].Type = fields[placeOf(fields, k.ID)].Type
		}
		read, judge := s.filter(known)
		if len(read) == 0 {
			return nil
		}
		var next uint32
		return readFields(ctx, f.Reader, nil, read, func(columns []arrow.Array) error {
			verdicts, err := judge(columns)
			for _, verdict := range verdicts {
				m.note(next, verdict)
				next++
			}
			return errors.Join(err, context.Cause(ctx))
		})
	})
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.results[store.Path(file.FilePath())] = m
	}
	return m, err
}

func (m fileMatches) note(row uint32, verdict Verdict) {
	if verdict != Spared {
		m.rows.Add(row)
	}
	if verdict == MatchedCurrent {
		m.current.Add(row)
	}
}

// matchedFile is a data file of a branch that has some of the rows.
type matchedFile struct {
	*dataFile
	fileMatches
}

// searchBranch has the dead rows loaded of the files that it returns.
func (s *searcher) searchBranch(ctx context.Context, b *Branch) ([]matchedFile, error) {
	parts, err := b.parts()
	if err != nil {
		return nil, err
	}
	matched := make([]matchedFile, len(parts))
	err = b.table.lake.workers.Each(len(parts), func(i int) error {
		m, err := s.search(ctx, b.table, parts[i].file.entry.file)
		if err != nil || m.rows.IsEmpty() {
			return err
		}
		matched[i] = matchedFile{parts[i].file, m}
		return b.loadDead(ctx, parts[i].file)
	})
	return slices.DeleteFunc(matched, func(f matchedFile) bool { return f.dataFile == nil }), err
}

func currentRows(files []matchedFile) (rows int64) {
	for _, f := range files {
		rows += int64(roaring.AndNot(f.current, f.dead).GetCardinality())
	}
	return rows
}

// searchListed is search for a file that may be in no snapshot, and so may be gone, unfinished, or no data file at all.
func (s *searcher) searchListed(ctx context.Context, t *Table, file store.Entry) (rows int64, err error) {
	m, isKnown := s.result(file.Path)
	if !isKnown && path.Ext(file.Path) == ".parquet" {
		var described iceberg.DataFile
		described, err = describeUnlisted(t.files(), file)
		if err == nil && described != nil {
			m, err = s.search(ctx, t, described)
		}
	}
	if errors.Is(err, fs.ErrNotExist) || err == nil && m.rows == nil {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	return int64(m.rows.GetCardinality()), nil
}

// describeUnlisted returns just enough to read a Parquet file, or nil if it is unfinished.
func describeUnlisted(files store.Store, file store.Entry) (iceberg.DataFile, error) {
	const magic = "PAR1"
	if file.Size <= 2*int64(len(magic)) {
		return nil, nil
	}
	in, err := files.OpenSized(file.Path, file.Size)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	end := make([]byte, len(magic))
	if n, err := in.ReadAt(end, file.Size-int64(len(end))); n < len(end) {
		return nil, err
	}
	builder, err := iceberg.NewDataFileBuilder(*iceberg.UnpartitionedSpec, iceberg.EntryContentData, file.Path, iceberg.ParquetFile, nil, nil, nil, 1, file.Size)
	if err != nil || string(end) != magic {
		return nil, err
	}
	return builder.Build(), nil
}

// searchTable takes the files of all references, and all others in the table's directory.
func (s *searcher) searchTable(ctx context.Context, t *Table) (found Matches, err error) {
	rowsIn := map[string]int64{}
	heads, names := t.userRefs()
	for i := -1; i < len(heads); i++ {
		b := t.main
		if i >= 0 {
			if b, err = t.branchAt(names[heads[i].SnapshotID][0], heads[i]); err != nil {
				return found, err
			}
		}
		matched, err := s.searchBranch(ctx, b)
		if err != nil {
			return found, err
		}
		if b == t.main {
			found.Current = currentRows(matched)
		}
		for _, f := range matched {
			rowsIn[store.Path(f.entry.file.FilePath())] = int64(f.rows.GetCardinality())
		}
	}
	listed, _, err := t.listOwnFiles()
	for i := 0; i < len(listed) && err == nil; i++ {
		rowsIn[store.Path(listed[i].Path)], err = s.searchListed(ctx, t, listed[i])
	}
	for _, rows := range rowsIn {
		found.Rows, found.Files = found.Rows+rows, found.Files+min(rows, 1)
	}
	return found, err
}

// listOwnFiles is listFiles, but has none where the catalog owns them. Such a store may allow no listing.
func (t *Table) listOwnFiles() (files []store.Entry, shared bool, err error) {
	if t.lake.limits.OwnsFiles {
		return nil, false, nil
	}
	return t.listFiles()
}

// Search applies a filter to every data file of a table: those of all its snapshots, and those that await removal.
func (l *Lake) Search(ctx context.Context, name string, filter RowFilter) (Matches, error) {
	return newSearcher(filter).searchLatest(ctx, l, name)
}

func (s *searcher) searchLatest(ctx context.Context, l *Lake, name string) (found Matches, err error) {
	err = whileFilesVanish(func() error {
		t, err := l.OpenExisting(ctx, name)
		if err == nil {
			err = t.checkErasable()
		}
		if err == nil {
			found, err = s.searchTable(ctx, t)
		}
		return err
	})
	return found, err
}

// whileFilesVanish repeats some work on a table, from which a sync's expiry may take away what has to be read.
func whileFilesVanish(work func() error) (err error) {
	const tries = 10
	for range tries {
		if err = work(); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return err
}
