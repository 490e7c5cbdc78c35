package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"

	"lakesync/lakehouse/metacache"
	"lakesync/lakehouse/store"
)

// registry is a server that keeps, for each table of one database, the path of its metadata file.
type registry interface {
	databases(ctx context.Context) ([]string, error)
	tables(ctx context.Context) ([]string, error)
	// home returns the database's location, if it has one.
	home(ctx context.Context) (location string, exists bool, err error)
	// makeDatabase does nothing if it exists.
	makeDatabase(ctx context.Context, location string) error
	lookUp(ctx context.Context, name string) (pointer string, err error)
	// swap fails with ErrConflict unless the pointer is from, which is "" for a new table.
	swap(ctx context.Context, name, from string, to pointed) error
	remove(ctx context.Context, name string) error
	close()
}

// errNotFound is what registries make of their servers' ways of saying so.
var errNotFound = errors.New("not found")

// pointed is a metadata file.
type pointed struct {
	path     string
	metadata table.Metadata
}

// pointers is a catalog over a registry.
type pointers struct {
	registry
	stores *store.Stores
	cache  *metacache.Cache
	// usualHome is that of a database without a location of its own. It may be "".
	usualHome string
	latest    sync.Map // table name to pointed, which spares a load the reading

	mu    sync.Mutex
	known string // the database's home, once a Create has needed it
}

func openPointers(ctx context.Context, cfg Config, database string) (_ *pointers, err error) {
	p := &pointers{stores: store.New(ctx, cfg.Storage, ""), cache: cfg.Metadata}
	switch cfg.Kind {
	case Hive:
		p.registry, err = openHive(cfg, database)
	case JDBC:
		p.registry, err = openJDBC(cfg, database)
	default:
		p.registry, err = openGlue(ctx, cfg.Glue, database)
	}
	if err != nil {
		return nil, err
	}
	if err := p.check(ctx, cfg.Warehouse, database); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// check asks the registry, and then the storage that new tables would go to.
func (p *pointers) check(ctx context.Context, warehouse, database string) (err error) {
	if warehouse != "" {
		if warehouse, err = p.stores.Qualify(warehouse); err != nil {
			return err
		}
		p.usualHome = strings.TrimSuffix(warehouse, "/") + "/" + directoryName(database) + ".db"
	}
	if database == "" {
		return nil
	}
	home, _, err := p.home(ctx)
	home = strings.TrimSuffix(cmp.Or(home, p.usualHome), "/")
	if err == nil && home != "" {
		_, err = p.stores.At(home).ReadDir(home)
	}
	return err
}

func (p *pointers) Close() {
	p.close()
	p.stores.Close()
}

func (p *pointers) Files(_ string, metadata table.Metadata) store.Store {
	return p.stores.At(metadata.Location())
}

func sorted(names []string, err error) ([]string, error) {
	slices.Sort(names)
	return names, err
}

func (p *pointers) Databases(ctx context.Context) ([]string, error) { return sorted(p.databases(ctx)) }

func (p *pointers) List(ctx context.Context) ([]string, error) { return sorted(p.tables(ctx)) }

func (p *pointers) Load(ctx context.Context, name string) (table.Metadata, error) {
	current, err := p.current(ctx, name)
	return current.metadata, err
}

func (p *pointers) remembered(name string) pointed {
	known, _ := p.latest.Load(name)
	current, _ := known.(pointed)
	return current
}

func (p *pointers) current(ctx context.Context, name string) (current pointed, err error) {
	if current.path, err = p.lookUp(ctx, name); err != nil {
		return pointed{}, err
	} else if known := p.remembered(name); known.path == current.path {
		return known, nil
	}
	if current.metadata, err = readMetadata(p.cache, p.stores.At(current.path), current.path); err != nil {
		return pointed{}, err
	}
	p.latest.Store(name, current)
	return current, nil
}

// makeHome returns the directory of the database's tables.
func (p *pointers) makeHome(ctx context.Context) (string, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.known != "" {
		return p.known, nil
	}
	home, exists, err := p.home(ctx)
	if err == nil && !exists {
		err = p.makeDatabase(ctx, p.usualHome)
		if err == nil {
			home, _, err = p.home(ctx)
		}
	}
	if err != nil {
		return "", err
	}
	home = cmp.Or(home, p.usualHome)
	if home == "" {
		return "", errors.New("the database has no location; give --warehouse")
	}
	p.known, err = p.stores.Qualify(strings.TrimSuffix(home, "/"))
	return p.known, err
}

func (p *pointers) Create(ctx context.Context, name string, schema *iceberg.Schema, spec *iceberg.PartitionSpec, properties iceberg.Properties) (table.Metadata, error) {
	home, err := p.makeHome(ctx)
	if err != nil {
		return nil, err
	}
	// A table that was renamed keeps its directory, and so does one of another catalog.
	location := home + "/" + directoryName(name)
	if vacant, err := isVacant(p.stores.At(home), location); err != nil {
		return nil, err
	} else if !vacant {
		location += "-" + uuid.NewString()[:8]
	}
	metadata, err := newMetadata(schema, spec, location, properties)
	if err != nil {
		return nil, err
	}
	return p.publish(ctx, name, "", metadata)
}

func (p *pointers) Commit(ctx context.Context, change Change) (_ table.Metadata, err error) {
	base := p.remembered(change.Name)
	if base.metadata != change.Base {
		base, err = p.current(ctx, change.Name)
		if err = checkBase(base.metadata, change.Base, err); err != nil {
			return nil, err
		}
	}
	next, err := table.UpdateTableMetadata(change.Base, change.Updates, base.path)
	if err != nil {
		return nil, err
	}
	if next, err = p.publish(ctx, change.Name, base.path, next); err != nil {
		return nil, err
	}
	removeOldVersions(p.Files(change.Name, next), change.Base, next)
	return next, nil
}

func (p *pointers) Drop(ctx context.Context, name string, metadata table.Metadata) error {
	current, err := p.lookUp(ctx, name)
	if err != nil {
		return err
	}
	if err := p.remove(ctx, name); err != nil {
		return err
	}
	p.latest.Delete(name)
	return removeTable(p.Files(name, metadata), metadata.Location(), current)
}

var versionNumber = regexp.MustCompile(`\d+`)

// publish returns the metadata as it is remembered.
func (p *pointers) publish(ctx context.Context, name, from string, metadata table.Metadata) (table.Metadata, error) {
	content, metadata, err := encodeInto(p.cache, metadata)
	if err != nil {
		return nil, err
	}
	number, _ := strconv.Atoi(versionNumber.FindString(path.Base(from)))
	if from != "" {
		number++
	}
	files, next := p.Files(name, metadata), pointed{fmt.Sprintf("%s/%05d-%s.metadata.json", metadataDir(metadata), number, uuid.New()), metadata}
	if err := files.WriteFile(next.path, content); err != nil {
		return nil, err
	}
	err = p.swap(ctx, name, from, next)
	if errors.Is(err, ErrConflict) {
		err = p.confirmConflict(ctx, name, from, next.path)
	}
	if err == nil {
		p.latest.Store(name, next)
	} else if errors.Is(err, ErrConflict) {
		_ = files.Remove(next.path) // left over, it only takes up room
	}
	return metadata, err
}

// confirmConflict reads the table, since a request whose answer was lost is
// repeated by SDKs and proxies, and then conflicts with itself. While the
// pointer has not moved, the first may even be on its way still.
func (p *pointers) confirmConflict(ctx context.Context, name, from, to string) error {
	current, err := p.current(ctx, name)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrOvertaken, err)
	}
	var lineage []string
	for previous := range current.metadata.PreviousFiles() {
		lineage = append(lineage, previous.MetadataFile)
	}
	switch {
	case current.path == to:
		return nil
	case !slices.Contains(lineage, to) && slices.Contains(lineage, from):
		return ErrConflict
	}
	return ErrOvertaken
}

