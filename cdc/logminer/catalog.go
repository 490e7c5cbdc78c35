package logminer

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"regexp"
	"slices"

	"lakesync/cdc"
	"lakesync/schema"
)

// object tells a table from another of its name, and from itself before some DDL.
type object struct {
	ID      int64  `json:"id"`
	LastDDL string `json:"last_ddl"`
}

// catalog has the tables of the selected schemas.
type catalog map[schema.Name]object

// definition is what is stored of a table.
type definition struct {
	object
	Columns []column `json:"columns"`
	Key     []string `json:"key,omitempty"`
	// Deferrable means that two rows may have one key until a transaction ends.
	Deferrable bool `json:"deferrable,omitempty"`
	// Archives means that the table has an archiveState.
	Archives bool `json:"archives,omitempty"`
	// Revision is zero in the definitions that the first release stored.
	Revision int `json:"revision,omitempty"`
}

type column struct {
	Name      string `json:"name"`
	Type      string `json:"type"`
	Length    int    `json:"length,omitempty"`
	Precision int32  `json:"precision,omitempty"`
	Scale     *int32 `json:"scale,omitempty"`
	Virtual   bool   `json:"virtual,omitempty"`
}

var typeArguments = regexp.MustCompile(`\([\d, ]*\)`)

func (c column) bareType() string { return typeArguments.ReplaceAllString(c.Type, "") }

func (c column) scale() int32 { return *cmp.Or(c.Scale, new(int32)) }

const objectsQuery = `SELECT t.TABLE_NAME, o.OBJECT_ID, TO_CHAR(o.LAST_DDL_TIME, 'YYYY-MM-DD HH24:MI:SS')
	FROM ALL_TABLES t JOIN ALL_OBJECTS o ON o.OWNER = t.OWNER AND o.OBJECT_NAME = t.TABLE_NAME AND o.OBJECT_TYPE = 'TABLE'
	WHERE t.TEMPORARY = 'N' AND (t.IOT_TYPE IS NULL OR t.IOT_TYPE = 'IOT') AND t.TABLE_NAME NOT LIKE 'BIN$%' AND t.OWNER = ?`

// look lists all schemas, and the tables of the selected ones.
func (s *Source) look(ctx context.Context) (owners []string, tables catalog, err error) {
	var name schema.Name
	var o object
	err = s.each(ctx, s.local, "SELECT DISTINCT OWNER FROM ALL_TABLES ORDER BY OWNER", nil, []any{&name.Database}, func() error {
		owners = append(owners, name.Database)
		return nil
	})
	tables = catalog{}
	for _, name.Database = range owners {
		selected, failure := s.cfg.Selection.Databases.Match(name.Database)
		err = cmp.Or(err, failure)
		if err == nil && selected {
			err = s.each(ctx, s.local, objectsQuery, []any{name.Database}, []any{&name.Table, &o.ID, nullable(&o.LastDDL)}, func() error {
				tables[name] = o
				return nil
			})
		}
	}
	if err != nil {
		return nil, nil, fmt.Errorf("list the tables of %s: %w", s.Address(), err)
	}
	return owners, tables, nil
}

// Tables implements cdc.Database.
func (s *Source) Tables(ctx context.Context) (listing cdc.Listing, err error) {
	if listing.Databases, s.listed, err = s.look(ctx); err != nil {
		return listing, err
	}
	for name := range s.listed {
		listing.Tables = append(listing.Tables, name.Table)
		if selected, err := s.cfg.Selection.Match(name); err != nil {
			return listing, err
		} else if selected {
			listing.Selected = append(listing.Selected, name)
		}
	}
	slices.SortFunc(listing.Selected, func(a, b schema.Name) int { return cmp.Compare(a.String(), b.String()) })
	return listing, cmp.Or(s.cfg.Selection.Databases.CheckCase(listing.Databases), s.cfg.Selection.Tables.CheckCase(listing.Tables))
}

// define returns nil if there is no such table.
func (s *Source) define(ctx context.Context, name schema.Name) (*definition, error) {
	def := definition{Revision: 1}
	var c column
	var text, deferrable string
	args := []any{name.Database, name.Table}
	err := s.row(ctx, s.local, objectsQuery+" AND t.TABLE_NAME = ?", args, &text, &def.ID, nullable(&def.LastDDL))
	if err == nil {
		err = s.each(ctx, s.local, s.columns, args, []any{&c.Name, &c.Type, nullable(&c.Length), nullable(&c.Precision), &c.Scale, nullable(&text)}, func() error {
			c.Virtual = text == "YES"
			if c.Type == "DATE" && s.datesHaveTime {
				c.Type = "TIMESTAMP"
			}
			if c.Name == archiveState {
				def.Archives = true
			} else {
				def.Columns = append(def.Columns, c)
			}
			return nil
		})
	}
	if err == nil {
		err = s.each(ctx, s.local, `SELECT c.COLUMN_NAME, k."DEFERRABLE" FROM ALL_CONSTRAINTS k JOIN ALL_CONS_COLUMNS c ON c.OWNER = k.OWNER AND c.CONSTRAINT_NAME = k.CONSTRAINT_NAME
			WHERE k.OWNER = ? AND k.TABLE_NAME = ? AND k.CONSTRAINT_TYPE = 'P' AND k.STATUS = 'ENABLED' ORDER BY c.POSITION`, args, []any{&text, nullable(&deferrable)}, func() error {
			def.Key, def.Deferrable = append(def.Key, text), deferrable == "DEFERRABLE"
			return nil
		})
	}
	if err != nil {
		return nil, fmt.Errorf("describe %s: %w", name, err)
	} else if def.ID == 0 || def.Columns == nil {
		return nil, nil
	}
	return &def, nil
}

// Describe implements cdc.Source. A definition holds from a position if it was the same before and after.
func (s *Source) Describe(ctx context.Context, names []schema.Name) (found []cdc.Found, err error) {
	var since cdc.Position
	var before []*definition
	for len(names) > 0 {
		after := make([]*definition, len(names))
		for i, name := range names {
			if after[i], err = s.define(ctx, name); err != nil {
				return nil, err
			}
		}
		if reflect.DeepEqual(before, after) {
			break
		}
		before = after
		if since, err = s.Now(ctx); err != nil {
			return nil, err
		}
	}
	for i, def := range before {
		if def == nil {
			continue
		}
		t, err := s.newTable(names[i], def)
		if err != nil {
			return nil, err
		}
		unfit, err := t.unfit(ctx)
		if err != nil {
			return nil, err
		}
		found = append(found, cdc.Found{Table: t, Since: since, Unfit: cdc.NotSetUp(unfit)})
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
