package catalog

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"
)

// Directory is a catalog in Iceberg's Hadoop layout on a local disk. Version N
// of a table is <database>/<table>/metadata/vN.metadata.json, and is published
// by a hard link, which fails if the version exists. That needs no claim file,
// so a killed writer leaves nothing that blocks the next.
type Directory struct {
	root     string
	readOnly bool
	files    disk
	latest   sync.Map // table name to version, which spares a commit the parsing
}

type version struct {
	number   int
	path     string
	file     fs.FileInfo
	metadata table.Metadata
}

var _ Catalog = (*Directory)(nil)

// NewDirectory returns the catalog of one database. It creates nothing yet.
func NewDirectory(ctx context.Context, warehouse, database string, readOnly bool) (*Directory, error) {
	root, err := filepath.Abs(filepath.Join(warehouse, directoryName(database)))
	return &Directory{root: root, readOnly: readOnly, files: newDisk(ctx, root)}, err
}

// Files implements Catalog.
func (d *Directory) Files() Files { return d.files }

// List implements Catalog.
func (d *Directory) List(context.Context) ([]string, error) {
	names, err := d.files.subdirectories(d.root)
	return slices.DeleteFunc(names, func(name string) bool { return isMissing(d.metadataPath(name, hintFile)) }), err
}

// LockDir implements Catalog.
func (d *Directory) LockDir(name string, create bool) (dir string, err error) {
	if dir = d.metadataPath(name, ""); create {
		err = d.files.makeDir(dir)
	}
	return dir, err
}

func (d *Directory) location(name string) string { return filepath.Join(d.root, directoryName(name)) }

func (d *Directory) metadataPath(name, file string) string {
	return filepath.Join(d.location(name), "metadata", file)
}

func (d *Directory) versionPath(name string, number int) string {
	return d.metadataPath(name, "v"+strconv.Itoa(number)+".metadata.json")
}

// Load implements Catalog.
func (d *Directory) Load(_ context.Context, name string) (table.Metadata, error) {
	v, err := d.current(name)
	// A writer killed just after its commit leaves the hint behind, and may not have synced.
	if err == nil && !d.readOnly && d.readHint(name) != v.number {
		err = d.settle(name, v)
	}
	return v.metadata, err
}

var versionName = regexp.MustCompile(`^v(\d+)(?:\.gz)?\.metadata\.json$`)

func (d *Directory) load(name string) (version, error) {
	var v version
	files, err := d.files.list(d.metadataPath(name, ""))
	if err != nil {
		return v, err
	}
	for _, file := range files {
		if match := versionName.FindStringSubmatch(file.Name()); match != nil {
			if number, _ := strconv.Atoi(match[1]); number > v.number {
				v = version{number: number, path: d.metadataPath(name, file.Name())}
			}
		}
	}
	if v.number == 0 {
		return v, d.checkVacant(name, files)
	}
	if v.file, err = os.Stat(v.path); err != nil {
		return v, err
	}
	if v.metadata, err = d.readMetadata(v.path); err != nil {
		return v, fmt.Errorf("read %s: %w", v.path, err)
	}
	// Iceberg's paths are absolute, so a copied table would write into the original.
	here, _ := os.Stat(d.location(name))
	if there, _ := os.Stat(LocalPath(v.metadata.Location())); !os.SameFile(here, there) {
		return v, fmt.Errorf("%s was moved or copied from %s, where its metadata still points; move it back, or sync into an empty warehouse",
			d.location(name), v.metadata.Location())
	}
	d.latest.Store(name, v)
	return v, nil
}

// checkVacant tells the remains of an interrupted Create from another's files.
func (d *Directory) checkVacant(name string, metadata []fs.DirEntry) error {
	top, err := d.files.list(d.location(name))
	if err != nil {
		return err
	}
	if slices.ContainsFunc(top, func(f fs.DirEntry) bool { return f.Name() != "metadata" }) ||
		slices.ContainsFunc(metadata, func(f fs.DirEntry) bool { return strings.HasSuffix(f.Name(), ".json") }) {
		return fmt.Errorf("%s holds files, and is %w of this catalog", d.location(name), ErrNotIceberg)
	}
	return ErrNoTable
}

func (d *Directory) readMetadata(path string) (table.Metadata, error) {
	content, err := d.files.readFile(path)
	if err != nil {
		return nil, err
	}
	var r io.Reader = bytes.NewReader(content)
	if strings.HasSuffix(path, ".gz.metadata.json") {
		if r, err = gzip.NewReader(r); err != nil {
			return nil, err
		}
	}
	return table.ParseMetadata(r)
}

