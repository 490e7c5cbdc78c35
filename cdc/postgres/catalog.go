package postgres

import (
	"context"
	_ "embed"
	"errors"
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
	latest      *catalogPoll
	// listed is the one that Tables answered from, with which a log begins.
	listed *catalogPoll
	// textArrays has the columnID of each array column that a value has made text.
	textArrays sync.Map
}

// outdate has the next look end in a new poll, though there has been no DDL.
func (c *catalog) outdate() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fingerprint = ""
}

// catalogPoll is the definitions after all DDL up to some moment.
type catalogPoll struct {
	// number counts from 0.
	number int
	tables map[schema.Name]*definition
	// at covers that DDL.
	at   pglogrepl.LSN
	next atomic.Pointer[catalogPoll]
	// outlivedWriters is set once the transactions that were open at that moment are known to have ended.
	outlivedWriters atomic.Bool
}

//go:embed definitions.sql
var definitionsQuery string

const fingerprintQuery = `SELECT count(*) || ' ' || sum(hashtext(xmin::text)) FROM (
	SELECT xmin FROM pg_class UNION ALL SELECT xmin FROM pg_attribute WHERE attrelid >= 16384 AND attnum > 0 UNION ALL SELECT xmin FROM pg_index
	UNION ALL SELECT xmin FROM pg_inherits UNION ALL SELECT xmin FROM pg_namespace UNION ALL SELECT xmin FROM pg_enum
	UNION ALL SELECT xmin FROM pg_description WHERE objoid >= 16384 UNION ALL SELECT xmin FROM pg_publication UNION ALL SELECT xmin FROM pg_publication_rel
	UNION ALL SELECT xmin FROM pg_publication_namespace n) rows`

// look returns the present definitions.
func (s *Source) look(ctx context.Context) (*catalogPoll, error) {
	c := &s.catalog
	c.mu.Lock()
	defer c.mu.Unlock()
	var fingerprint string
	if err := s.row(ctx, s.portable(fingerprintQuery), nil, &fingerprint); err != nil || fingerprint == c.fingerprint {
		return c.latest, err
	}
	listing, oids, err := s.listTables(ctx)
	if err != nil {
		return nil, err
	}
	seen := &catalogPoll{}
	if seen.tables, err = s.definitions(ctx, oids...); err != nil {
		return nil, err
	}
	if c.fingerprint == "" || !reflect.DeepEqual(seen.tables, c.latest.tables) {
		now, err := s.now(ctx)
		if err != nil {
			return nil, err
		}
		seen.at = now.LSN
		if c.latest != nil {
			seen.number = c.latest.number + 1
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
		OID         uint32
		OfExtension bool
	}
	all, err := list[named](ctx, s, `SELECT json_build_object('database', nspname, 'table', relname, 'oid', c.oid::bigint,
			'ofExtension', EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e'))
		FROM pg_namespace n LEFT JOIN pg_class c ON relnamespace = n.oid AND relkind IN ('r', 'p') AND NOT relispartition
		WHERE nspname !~ '^pg_' AND nspname <> 'information_schema' ORDER BY nspname, relname`)
	if err != nil {
		return listing, nil, fmt.Errorf("list the tables of %s: %w", s.Address(), err)
	}
	listing.Unselected = map[schema.Name]string{}
	for _, t := range all {
		listing.Databases = append(listing.Databases, t.Database)
		if t.OID == 0 {
			continue
		}
		inSchema, schemaErr := s.cfg.Selection.Databases.Match(t.Database)
		excluded, exclusionErr := s.cfg.Selection.Databases.Exclude.Match(t.Database)
		matched, tableErr := s.cfg.Selection.Tables.Match(t.Table)
		isSelected, err := s.cfg.Selection.Match(t.Name)
		if err := errors.Join(schemaErr, exclusionErr, tableErr, err); err != nil {
			return listing, nil, err
		}
		if inSchema {
			listing.Tables = append(listing.Tables, t.Table)
		}
		if isSelected {
			listing.Selected, selected = append(listing.Selected, t.Name), append(selected, t.OID)
		} else if matched && s.cfg.NamesOtherSchemas && !excluded && !t.OfExtension {
			listing.Unselected[t.Name] = inOtherSchema
		}
	}
	listing.Databases = slices.Compact(listing.Databases)
	return listing, selected, nil
}

const inOtherSchema = "it is not in the schema public; --postgres_conf 'schema-name=.*' selects every schema"

func (s *Source) definitions(ctx context.Context, oids ...uint32) (map[schema.Name]*definition, error) {
	type named struct {
		schema.Name
		Definition *definition
	}
	found, err := list[named](ctx, s, s.portable(definitionsQuery), oids, s.cfg.Publication, s.ownsPublication)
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
	if err == nil && len(c.listing.Selected) == 0 && len(c.listing.Unselected) > 0 {
		var others []string
		for name := range c.listing.Unselected {
			others = append(others, name.String())
		}
		err = schema.Usagef("the schema public has no selected table, but other schemas have %s; name those schemas in --postgres_conf schema-name", schema.Enumerate(schema.Distinct(others)))
	}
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
	since, err := s.now(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		def := s.catalog.withTextArrays(latest.tables[name])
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
