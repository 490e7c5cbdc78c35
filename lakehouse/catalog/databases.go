package catalog

import (
	"context"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse/pool"
	"lakesync/lakehouse/store"
)

// Databases opens the Catalog of each database of a lake once, when it is first needed. It is safe for concurrent use.
type Databases struct {
	open   func(database string) (Catalog, error)
	mu     pool.Mutex
	opened map[string]Catalog
}

// NewDatabases returns one that has opened none yet.
func NewDatabases(open func(database string) (Catalog, error)) *Databases {
	return &Databases{open: open, mu: pool.NewMutex(), opened: map[string]Catalog{}}
}

// Of returns the catalog of one.
func (d *Databases) Of(database string) (Catalog, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if known := d.opened[database]; known != nil {
		return known, nil
	}
	c, err := d.open(database)
	if err == nil {
		d.opened[database] = c
	}
	return c, err
}

// Close closes all that are open.
func (d *Databases) Close() {
	for _, c := range d.opened {
		c.Close()
	}
}

// Across returns a catalog that lists the tables of home, and has those of all databases. locate tells a name's database and its name in that.
func (d *Databases) Across(home Catalog, locate func(name string) (database, table string)) Catalog {
	all := &across{home, d, locate}
	if _, is := home.(Transactional); is {
		return transactionalAcross{all}
	}
	return all
}

type across struct {
	Catalog
	databases *Databases
	locate    func(name string) (database, table string)
}

// in calls do with the catalog that has a table, and the table's name there.
func in[T any](a *across, name string, do func(c Catalog, name string) (T, error)) (result T, err error) {
	database, table := a.locate(name)
	c, err := a.databases.Of(database)
	if err != nil {
		return result, err
	}
	return do(c, table)
}

func (a *across) Load(ctx context.Context, name string) (table.Metadata, error) {
	return in(a, name, func(c Catalog, name string) (table.Metadata, error) { return c.Load(ctx, name) })
}

func (a *across) Create(ctx context.Context, name string, schema *iceberg.Schema, spec *iceberg.PartitionSpec, properties iceberg.Properties) (table.Metadata, error) {
	return in(a, name, func(c Catalog, name string) (table.Metadata, error) {
		return c.Create(ctx, name, schema, spec, properties)
	})
}

func (a *across) Commit(ctx context.Context, change Change) (table.Metadata, error) {
	return in(a, change.Name, func(c Catalog, name string) (table.Metadata, error) {
		change.Name = name
		return c.Commit(ctx, change)
	})
}

func (a *across) Drop(ctx context.Context, name string, metadata table.Metadata) error {
	_, err := in(a, name, func(c Catalog, name string) (any, error) { return nil, c.Drop(ctx, name, metadata) })
	return err
}

func (a *across) Files(name string, metadata table.Metadata) store.Store {
	files, _ := in(a, name, func(c Catalog, name string) (store.Store, error) { return c.Files(name, metadata), nil }) // loading the table has opened it
	return files
}

type transactionalAcross struct{ *across }

func (a transactionalAcross) CommitAll(ctx context.Context, changes []Change) ([]table.Metadata, error) {
	first, _ := a.locate(changes[0].Name)
	within := slices.Clone(changes)
	for i, change := range changes {
		database, table := a.locate(change.Name)
		if database != first {
			return nil, ErrOneByOne
		}
		within[i].Name = table
	}
	return in(a.across, changes[0].Name, func(c Catalog, _ string) ([]table.Metadata, error) { return c.(Transactional).CommitAll(ctx, within) })
}
