package catalog

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse/metacache"
	"lakesync/lakehouse/pool"
	"lakesync/lakehouse/store"
)

// Directory is a catalog in Iceberg's Hadoop layout. Version N of a table is
// <database>/<table>/metadata/vN.metadata.json, and whoever publishes it first has committed.
type Directory struct {
	stores          *store.Stores
	files           store.Store
	warehouse, root string
	readOnly        bool
	cache           *metacache.Cache
	// ioWorkers lets requests to a server overlap.
	ioWorkers pool.Pool
	latest    sync.Map // table name to version, which spares a commit the parsing
	// swapper is nil unless the warehouse is in S3. crowded has the names of the tables that are not listable there.
	swapper *store.Swapper
	crowded sync.Map
}

type version struct {
	number   int
	file     store.Entry
	metadata table.Metadata
	seen     sighting // only in S3
}

func openDirectory(ctx context.Context, cfg Config, database string, readOnly bool) (_ *Directory, err error) {
	d := &Directory{warehouse: cfg.Warehouse, readOnly: readOnly, cache: cfg.Metadata}
	d.stores = store.New(ctx, cfg.Storage, strings.TrimSuffix(d.warehouse, "/")+"/"+directoryName(database))
	d.files, d.swapper = d.stores.At(d.warehouse), d.stores.Swapper(d.warehouse)
	if !cfg.IsLocal() {
		d.ioWorkers = pool.New(store.MaxRequests())
		d.warehouse, err = d.stores.Qualify(d.warehouse)
	}
	d.root = strings.TrimSuffix(d.warehouse, "/") + "/" + directoryName(database)
	if err == nil && !cfg.IsLocal() {
		_, err = d.files.ReadDir(strings.TrimSuffix(d.root, "/")) // to fail at once for a wrong bucket or key
	}
	if err != nil {
		d.Close()
	}
	return d, err
}

// Close implements Catalog.
func (d *Directory) Close() { d.stores.Close() }

// Files implements Catalog.
func (d *Directory) Files(string, table.Metadata) store.Store { return d.files }

// Databases implements Catalog.
func (d *Directory) Databases(context.Context) ([]string, error) {
	return subdirectories(d.files, d.warehouse)
}

// List implements Catalog.
func (d *Directory) List(context.Context) ([]string, error) {
	names, err := subdirectories(d.files, d.root)
	_ = d.ioWorkers.Each(len(names), func(i int) error {
		if d.isMissing(d.metadataPath(names[i], hintFile)) {
			names[i] = ""
		}
		return nil
	})
	return slices.DeleteFunc(names, func(name string) bool { return name == "" }), err
}

// LockDir returns the directory of a table on a local disk that all processes
// share for locks. With create, it makes sure that it exists.
func (d *Directory) LockDir(name string, create bool) (dir string, err error) {
	dir = d.location(name) + "/metadata"
	if create {
		err = d.stores.MakeDir(dir)
	}
	return dir, err
}

func (d *Directory) location(name string) string { return d.root + "/" + directoryName(name) }

func (d *Directory) metadataPath(name, file string) string {
	return d.location(name) + "/metadata/" + file
}

func (d *Directory) versionPath(name string, number int, codec string) string {
	return d.metadataPath(name, "v"+strconv.Itoa(number)+codec+".metadata.json")
}

// Load implements Catalog.
func (d *Directory) Load(_ context.Context, name string) (table.Metadata, error) {
	v, hint, err := d.current(name)
	// A writer killed just after its commit leaves the hint behind, and may not have synced.
	if err == nil && !d.readOnly && hint != v.number {
		err = d.writeHint(name, v)
	}
	return v.metadata, err
}

// current returns the newest version, and the hint, which is ahead of it only if it is wrong.
func (d *Directory) current(name string) (v version, hint int, err error) {
	if d.isListable(name) {
		v, hint, err = d.currentByListing(name)
		switch {
		case errors.Is(err, ErrNoTable) && !d.isEmpty(name): // it may be another's
		case err != nil, hint <= v.number:
			return v, hint, err
		}
	}
	return d.currentByLookUps(name)
}

// remembered returns the zero version for a table that has not been read.
func (d *Directory) remembered(name string) version {
	known, _ := d.latest.Load(name)
	v, _ := known.(version)
	return v
}

