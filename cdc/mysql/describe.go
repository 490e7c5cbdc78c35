package mysql

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"lakesync/cdc"
	"lakesync/cdc/mysql/ddl"
	"lakesync/cdc/mysql/wire"
	"lakesync/schema"
)

var systemDatabases = []string{"information_schema", "mysql", "performance_schema", "sys"}

func quoteName(name schema.Name) string {
	return ddl.Quote(name.Database) + "." + ddl.Quote(name.OnServer().Table)
}

func missing(err error) bool {
	code := wire.Code(err)
	return code == mysql.ER_NO_SUCH_TABLE || code == mysql.ER_BAD_DB_ERROR
}

func (s *Source) selects(name schema.Name) (bool, error) {
	if slices.Contains(systemDatabases, name.Database) {
		return false, nil
	}
	return s.cfg.Selection.Match(name)
}

func (s *Source) databases(ctx context.Context) (all, selected []string, err error) {
	rows, err := s.pool.Query(ctx, "SELECT SCHEMA_NAME FROM information_schema.SCHEMATA ORDER BY 1")
	if err != nil {
		return nil, nil, err
	}
	for _, row := range rows {
		if slices.Contains(systemDatabases, row[0]) {
			continue
		}
		matched, err := s.cfg.Selection.Databases.Match(row[0])
		if err != nil {
			return nil, nil, err
		}
		all = append(all, row[0])
		if matched {
			selected = append(selected, row[0])
		}
	}
	return all, selected, nil
}

func (s *Source) tablesIn(ctx context.Context, database string) (all []string, selected []schema.Name, err error) {
	rows, err := s.pool.Query(ctx, "SHOW FULL TABLES FROM "+ddl.Quote(database))
	if err != nil && !missing(err) {
		return nil, nil, err
	}
	for _, row := range rows {
		if row[1] == "VIEW" || row[1] == "SEQUENCE" {
			continue
		}
		matched, err := s.cfg.Selection.Match(schema.Name{Database: database, Table: row[0]})
		if err != nil {
			return nil, nil, err
		}
		all = append(all, row[0])
		if matched {
			selected = append(selected, schema.Name{Database: database, Table: row[0]})
		}
	}
	return all, selected, nil
}

// Tables implements cdc.Database.
func (s *Source) Tables(ctx context.Context) (cdc.Listing, error) {
	var listing cdc.Listing
	all, databases, err := s.databases(ctx)
	if err != nil {
		return listing, fmt.Errorf("list the databases of %s: %w", s.cfg.Address, err)
	}
	engines, err := s.otherEngines(ctx, databases)
	if err != nil {
		return listing, fmt.Errorf("list the tables of %s: %w", s.cfg.Address, err)
	}
	listing.Databases, listing.Rowless = all, map[schema.Name]string{}
	for _, database := range databases {
		all, selected, err := s.tablesIn(ctx, database)
		if err != nil {
			return listing, fmt.Errorf("list the tables of %s: %w", database, err)
		}
		listing.Tables = append(listing.Tables, all...)
		for _, name := range selected {
			switch engine := engines[name]; {
			case slices.Contains(rowlessEngines, engine):
				listing.Rowless[name] = "like a view, a table of the engine " + engine + " has no rows of its own"
				continue
			case engine == engineMyISAM:
				s.myISAM.Store(name, nil)
			case engine == engineMemory:
				// After a restart, the server logs the loss of its rows only once the table is opened.
				if err := s.openTable(ctx, name); err != nil {
					return listing, fmt.Errorf("open %s: %w", name, err)
				}
			}
			listing.Selected = append(listing.Selected, name)
		}
	}
	return listing, nil
}

// Describe implements cdc.Source.
func (s *Source) Describe(ctx context.Context, names []schema.Name) ([]cdc.Found, error) {
	descriptions, err := s.describe(ctx, names)
	if err != nil {
		return nil, err
	}
	var found []cdc.Found
	for _, d := range descriptions {
		switch {
		case d.unfit != nil:
			found = append(found, s.foundUnfit(d.name, d.unfit))
		case d.def != nil:
			f, err := s.found(ctx, d.name, d.def, d.since)
			if err != nil {
				return nil, err
			}
			found = append(found, f)
		}
	}
	return found, nil
}

// description is what bears a name at a position.
type description struct {
	name  schema.Name
	def   *ddl.Table // nil if there is no such table
	since position
	// unfit, if set, takes the place of def and since.
	unfit error
}

// describe returns a description for each name, in any order.
//
// A definition that is the same before and after the position is taken holds at
// that position: DDL keeps its metadata lock until it is both logged and
// committed, and SHOW CREATE TABLE, unlike information_schema, waits for that lock.
func (s *Source) describe(ctx context.Context, names []schema.Name) ([]description, error) {
	var descriptions []description
	earlier := map[schema.Name]*ddl.Table{}
	for since := (position{}); len(names) > 0; {
		var unsettled []schema.Name
		reader := s.newDefinitionReader()
		for _, name := range names {
			def, err := reader.withAncestors(ctx, name)
			if cause, isUnfit := errors.AsType[unfit](err); isUnfit {
				descriptions = append(descriptions, description{name: name, unfit: cause})
				continue
			} else if err != nil {
				return nil, fmt.Errorf("describe %s: %w", name, err)
			}
			if before, seen := earlier[name]; !seen || !reflect.DeepEqual(before, def) {
				earlier[name], unsettled = def, append(unsettled, name)
			} else {
				descriptions = append(descriptions, description{name: name, def: def, since: since})
			}
		}
		var err error
		names = unsettled
		if len(names) > 0 {
			if since, err = s.now(ctx); err != nil {
				return nil, err
			}
		}
	}
	return descriptions, nil
}

// unfit says why a table cannot be synced, whatever the options, and what would help.
type unfit struct{ error }

func (s *Source) foundUnfit(name schema.Name, cause error) cdc.Found {
	return cdc.Found{Table: &table{source: s, schema: &schema.Table{Name: name}}, Since: position{}, Unfit: cause}
}

func (s *Source) found(ctx context.Context, name schema.Name, def *ddl.Table, since position) (cdc.Found, error) {
	t, err := s.newTable(name, def)
	if err != nil {
		return cdc.Found{}, &cdc.TableError{Table: name, Err: err}
	}
	// Any grant on a table shows its definition.
	columns := make([]string, len(t.schema.Columns))
	for i, column := range t.schema.Columns {
		columns[i] = ddl.Quote(column.Name)
	}
	_, err = s.pool.Query(ctx, "SELECT "+strings.Join(columns, ", ")+" FROM "+quoteName(name)+" LIMIT 0")
	if denied(err) {
		return s.foundUnfit(name, notReadable(err)), nil
	} else if errors.Is(err, cdc.ErrUnavailable) { // DDL may explain any other error, which the copy then meets
		return cdc.Found{}, err
	}
	return cdc.Found{Table: t, Since: since}, nil
}

func notReadable(denial error) unfit {
	return unfit{fmt.Errorf("grant SELECT on it, or leave it out with --excluding_tables: %w", denial)}
}

// isShadow reports whether an online schema change made the table for another.
func (s *Source) isShadow(ctx context.Context, name schema.Name) (bool, error) {
	if name.IsWorking() || !ddl.IsShadow(name.Table) {
		return false, nil
	}
	tables, _, err := s.tablesIn(ctx, name.Database)
	return slices.ContainsFunc(tables, func(table string) bool { return ddl.IsShadowOf(name.Table, table) }), err
}
