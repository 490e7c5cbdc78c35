package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	hms "github.com/beltran/gohive/hive_metastore"

	"lakesync/lakehouse/store"
)

// HiveConfig is that of a Hive metastore.
type HiveConfig struct {
	ConfDir string
	// Overrides win over hive-site.xml.
	Overrides map[string]string
	// LockTimeout is how long a commit waits for its table's lock.
	LockTimeout time.Duration
	// NoLocks holds for the tables whose own property does not say.
	NoLocks bool
}

type hiveRegistry struct {
	metastore   *metastore
	database    string
	lockTimeout time.Duration
	noLocks     bool
}

func openHive(cfg Config, database string) (registry, error) {
	m, err := newMetastore(cfg)
	return &hiveRegistry{m, strings.ToLower(database), cfg.Hive.LockTimeout, cfg.Hive.NoLocks}, err
}

// ask is call for one that returns something, with the metastore's exceptions put in our terms.
func ask[T any](ctx context.Context, m *metastore, do func(*connection) (T, error)) (result T, err error) {
	err = m.call(ctx, func(c *connection) (err error) {
		result, err = do(c)
		return err
	})
	return result, hiveFailure(err)
}

func hiveFailure(err error) error {
	exception, isException := err.(interface{ GetMessage() string }) //nolint:errorlint // call does not wrap these
	if !isException {
		return err
	}
	refusal := errors.New("the metastore answered: " + exception.GetMessage())
	switch exception.(type) {
	case *hms.NoSuchObjectException, *hms.UnknownDBException:
		return errNotFound
	case *hms.AlreadyExistsException:
		return ErrConflict
	case *hms.InvalidObjectException:
		return fmt.Errorf("%w; if it is about a name, choose another with --table_mapping, --database or --job_name", refusal)
	case *hms.MetaException: // the class of all that goes wrong within it
		if strings.Contains(exception.GetMessage(), "The table has been modified") {
			return ErrConflict
		} else if !strings.Contains(exception.GetMessage(), "Permission denied") && !strings.Contains(exception.GetMessage(), "FileSystem") {
			return store.Unavailable(refusal)
		}
	}
	return refusal
}

func (h *hiveRegistry) databases(ctx context.Context) ([]string, error) {
	return ask(ctx, h.metastore, func(c *connection) ([]string, error) { return c.GetAllDatabases(ctx) })
}

func (h *hiveRegistry) tables(ctx context.Context) (names []string, err error) {
	all, err := ask(ctx, h.metastore, func(c *connection) ([]string, error) { return c.GetAllTables(ctx, h.database) })
	for some := range slices.Chunk(all, 100) {
		found, err := ask(ctx, h.metastore, func(c *connection) (*hms.GetTablesResult_, error) {
			return c.GetTableObjectsByNameReq(ctx, &hms.GetTablesRequest{DbName: h.database, TblNames: some})
		})
		if err != nil {
			return nil, err
		}
		for _, t := range found.Tables {
			if _, err := pointerIn(t.Parameters, ""); err == nil {
				names = append(names, t.TableName)
			}
		}
	}
	return names, err
}

func (h *hiveRegistry) home(ctx context.Context) (string, bool, error) {
	database, err := ask(ctx, h.metastore, func(c *connection) (*hms.Database, error) { return c.GetDatabase(ctx, h.database) })
	if errors.Is(err, errNotFound) {
		return "", false, nil
	} else if err != nil {
		return "", false, err
	}
	return database.LocationUri, true, nil
}

func (h *hiveRegistry) makeDatabase(ctx context.Context, location string) error {
	err := hiveFailure(h.metastore.call(ctx, func(c *connection) (err error) {
		if location == "" { // this client cannot leave it unset, for the metastore to choose
			if location, err = c.GetConfigValue(ctx, "hive.metastore.warehouse.dir", "/user/hive/warehouse"); err != nil {
				return err
			}
			location = strings.TrimSuffix(location, "/") + "/" + directoryName(h.database) + ".db"
		}
		return c.CreateDatabase(ctx, &hms.Database{Name: h.database, LocationUri: location})
	}))
	if errors.Is(err, ErrConflict) {
		return nil
	}
	return err
}