// isEmpty reports whether a table's directory is known to have nothing.
func (d *Directory) isEmpty(name string) bool {
	top, err := d.files.ReadDir(d.location(name))
	return err == nil && len(top) == 0
}

func (d *Directory) currentByLookUps(name string) (v version, hint int, err error) {
	if v = d.remembered(name); v.number > 0 {
		if d.all(append(d.newestChecks(name, v), func() bool { hint = d.readHint(name); return hint <= v.number })...) {
			return v, hint, nil
		}
	}
	if v, err = d.load(name); err != nil {
		return v, 0, err
	}
	hint = d.readHint(name)
	if hint > v.number {
		v, err = d.load(name)
	}
	return v, hint, err
}

// newestChecks pass while a version is there and has no successor. That will do, since versions are removed oldest first.
func (d *Directory) newestChecks(name string, v version) []func() bool {
	return []func() bool{
		func() bool { return d.isMissing(d.versionPath(name, v.number+1, "")) },
		func() bool { return d.isMissing(d.versionPath(name, v.number+1, ".gz")) },
		func() bool { return d.isStill(v.file) },
	}
}

// all makes the checks at once where each has to wait for a server.
func (d *Directory) all(checks ...func() bool) bool {
	passed := make([]bool, len(checks))
	_ = d.ioWorkers.Each(len(checks), func(i int) error {
		passed[i] = checks[i]()
		return nil
	})
	return !slices.Contains(passed, false)
}

