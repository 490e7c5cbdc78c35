package postgres

import (
	"context"
	_ "embed"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/jackc/pglogrepl"

	"lakesync/cdc"
	"lakesync/schema"
)

// catalog is what has been seen of the selected tables.
type catalog struct {
	mu sync.Mutex
	// fingerprint changes with any DDL.
	fingerprint string
	listing     cdc.Listing
	latest      *sighting
	// listed is the one that Tables answered from, with which a log begins.
	listed *sighting
}

// sighting is the definitions after all DDL up to some moment. Each differs from the one before.
type sighting struct {
	number int
	tables map[schema.Name]*definition
	// at covers that DDL.
	at   pglogrepl.LSN
	next atomic.Pointer[sighting]
	// isBeforeEnds is set once End answers with a position that no log had reached before it could know of this.
	isBeforeEnds atomic.Bool
}

//go:embed definitions.sql
var definitionsQuery string

const fingerprintQuery = `SELECT count(*) || ' ' || sum(hashtext(xmin::text)) FROM (
	SELECT xmin FROM pg_class UNION ALL SELECT xmin FROM pg_attribute WHERE attrelid >= 16384 AND attnum > 0 UNION ALL SELECT xmin FROM pg_index
	UNION ALL SELECT xmin FROM pg_inherits UNION ALL SELECT xmin FROM pg_namespace UNION ALL SELECT xmin FROM pg_enum
	UNION ALL SELECT xmin FROM pg_description WHERE objoid >= 16384 UNION ALL SELECT xmin FROM pg_publication UNION ALL SELECT xmin FROM pg_publication_rel) rows`

// look returns the present definitions.
func (s *Source) look(ctx context.Context) (*sighting, error) {
	c := &s.catalog
	c.mu.Lock()
	defer c.mu.Unlock()
	var fingerprint string
	if err := s.row(ctx, fingerprintQuery, nil, &fingerprint); err != nil || fingerprint == c.fingerprint {
		return c.latest, err
	}
	listing, oids, err := s.listTables(ctx)
	if err != nil {
		return nil, err
	}
	seen := &sighting{number: 1}
	if seen.tables, err = s.definitions(ctx, oids...); err != nil {
		return nil, err
	}
	if c.latest == nil || !reflect.DeepEqual(seen.tables, c.latest.tables) {
		now, err := s.now(ctx, false)
		if err != nil {
			return nil, err
		}
		seen.at = now.LSN
		if seen.isBeforeEnds.Store(c.latest == nil); c.latest != nil {
			seen.number += c.latest.number
			c.latest.next.Store(seen)
		}
		c.latest = seen
	}
	c.fingerprint, c.listing = fingerprint, listing
	return c.latest, nil
}

func (s *Source) listTables(ctx context.Context) (listing cdc.Listing, selected []uint32, err error) {
	type named struct {
		schema.Name
		OID uint32
	}
	all, err := list[named](ctx, s, `SELECT json_build_object('database', nspname, 'table', relname, 'oid', c.oid::bigint)
		FROM pg_namespace n LEFT JOIN pg_class c ON relnamespace = n.oid AND relkind IN ('r', 'p') AND NOT relispartition
		WHERE nspname !~ '^pg_' AND nspname <> 'information_schema' ORDER BY nspname, relname`)
	if err != nil {
		return listing, nil, fmt.Errorf("list the tables of %s: %w", s.Address(), err)
	}
	for _, t := range all {
		listing.Databases = append(listing.Databases, t.Database)
		if inSchema, err := s.cfg.Selection.Databases.Match(t.Database); err != nil {
			return listing, nil, err
		} else if !inSchema || t.OID == 0 {
			continue
		}
		matched, err := s.cfg.Selection.Tables.Match(t.Table)
		if listing.Tables = append(listing.Tables, t.Table); err != nil {
			return listing, nil, err
		} else if matched {
			listing.Selected, selected = append(listing.Selected, t.Name), append(selected, t.OID)
		}
	}
	listing.Databases = slices.Compact(listing.Databases)
	return listing, selected, nil
}

func (s *Source) definitions(ctx context.Context, oids ...uint32) (map[schema.Name]*definition, error) {
	type named struct {
		schema.Name
		Definition *definition
	}
	found, err := list[named](ctx, s, definitionsQuery, oids, s.cfg.Publication)
	if err != nil {
		return nil, fmt.Errorf("describe the tables of %s: %w", s.Address(), err)
	}
	tables := map[schema.Name]*definition{}
	for _, t := range found {
		tables[t.Name] = t.Definition
	}
	return tables, nil
}

// Tables implements cdc.Database.
func (s *Source) Tables(ctx context.Context) (cdc.Listing, error) {
	_, err := s.look(ctx)
	c := &s.catalog
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listed = c.latest
	return c.listing, err
}

// Describe implements cdc.Source.
func (s *Source) Describe(ctx context.Context, names []schema.Name) (found []cdc.Found, _ error) {
	if len(names) == 0 {
		return nil, nil
	}
	latest, err := s.look(ctx)
	if err != nil {
		return nil, err
	}
	since, err := s.now(ctx, false)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		def := latest.tables[name]
		if def == nil {
			continue
		}
		t, err := s.newTable(name, def, latest.number)
		if err != nil {
			return nil, err
		}
		found = append(found, cdc.Found{Table: t, Since: since, Unfit: cdc.NotSetUp(s.unfit(name, def))})
	}
	return found, nil
}

// Start implements cdc.Database.
func (s *Source) Start(ctx context.Context, names []schema.Name) ([]cdc.Found, error) {
	found, err := s.Describe(ctx, names)
	for i := range found {
		found[i].WithoutCopy = s.cfg.WithoutCopy
	}
	return found, err
}
