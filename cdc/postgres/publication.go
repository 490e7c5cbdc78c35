package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"lakesync/cdc"
	"lakesync/schema"
)

// The server refuses updates and deletes of a published table that has no replica identity.
// So the job publishes no table that lacks one or is bound to, and withdraws one that loses it.

const inherentRisk = "PostgreSQL refuses UPDATE and DELETE on a published table that has no replica identity; " +
	"so a migration that drops a primary key has to set REPLICA IDENTITY FULL before it changes rows"

// publish adds those of some tables that are fit for it. A publication that is the job's alone is also rid of the unfit ones.
func (s *Source) publish(ctx context.Context, names []schema.Name) (changed bool, err error) {
	s.publishing.Lock()
	defer s.publishing.Unlock()
	statements, err := s.publishingStatements(ctx, names)
	if err != nil {
		return false, err
	}
	// Each has a transaction of its own. One that held a table's lock while it waited for another's could deadlock with a migration.
	for i, statement := range statements {
		switch err := s.runPatiently(ctx, statement); {
		case sqlState(err) == readOnly:
			return false, fmt.Errorf("a standby cannot publish the tables; run on the primary: %s", strings.Join(statements[i:], "; "))
		case sqlState(err) == insufficientPrivilege:
			return false, fmt.Errorf("cannot publish the tables: %w; have a superuser, or the owner of both them and the publication, run: %s", err, strings.Join(statements[i:], "; "))
		case err != nil:
			return false, fmt.Errorf("publish the tables: %w", err)
		}
	}
	if len(statements) > 0 {
		s.cfg.Log.Info("changed the publication", "publication", s.cfg.Publication, "statements", len(statements))
	}
	return len(statements) > 0, nil
}

func (s *Source) publishingStatements(ctx context.Context, names []schema.Name) (statements []string, err error) {
	latest, err := s.look(ctx)
	if err != nil {
		return nil, err
	}
	var exists, lacksGenerated bool
	var members []schema.Name
	err = s.row(ctx, `SELECT count(p.oid) > 0, coalesce(bool_or(to_jsonb(p) ->> 'pubgencols' = 'n'), false),
			json_agg(json_build_object('database', nspname, 'table', relname) ORDER BY nspname, relname) FILTER (WHERE relname IS NOT NULL)
		FROM pg_publication p LEFT JOIN (pg_publication_rel JOIN pg_class c ON c.oid = prrelid JOIN pg_namespace n ON n.oid = relnamespace) ON prpubid = p.oid
		WHERE pubname = $1`, []any{s.cfg.Publication}, &exists, &lacksGenerated, &members)
	if err != nil {
		return nil, err
	}
	switch create := "CREATE PUBLICATION " + quote(s.cfg.Publication); {
	case !exists && s.version < 180000:
		statements = append(statements, create+" WITH (publish_via_partition_root = true)")
	case !exists:
		statements = append(statements, create+" WITH (publish_via_partition_root = true, publish_generated_columns = stored)")
	case lacksGenerated && s.ownsPublication:
		statements = append(statements, s.publishGenerated())
	}
	for _, name := range members {
		if def := latest.tables[name]; s.ownsPublication && (def == nil || s.endangers(name, def)) {
			statements = append(statements, s.dropTable(name))
		}
	}
	var additions []string
	for _, name := range names {
		if def := latest.tables[name]; def != nil && def.Member == 0 && s.unfit(name, def) == "" {
			additions = append(additions, s.addTable(name))
		}
	}
	slices.Sort(additions)
	return append(statements, additions...), nil
}

// runPatiently runs a transaction, and again for as long as it gives up on a lock.
func (s *Source) runPatiently(ctx context.Context, statements string) error {
	conn, err := s.pool.Acquire(ctx)
	if err != nil {
		return classify(err)
	}
	defer conn.Release()
	for tries := 0; ; tries++ {
		_, err := conn.Conn().PgConn().Exec(ctx, statements).ReadAll()
		if sqlState(err) != lockNotAvailable {
			return classify(err)
		}
		if _, err := conn.Conn().PgConn().Exec(ctx, "ROLLBACK").ReadAll(); err != nil {
			return classify(err)
		}
		if tries%60 == 0 {
			s.cfg.Log.Warn("waiting for transactions to end, so as to publish their table; look for long transactions in pg_stat_activity", "statements", statements)
		}
		if err := cdc.Sleep(ctx, time.Second); err != nil {
			return err
		}
	}
}

// soundVersions has, by major version, the first in which a slot always hears of a newly published table.
// Of 13 it is not certain that any does.
var soundVersions = map[int]int{13: 140000, 14: 140018, 15: 150013, 16: 160009, 17: 170005}

// addTable returns the statements of one transaction.
func (s *Source) addTable(name schema.Name) string {
	table := quote(name.Database, name.Table)
	add := "ALTER PUBLICATION " + quote(s.cfg.Publication) + " ADD TABLE ONLY " + table
	if s.version >= soundVersions[s.version/10000] {
		return add
	}
	// Such a server goes on leaving the table out if a transaction writes it across the publishing.
	// The lock rules that out. Other writers queue behind it, so it is not waited for long.
	return "BEGIN; SET LOCAL lock_timeout = '50ms'; LOCK TABLE " + table + " IN SHARE MODE; " + add + "; COMMIT"
}

func (s *Source) dropTable(name schema.Name) string {
	return "ALTER PUBLICATION " + quote(s.cfg.Publication) + " DROP TABLE ONLY " + quote(name.Database, name.Table)
}

func (s *Source) publishGenerated() string {
	return "ALTER PUBLICATION " + quote(s.cfg.Publication) + " SET (publish_generated_columns = stored)"
}

// withdraw looks at the catalog, and ends the publishing of any table whose updates it endangers.
func (s *Source) withdraw(ctx context.Context) error {
	latest, err := s.look(ctx)
	if err != nil || !s.ownsPublication {
		return err
	}
	for name, def := range latest.tables {
		if def.Member != 0 && s.endangers(name, def) {
			_, err := s.publish(ctx, nil)
			return err
		}
	}
	return nil
}