// The parameters by which Hive and Glue know an Iceberg table.
const (
	typeParameter     = "table_type"
	pointerParameter  = "metadata_location"
	previousParameter = "previous_metadata_location"
)

func pointerIn(parameters map[string]string, name string) (string, error) {
	if !strings.EqualFold(parameters[typeParameter], "iceberg") || parameters[pointerParameter] == "" {
		return "", fmt.Errorf("%s is in the catalog, and is %w", name, ErrNotIceberg)
	}
	return parameters[pointerParameter], nil
}

// withPointer leaves the table's properties out: they are in the metadata file, and ours are too long for a parameter.
func withPointer(parameters map[string]string, from, to string) map[string]string {
	if parameters == nil {
		parameters = map[string]string{}
	}
	parameters[typeParameter], parameters[pointerParameter] = "ICEBERG", to
	if from != "" {
		parameters[previousParameter] = from
	}
	return parameters
}

// hiveType is for the list of columns that Hive and Glue show. Engines read the metadata file's.
func hiveType(t iceberg.Type) string {
	switch t := t.(type) {
	case iceberg.BooleanType, iceberg.Int32Type, iceberg.Float32Type, iceberg.Float64Type, iceberg.DateType, iceberg.BinaryType, iceberg.TimestampType:
		return t.String()
	case iceberg.Int64Type:
		return "bigint"
	case iceberg.TimestampTzType:
		return "timestamp"
	case iceberg.DecimalType:
		return fmt.Sprintf("decimal(%d,%d)", t.Precision(), t.Scale())
	case *iceberg.ListType:
		return "array<" + hiveType(t.Element) + ">"
	}
	return "string"
}