func (d *Directory) isMissing(path string) bool {
	_, err := d.files.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

func (d *Directory) isStill(file store.Entry) bool {
	now, err := d.files.Stat(file.Path)
	return err == nil && now.Tag == file.Tag
}

var versionName = regexp.MustCompile(`^v(\d+)(?:\.gz)?\.metadata\.json$`)

// numberOf returns zero for a file that is no version.
func numberOf(file string) (number int) {
	if match := versionName.FindStringSubmatch(path.Base(file)); match != nil {
		number, _ = strconv.Atoi(match[1])
	}
	return number
}

func newestAmong(files []store.Entry) (v version) {
	for _, file := range files {
		if number := numberOf(file.Path); number > v.number {
			v = version{number: number, file: file}
		}
	}
	return v
}

// find returns the newest version that a listing shows, without its metadata.
func (d *Directory) find(name string) (v version, err error) {
	files, err := d.files.ReadDir(d.location(name) + "/metadata")
	if err != nil {
		return v, err
	}
	v = newestAmong(files)
	if v.number == 0 {
		return v, d.checkVacant(name, files)
	}
	return v, nil
}

func (d *Directory) load(name string) (v version, err error) {
	v, err = d.find(name)
	if errors.Is(err, ErrNotIceberg) {
		v, err = d.find(name) // the files may be of a table that was created between the listings
	}
	if err != nil {
		return v, err
	}
	if v.file, err = d.files.Stat(v.file.Path); err != nil {
		return v, err
	}
	return d.read(name, v)
}

// read gives a version its metadata, and remembers it.
func (d *Directory) read(name string, v version) (_ version, err error) {
	if v.metadata, err = readMetadata(d.cache, d.files, v.file.Path); err != nil {
		return v, err
	}
	// Iceberg's paths are absolute, so a copied table would write into the original.
	if !store.Same(d.location(name), v.metadata.Location()) {
		return v, fmt.Errorf("%s was moved or copied from %s, where its metadata still points; move it back, or sync into an empty warehouse",
			d.location(name), v.metadata.Location())
	}
	d.latest.Store(name, v)
	return v, nil
}

func (d *Directory) checkVacant(name string, metadata []store.Entry) error {
	vacant, err := isVacant(d.files, d.location(name))
	if err != nil {
		return err
	} else if !vacant || slices.ContainsFunc(metadata, func(f store.Entry) bool { return strings.HasSuffix(f.Path, ".json") }) {
		return fmt.Errorf("%s holds files, and is %w of this catalog", d.location(name), ErrNotIceberg)
	}
	return ErrNoTable
}

// Create implements Catalog.
func (d *Directory) Create(_ context.Context, name string, schema *iceberg.Schema, spec *iceberg.PartitionSpec, properties iceberg.Properties) (table.Metadata, error) {
	metadata, err := newMetadata(schema, spec, d.location(name), properties)
	if err != nil {
		return nil, err
	}
	none := version{seen: sighting{at: time.Now().Round(0)}}
	if !d.isEmpty(name) {
		if _, err := d.load(name); err == nil {
			return nil, ErrConflict
		} else if !errors.Is(err, ErrNoTable) {
			return nil, err
		}
	}
	v, err := d.publish(Change{Name: name}, none, metadata)
	return v.metadata, err
}

// Commit implements Catalog.
func (d *Directory) Commit(_ context.Context, change Change) (table.Metadata, error) {
	current := d.remembered(change.Name)
	if current.metadata != change.Base || !current.seen.vouchesFor(change) {
		var err error
		current, _, err = d.current(change.Name)
		if err = checkBase(current.metadata, change.Base, err); err != nil {
			return nil, err
		}
	}
	next, err := table.UpdateTableMetadata(change.Base, change.Updates, current.file.Path)
	if err != nil {
		return nil, err
	}
	v, err := d.publish(change, current, next)
	if err != nil {
		return nil, err
	}
	if len(v.seen.older) > 0 && d.isListable(change.Name) {
		d.removeInBatches(change.Name, change.Base, v)
	} else {
		removeOldVersions(d.files, change.Base, next)
	}
	return v.metadata, nil
}

// Drop implements Catalog. The newest version goes last, so an interrupted drop leaves a table that can be dropped again.
func (d *Directory) Drop(_ context.Context, name string, _ table.Metadata) error {
	newest, err := d.find(name)
	if err != nil {
		return err
	}
	d.latest.Delete(name)
	return removeTable(d.files, d.location(name), newest.file.Path)
}

// removeTable removes the files under a table's location, and the one at last after the others.
func removeTable(files store.Store, location, last string) error {
	entries, err := files.Walk(location)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if store.Same(entry.Path, last) {
			continue
		}
		if err := files.Remove(entry.Path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := files.Remove(last); err != nil {
		return err
	}
	// Only some stores have directories, and an empty one does no harm.
	directories := []string{location, location + "/data"}
	for _, entry := range entries {
		directories = append(directories, entry.Path[:strings.LastIndex(entry.Path, "/")])
	}
	for _, directory := range slices.Backward(slices.Compact(slices.Sorted(slices.Values(directories)))) {
		_ = files.Remove(directory)
	}
	return nil
}

// checkBase takes what a load has given just before a commit.
func checkBase(current, base table.Metadata, err error) error {
	if errors.Is(err, ErrNoTable) {
		return fmt.Errorf("%w: it was dropped", ErrConflict)
	} else if err == nil && current != base && !current.Equals(base) {
		return ErrConflict
	}
	return err
}

// publish makes the version after base, which is numbered zero for a new table.
func (d *Directory) publish(change Change, base version, metadata table.Metadata) (v version, err error) {
	content, metadata, err := encodeInto(d.cache, metadata)
	if err != nil {
		return v, err
	}
	swaps, err := d.canSwap(change.Name)
	if err != nil {
		return v, err
	}
	v = version{number: base.number + 1, metadata: metadata}
	v.file.Path = d.versionPath(change.Name, v.number, "")
	if swaps {
		v.file.Tag, err = d.swapper.Publish(v.file.Path, content)
	} else {
		err = d.files.Publish(v.file.Path, content)
	}
	switch {
	case errors.Is(err, fs.ErrExist):
		return v, ErrConflict
	case err != nil:
		return v, err
	case swaps:
		return d.confirmBySwap(change, base, v)
	}
	return d.confirm(change.Name, base, v)
}

// confirm follows the publishing of a version. A writer that was suspended for long may have
// found its number free again, because the version that took it is old by now, and has been removed.
func (d *Directory) confirm(name string, base, v version) (_ version, err error) {
	if err := d.yieldToTwin(name, v); err != nil {
		return v, err
	}
	path := v.file.Path
	if !d.all(
		func() bool { v.file, err = d.files.Stat(path); return err == nil },
		func() bool { return base.number == 0 || d.isStill(base.file) },
		func() bool { return base.number == 0 || d.readHint(name) <= v.number },
		func() bool { return base.number > 0 || d.isListedLast(name, v.number) },
	) {
		return v, errors.Join(ErrOvertaken, err)
	}
	d.latest.Store(name, v)
	return v, d.writeHint(name, v)
}

func (d *Directory) isListedLast(name string, number int) bool {
	last, err := d.find(name)
	return err == nil && last.number == number
}