// Create implements Catalog.
func (d *Directory) Create(_ context.Context, name string, schema *iceberg.Schema, spec *iceberg.PartitionSpec, properties iceberg.Properties) (table.Metadata, error) {
	metadata, err := table.NewMetadata(schema, spec, table.UnsortedSortOrder, d.location(name), properties)
	if err != nil {
		return nil, err
	}
	if _, err := d.load(name); err == nil {
		return nil, ErrConflict
	} else if !errors.Is(err, ErrNoTable) {
		return nil, err
	}
	return metadata, d.publish(name, version{}, metadata)
}

// Commit implements Catalog.
func (d *Directory) Commit(_ context.Context, name string, base table.Metadata, updates []table.Update) (table.Metadata, error) {
	current, err := d.current(name)
	switch {
	case errors.Is(err, ErrNoTable):
		return nil, fmt.Errorf("%w: it was dropped", ErrConflict)
	case err != nil:
		return nil, err
	case current.metadata != base && !current.metadata.Equals(base):
		return nil, ErrConflict
	}
	next, err := table.UpdateTableMetadata(base, updates, current.path)
	if err != nil {
		return nil, err
	}
	if err := d.publish(name, current, next); err != nil {
		return nil, err
	}
	if next.Properties().GetBool(table.MetadataDeleteAfterCommitEnabledKey, false) {
		kept := slices.Collect(next.PreviousFiles())
		for old := range base.PreviousFiles() {
			if !slices.Contains(kept, old) {
				_ = d.files.Remove(old.MetadataFile) // left over, it only takes up room
			}
		}
	}
	return next, nil
}

// current returns the remembered version if it is still the newest. Versions
// are removed oldest first, so while it exists, any successor does too.
func (d *Directory) current(name string) (version, error) {
	if known, ok := d.latest.Load(name); ok {
		v := known.(version)
		next := d.versionPath(name, v.number+1)
		if isMissing(next) && isMissing(strings.TrimSuffix(next, "metadata.json")+"gz.metadata.json") && d.isRecent(name, v) {
			return v, nil
		}
	}
	return d.load(name)
}

func isMissing(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// isRecent reports whether a version is still there, and at most one behind the hint.
func (d *Directory) isRecent(name string, v version) bool {
	now, _ := os.Stat(v.path)
	return os.SameFile(now, v.file) && now.ModTime().Equal(v.file.ModTime()) && d.readHint(name) <= v.number+1
}

func (d *Directory) publish(name string, base version, metadata table.Metadata) error {
	content, err := metadata.(json.Marshaler).MarshalJSON() // json.Marshal would scan it all once more
	if err != nil {
		return err
	}
	v := version{number: base.number + 1, path: d.versionPath(name, base.number+1), metadata: metadata}
	if err := d.place(v.path, content, OpLink, os.Link); errors.Is(err, fs.ErrExist) {
		return ErrConflict
	} else if err != nil {
		return err
	}
	// A writer that was suspended for long may find its number free again,
	// because the version that took it is old by now, and has been removed.
	if base.number > 0 && !d.isRecent(name, base) {
		return ErrOvertaken
	}
	if v.file, err = os.Stat(v.path); err != nil {
		return err
	}
	d.latest.Store(name, v)
	return d.settle(name, v)
}

// hintFile is how readers without a catalog find the newest version.
const hintFile = "version-hint.text"

// readHint returns zero if there is no hint to be had.
func (d *Directory) readHint(name string) int {
	hint, _ := d.files.readFile(d.metadataPath(name, hintFile))
	number, _ := strconv.Atoi(strings.TrimSpace(string(hint)))
	return number
}

// settle makes a version durable, and then points the hint to it.
func (d *Directory) settle(name string, v version) error {
	if err := d.files.syncDir(filepath.Dir(v.path)); err != nil {
		return err
	}
	if err := d.place(d.metadataPath(name, hintFile), []byte(strconv.Itoa(v.number)), OpRename, os.Rename); err != nil {
		return err
	}
	return d.files.syncDir(filepath.Dir(v.path))
}

// IsTemporary reports whether a file's name is one that a commit uses in passing.
func IsTemporary(name string) bool {
	return strings.HasPrefix(name, ".") && strings.HasSuffix(name, ".tmp")
}

// place gives path its content in one step, by a link or a rename.
func (d *Directory) place(path string, content []byte, op Op, move func(from, to string) error) error {
	temporary := filepath.Join(filepath.Dir(path), "."+uuid.NewString()+".tmp")
	defer os.Remove(temporary)
	file, err := d.files.create(temporary)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.closeSynced()); err != nil {
		return err
	}
	return d.files.do(op, path, func() error { return move(temporary, path) })
}
