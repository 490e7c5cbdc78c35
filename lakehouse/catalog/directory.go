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
	icebergio "github.com/apache/iceberg-go/io"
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
	files    durableFS
	latest   sync.Map // table name to version, which spares a commit the parsing
}

type version struct {
	number   int
	path     string
	metadata table.Metadata
}

var _ Catalog = (*Directory)(nil)

// NewDirectory returns the catalog of one database. It creates nothing yet.
func NewDirectory(warehouse, database string, readOnly bool) (*Directory, error) {
	root, err := filepath.Abs(filepath.Join(warehouse, directoryName(database)))
	return &Directory{root: root, readOnly: readOnly}, err
}

// directoryName keeps a name to one level of a path, and free of what readers
// take for the syntax of a URL. As in MySQL's own files, "/" becomes "@002f".
func directoryName(name string) string {
	var escaped strings.Builder
	for i, r := range name {
		if r < ' ' || strings.ContainsRune(`@/\:?#%`, r) || r == '.' && i == 0 {
			fmt.Fprintf(&escaped, "@%04x", r)
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.String()
}

// Files implements Catalog.
func (d *Directory) Files() icebergio.WriteFileIO { return d.files }

// LockPath implements Catalog.
func (d *Directory) LockPath(name string) string { return d.metadataPath(name, "lakesync.lock") }

func (d *Directory) location(name string) string { return filepath.Join(d.root, directoryName(name)) }

func (d *Directory) metadataPath(name, file string) string {
	return filepath.Join(d.location(name), "metadata", file)
}

func (d *Directory) versionPath(name string, number int) string {
	return d.metadataPath(name, "v"+strconv.Itoa(number)+".metadata.json")
}

// Load implements Catalog.
func (d *Directory) Load(_ context.Context, name string) (table.Metadata, error) {
	v, err := d.load(name)
	if err != nil {
		return nil, err
	}
	// A writer killed just after its commit leaves the hint behind.
	if hint, _ := os.ReadFile(d.metadataPath(name, hintFile)); string(hint) != strconv.Itoa(v.number) && !d.readOnly {
		err = d.writeHint(name, v.number)
	}
	return v.metadata, err
}

var versionName = regexp.MustCompile(`^v(\d+)(?:\.gz)?\.metadata\.json$`)

func (d *Directory) load(name string) (version, error) {
	var v version
	files, err := os.ReadDir(d.metadataPath(name, ""))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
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
	if v.metadata, err = readMetadata(v.path); err != nil {
		return v, fmt.Errorf("read %s: %w", v.path, err)
	}
	// Iceberg's paths are absolute, so a copied table would write into the original.
	here, _ := os.Stat(d.location(name))
	if there, _ := os.Stat(strings.TrimPrefix(v.metadata.Location(), "file:")); !os.SameFile(here, there) {
		return v, fmt.Errorf("%s was moved or copied from %s, where its metadata still points; move it back, or sync into an empty warehouse",
			d.location(name), v.metadata.Location())
	}
	d.latest.Store(name, v)
	return v, nil
}

// checkVacant tells the remains of an interrupted Create from another's files.
func (d *Directory) checkVacant(name string, metadata []fs.DirEntry) error {
	top, _ := os.ReadDir(d.location(name))
	if slices.ContainsFunc(top, func(f fs.DirEntry) bool { return f.Name() != "metadata" }) ||
		slices.ContainsFunc(metadata, func(f fs.DirEntry) bool { return strings.HasSuffix(f.Name(), ".json") }) {
		return fmt.Errorf("%s holds files, and is %w of this catalog", d.location(name), ErrNotIceberg)
	}
	return ErrNoTable
}

func readMetadata(path string) (table.Metadata, error) {
	content, err := os.ReadFile(path)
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
	}
	return metadata, d.publish(name, 1, metadata)
}

// Commit implements Catalog.
func (d *Directory) Commit(_ context.Context, name string, requirements []table.Requirement, updates []table.Update) (table.Metadata, error) {
	base, err := d.current(name)
	if err != nil {
		return nil, err
	}
	for _, requirement := range requirements {
		if err := requirement.Validate(base.metadata); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrConflict, err)
		}
	}
	next, err := table.UpdateTableMetadata(base.metadata, updates, base.path)
	if err != nil {
		return nil, err
	}
	if err := d.publish(name, base.number+1, next); err != nil {
		return nil, err
	}
	if next.Properties().GetBool(table.MetadataDeleteAfterCommitEnabledKey, false) {
		kept := slices.Collect(next.PreviousFiles())
		for old := range base.metadata.PreviousFiles() {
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
	exists := func(path string) bool {
		_, err := os.Stat(path)
		return err == nil
	}
	if known, ok := d.latest.Load(name); ok {
		v := known.(version)
		next := d.versionPath(name, v.number+1)
		if !exists(next) && !exists(strings.TrimSuffix(next, "metadata.json")+"gz.metadata.json") && exists(v.path) {
			return v, nil
		}
	}
	v, err := d.load(name)
	if errors.Is(err, ErrNoTable) {
		err = fmt.Errorf("%w: it was dropped", ErrConflict)
	}
	return v, err
}

func (d *Directory) publish(name string, number int, metadata table.Metadata) error {
	content, err := json.Marshal(metadata)
	if err != nil {
		return err
	}
	path := d.versionPath(name, number)
	if err := d.place(path, content, os.Link); errors.Is(err, fs.ErrExist) {
		return ErrConflict
	} else if err != nil {
		return err
	}
	if err := syncDir(filepath.Dir(path)); err != nil {
		return err
	}
	d.latest.Store(name, version{number, path, metadata})
	return d.writeHint(name, number)
}

// hintFile is how readers without a catalog find the newest version.
const hintFile = "version-hint.text"

func (d *Directory) writeHint(name string, number int) error {
	return d.place(d.metadataPath(name, hintFile), []byte(strconv.Itoa(number)), os.Rename)
}

// place gives path its content in one step, by a link or a rename.
func (d *Directory) place(path string, content []byte, move func(from, to string) error) error {
	temporary := filepath.Join(filepath.Dir(path), "."+uuid.NewString()+".tmp")
	defer os.Remove(temporary)
	if err := d.files.WriteFile(temporary, content); err != nil {
		return err
	}
	return move(temporary, path)
}
