package catalog

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"lakesync/lakehouse/store"
)

// JDBCConfig is that of a catalog in a SQL database.
type JDBCConfig struct {
	User, Password string
	// Name tells this catalog's rows from those of others in the same tables.
	Name string
}

// jdbcRegistry uses the two tables of Iceberg's JDBC catalog.
type jdbcRegistry struct {
	db *sql.DB
	dialect
	name, database string
}

func openJDBC(cfg Config, database string) (registry, error) {
	db, dialect, err := openDatabase(cfg.URI, cfg.JDBC)
	return &jdbcRegistry{db, dialect, cfg.JDBC.Name, database}, err
}

func (j *jdbcRegistry) close() { _ = j.db.Close() } // nothing is uncommitted

// The statements' bound, so that a hung server counts as a failed one.
const statementTime = time.Minute

func (j *jdbcRegistry) spell(statement string) string {
	for n := 1; j.numbered && strings.Contains(statement, "?"); n++ {
		statement = strings.Replace(statement, "?", "$"+strconv.Itoa(n), 1)
	}
	return statement
}

// query returns rows by the names of their columns. Until the first table is made, there are none.
func (j *jdbcRegistry) query(ctx context.Context, statement string, args ...any) (all []map[string]string, err error) {
	ctx, cancel := context.WithTimeout(ctx, statementTime)
	defer cancel()
	rows, err := j.db.QueryContext(ctx, j.spell(statement), args...)
	err = j.failure(err)
	if errors.Is(err, errNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer rows.Close()
	names, err := rows.Columns()
	for err == nil && rows.Next() {
		cells, row := make([]any, len(names)), map[string]string{}
		for i := range cells {
			cells[i] = new(sql.NullString)
		}
		err = rows.Scan(cells...)
		for i, name := range names {
			row[strings.ToLower(name)] = cells[i].(*sql.NullString).String
		}
		all = append(all, row)
	}
	return all, j.failure(errors.Join(err, rows.Err()))
}

// exec fails with ErrConflict if a key is taken.
func (j *jdbcRegistry) exec(ctx context.Context, statement string, args ...any) (changed int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, statementTime)
	defer cancel()
	result, err := j.db.ExecContext(ctx, j.spell(statement), args...)
	if err != nil {
		return 0, j.failure(err)
	}
	return result.RowsAffected()
}

func (j *jdbcRegistry) databases(ctx context.Context) (names []string, err error) {
	rows, err := j.query(ctx, "SELECT DISTINCT table_namespace FROM iceberg_tables WHERE catalog_name = ?", j.name)
	for _, row := range rows {
		names = append(names, row["table_namespace"])
	}
	return names, err
}

// The older form of the table lacks iceberg_type. Readers take NULL there for a table.
const (
	selectTables = "SELECT * FROM iceberg_tables WHERE catalog_name = ? AND table_namespace = ?"
	typeColumn   = "iceberg_type"
)

func (j *jdbcRegistry) tables(ctx context.Context) (names []string, err error) {
	rows, err := j.query(ctx, selectTables, j.name, j.database)
	for _, row := range rows {
		if row[typeColumn] != "VIEW" {
			names = append(names, row["table_name"])
		}
	}
	return names, err
}

func (j *jdbcRegistry) home(ctx context.Context) (string, bool, error) {
	rows, err := j.query(ctx, "SELECT * FROM iceberg_namespace_properties WHERE catalog_name = ? AND namespace = ?", j.name, j.database)
	if i := slices.IndexFunc(rows, func(row map[string]string) bool { return row["property_key"] == "location" }); i >= 0 {
		return rows[i]["property_value"], true, err
	}
	return "", len(rows) > 0, err
}

var jdbcTables = map[string]string{
	"iceberg_tables": `catalog_name VARCHAR(255) NOT NULL, table_namespace VARCHAR(255) NOT NULL, table_name VARCHAR(255) NOT NULL,
		metadata_location VARCHAR(1000), previous_metadata_location VARCHAR(1000), iceberg_type VARCHAR(5),
		PRIMARY KEY (catalog_name, table_namespace, table_name)`,
	"iceberg_namespace_properties": `catalog_name VARCHAR(255) NOT NULL, namespace VARCHAR(255) NOT NULL,
		property_key VARCHAR(255) NOT NULL, property_value VARCHAR(1000), PRIMARY KEY (catalog_name, namespace, property_key)`,
}

func (j *jdbcRegistry) makeDatabase(ctx context.Context, _ string) error {
	for name, columns := range jdbcTables {
		// IF NOT EXISTS alone would need the right to create even where the table exists.
		_, err := j.exec(ctx, "DELETE FROM "+name+" WHERE 1 = 0")
		if errors.Is(err, errNotFound) {
			_, err = j.exec(ctx, "CREATE TABLE IF NOT EXISTS "+name+" ("+columns+")")
		}
		if err != nil && !errors.Is(err, ErrConflict) {
			return fmt.Errorf("create the catalog's table %s: %w", name, err)
		}
	}
	_, err := j.exec(ctx, "INSERT INTO iceberg_namespace_properties (catalog_name, namespace, property_key, property_value) VALUES (?, ?, 'exists', 'true')", j.name, j.database)
	if errors.Is(err, ErrConflict) {
		return nil
	}
	return err
}

func (j *jdbcRegistry) lookUp(ctx context.Context, name string) (string, error) {
	rows, err := j.query(ctx, selectTables+" AND table_name = ?", j.name, j.database, name)
	switch {
	case err != nil:
		return "", err
	case len(rows) == 0:
		return "", ErrNoTable
	case rows[0][typeColumn] == "VIEW", rows[0][pointerParameter] == "":
		return "", fmt.Errorf("%s is in the catalog, and is %w", name, ErrNotIceberg)
	}
	return rows[0][pointerParameter], nil
}

func (j *jdbcRegistry) swap(ctx context.Context, name, from string, to pointed) error {
	if from == "" {
		_, err := j.exec(ctx, "INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location) VALUES (?, ?, ?, ?)",
			j.name, j.database, name, to.path)
		return err
	}
	changed, err := j.exec(ctx, `UPDATE iceberg_tables SET metadata_location = ?, previous_metadata_location = ?
		WHERE catalog_name = ? AND table_namespace = ? AND table_name = ? AND metadata_location = ?`, to.path, from, j.name, j.database, name, from)
	if err == nil && changed == 0 {
		return ErrConflict
	}
	return err
}

func (j *jdbcRegistry) remove(ctx context.Context, name string) error {
	_, err := j.exec(ctx, "DELETE FROM iceberg_tables WHERE catalog_name = ? AND table_namespace = ? AND table_name = ?", j.name, j.database, name)
	return err
}

// failure says what a driver's error means. All but a database's refusals may pass.
func (j *jdbcRegistry) failure(err error) error {
	if err == nil {
		return nil
	}
	switch j.classify(err) {
	case noSuchTable:
		return fmt.Errorf("%w: %w", errNotFound, err)
	case keyTaken:
		return ErrConflict
	case denied:
		return fmt.Errorf("access is denied; check jdbc.user and jdbc.password, and that user's privileges: %w", err)
	case refused:
		return err
	default:
		return store.Unavailable(err)
	}
}