// get uses the one call that Hive 2.3 to 4 all have.
func (h *hiveRegistry) get(ctx context.Context, name string) (*hms.Table, error) {
	found, err := ask(ctx, h.metastore, func(c *connection) (*hms.GetTableResult_, error) {
		return c.GetTableReq(ctx, &hms.GetTableRequest{DbName: h.database, TblName: name})
	})
	if errors.Is(err, errNotFound) {
		return nil, ErrNoTable
	} else if err != nil {
		return nil, err
	}
	return found.Table, nil
}

func (h *hiveRegistry) lookUp(ctx context.Context, name string) (string, error) {
	t, err := h.get(ctx, name)
	if err != nil {
		return "", err
	}
	return pointerIn(t.Parameters, name)
}

func (h *hiveRegistry) swap(ctx context.Context, name, from string, to pointed) error {
	if from == "" {
		t := &hms.Table{
			DbName: h.database, TableName: name, Owner: store.HadoopUser(), TableType: "EXTERNAL_TABLE", Parameters: map[string]string{"EXTERNAL": "TRUE"},
			// With Iceberg's own classes here, each client of the metastore would need them.
			Sd: &hms.StorageDescriptor{
				InputFormat: "org.apache.hadoop.mapred.FileInputFormat", OutputFormat: "org.apache.hadoop.mapred.FileOutputFormat",
				SerdeInfo: &hms.SerDeInfo{SerializationLib: "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe"},
			},
		}
		return hiveFailure(h.metastore.call(ctx, func(c *connection) error { return c.CreateTable(ctx, pointTo(t, from, to)) }))
	}
	alter := func(ctx context.Context) error {
		t, err := h.get(ctx, name)
		if errors.Is(err, ErrNoTable) || err == nil && t.Parameters[pointerParameter] != from {
			return ErrConflict
		} else if err != nil {
			return err
		}
		// Hive 2.3.10 and 4 compare the parameter themselves, and need no lock.
		conditions := map[string]string{"DO_NOT_UPDATE_STATS": "true", "expected_parameter_key": pointerParameter, "expected_parameter_value": from}
		return hiveFailure(h.metastore.call(ctx, func(c *connection) error {
			return c.AlterTableWithEnvironmentContext(ctx, h.database, name, pointTo(t, from, to), &hms.EnvironmentContext{Properties: conditions})
		}))
	}
	if !to.metadata.Properties().GetBool("engine.hive.lock-enabled", !h.noLocks) {
		return alter(ctx)
	}
	return h.locked(ctx, strings.ToLower(name), alter)
}

func pointTo(t *hms.Table, from string, to pointed) *hms.Table {
	t.Parameters, t.Sd.Location, t.Sd.Cols = withPointer(t.Parameters, from, to.path), to.metadata.Location(), nil
	for _, field := range to.metadata.CurrentSchema().Fields() {
		t.Sd.Cols = append(t.Sd.Cols, &hms.FieldSchema{Name: field.Name, Type: hiveType(field.Type)})
	}
	if to.metadata.Properties().GetBool("engine.hive.enabled", false) {
		const classes = "org.apache.iceberg.mr.hive.HiveIceberg"
		t.Parameters["storage_handler"], t.Sd.SerdeInfo.SerializationLib = classes+"StorageHandler", classes+"SerDe"
		t.Sd.InputFormat, t.Sd.OutputFormat = classes+"InputFormat", classes+"OutputFormat"
	}
	return t
}

func (h *hiveRegistry) remove(ctx context.Context, name string) error {
	const withFiles = false
	return hiveFailure(h.metastore.call(ctx, func(c *connection) error { return c.DropTable(ctx, h.database, name, withFiles) }))
}

func (h *hiveRegistry) close() { h.metastore.close() }
