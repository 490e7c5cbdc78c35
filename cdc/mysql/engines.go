package mysql

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"lakesync/cdc"
	"lakesync/cdc/mysql/ddl"
	"lakesync/cdc/mysql/wire"
	"lakesync/schema"
)

const engineInnoDB = "INNODB"

// The storage engines whose rows can change without a row event for the table.
const (
	// engineMerge is a union of MyISAM tables. A write through it is logged under its own name, and changes one of those.
	engineMerge  = "MRG_MYISAM"
	engineMyISAM = "MYISAM"
	// engineMemory loses its rows when the server stops. The server logs that when the table is next opened.
	engineMemory = "MEMORY"
)

// rowlessEngines keep no rows of their own: they show those of other tables, servers or files, or none.
var rowlessEngines = []string{engineMerge, "BLACKHOLE", "CONNECT", "EXAMPLE", "FEDERATED", "OQGRAPH", "SPHINX", "SPIDER"}

// otherEngines returns the engine, in upper case, of each table in the databases that is not InnoDB's.
func (s *Source) otherEngines(ctx context.Context, databases []string) (map[schema.Name]string, error) {
	if len(databases) == 0 {
		return nil, nil
	}
	rows, err := s.pool.Query(ctx, "SELECT TABLE_SCHEMA, TABLE_NAME, ENGINE FROM information_schema.TABLES "+
		"WHERE ENGINE <> 'InnoDB' AND TABLE_SCHEMA IN ("+literals(databases)+")")
	engines := map[schema.Name]string{}
	for _, row := range rows {
		engines[schema.Name{Database: row[0], Table: row[1]}] = strings.ToUpper(row[2])
	}
	return engines, err
}

// openTable has the server open a table, and reads no row.
func (s *Source) openTable(ctx context.Context, name schema.Name) error {
	_, err := s.pool.Query(ctx, "SELECT 1 FROM "+quoteName(name)+" LIMIT 0")
	if missing(err) || denied(err) { // describing the table tells of that
		return nil
	}
	return err
}

// isMyISAM goes by the listing too, since a stored definition need not name its engine.
func (t *table) isMyISAM() bool {
	_, listed := t.source.myISAM.Load(t.schema.Name)
	return listed || t.def.Engine == engineMyISAM
}

var errWrittenThroughMerge = unreadable{errors.New("it may have been written through a MERGE table, and the binlog does not say which of its tables that changed; write to those directly")}

// otherTable is a table that a log meets and does not follow.
type otherTable struct {
	// engine is in upper case, or empty if the table is gone.
	engine string
	// union is the definition of a MERGE table, which names the databases of its tables other than its own. It is empty if it cannot be read.
	union string
}

// otherTables remembers them by folded name.
type otherTables struct {
	source *Source
	known  map[schema.Name]otherTable
}

func (o *otherTables) lookUp(ctx context.Context, name schema.Name) (otherTable, error) {
	table, known := o.known[o.source.fold(name)]
	if known {
		return table, nil
	}
	rows, err := o.source.pool.Query(ctx, fmt.Sprintf("SELECT IFNULL(ENGINE, TABLE_TYPE) FROM information_schema.TABLES WHERE TABLE_SCHEMA = %s AND TABLE_NAME = %s",
		wire.Literal(name.Database), wire.Literal(name.OnServer().Table)))
	if len(rows) > 0 {
		table.engine = strings.ToUpper(rows[0][0])
	}
	if table.engine == engineMerge {
		rows, err = o.source.pool.Query(ctx, "SHOW CREATE TABLE "+quoteName(name))
		if len(rows) > 0 {
			table.union = strings.ToLower(rows[0][1])
		}
	}
	if errors.Is(err, cdc.ErrUnavailable) { // after any other error, less is known of the table
		return table, fmt.Errorf("look up the engine of %s: %w", name, err)
	}
	if o.known == nil || len(o.known) >= maxRememberedTables {
		o.known = map[schema.Name]otherTable{}
	}
	o.known[o.source.fold(name)] = table
	return table, nil
}

// forget is for a name that DDL may have given to another table.
func (o *otherTables) forget(name schema.Name) { delete(o.known, o.source.fold(name)) }

// giveUpMerged stops following the MyISAM tables that a write to a table which is not followed may have
// reached. columns is the rest of that table's map, or nil for a statement.
func (l *binlog) giveUpMerged(name schema.Name, columns []byte) error {
	if !l.reader.mapsAll || slices.Contains(systemDatabases, name.Database) {
		return nil
	}
	written, err := l.others.lookUp(l.ctx, name)
	// A table that is gone may have been a MERGE table, unless it took part in a commit.
	mayHaveMerged := written.engine == "" && !l.txn.transactional
	if err != nil || written.engine != engineMerge && !mayHaveMerged {
		return err
	}
	for folded, f := range l.followers {
		if !f.table.isMyISAM() || f.since.includes(l.txn) {
			continue
		}
		// The union may have had other tables at the time, so only its databases count. Its tables all have its columns.
		isNear := folded.Database == l.source.fold(name).Database || strings.Contains(written.union, strings.ToLower(ddl.Quote(folded.Database))+".") ||
			written.engine == engineMerge && written.union == ""
		if isNear && (columns == nil || (&follower{table: f.table, Interest: f.Interest}).mapColumns(columns) == nil) {
			l.giveUp(f, errWrittenThroughMerge)
		}
	}
	return nil
}

// followMerges takes note of what the transaction's statements mean for MERGE tables. Truncating one truncates its tables.
func (l *binlog) followMerges() error {
	for _, s := range l.txn.statements {
		for _, name := range s.Tables {
			if s.Kind != ddl.Truncate {
				l.others.forget(name)
			} else if l.followers[l.source.fold(name)] == nil {
				if err := l.giveUpMerged(name, nil); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
