package mongodb

import (
	"context"
	"encoding/hex"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"lakesync/cdc"
	"lakesync/cdc/mongodb/documents"
	"lakesync/schema"
)

// collection is an entry of listCollections.
type collection struct {
	Name, Type string
	Info       struct{ UUID bson.Binary }
	Options    struct {
		Capped bool
		Images struct{ Enabled bool } `bson:"changeStreamPreAndPostImages"`
	}
}

func (c collection) uuid() string { return hex.EncodeToString(c.Info.UUID.Data) }

// whyRowless returns why no stream has its changes, or "".
func (c collection) whyRowless() string {
	switch c.Type {
	case "collection":
		return ""
	case "timeseries":
		return "it is a time series, whose changes MongoDB leaves out of change streams"
	default:
		return "it is a " + c.Type
	}
}

// serversOwn matches the server's collections, and those that it fills before it renames them over a user's.
var serversOwn = regexp.MustCompile(`^(system\.|enxcol_\.|tmp\.agg_out\.|tmp[\w-]{5}\.(renameCollection|convertToCapped|create)\b)`)

func (s *Source) nameOf(collection string) schema.Name {
	return schema.Name{Database: s.cfg.Database, Table: collection}
}

func (s *Source) selects(collection string) (bool, error) {
	if collection == "" || serversOwn.MatchString(collection) {
		return false, nil
	}
	return s.cfg.Selection.Match(s.nameOf(collection))
}

// collections returns those that match a filter, by name.
func (s *Source) collections(ctx context.Context, filter bson.D) (map[string]collection, error) {
	var listed []collection
	cursor, err := s.database.ListCollections(ctx, filter)
	if err == nil {
		err = cursor.All(ctx, &listed)
	}
	if err != nil {
		return nil, fmt.Errorf("list the collections of %s: %w", s.Address(), s.classify(err))
	}
	byName := map[string]collection{}
	for _, c := range listed {
		if !serversOwn.MatchString(c.Name) {
			byName[c.Name] = c
		}
	}
	return byName, nil
}

// Tables implements cdc.Database.
func (s *Source) Tables(ctx context.Context) (cdc.Listing, error) {
	all, err := s.collections(ctx, bson.D{})
	if err != nil {
		return cdc.Listing{}, err
	}
	listing := cdc.Listing{Databases: []string{s.cfg.Database}, Tables: slices.Sorted(maps.Keys(all)), Rowless: map[schema.Name]string{}}
	for _, name := range listing.Tables {
		switch isSelected, err := s.selects(name); {
		case err != nil:
			return cdc.Listing{}, err
		case !isSelected:
		case all[name].whyRowless() != "":
			listing.Rowless[s.nameOf(name)] = all[name].whyRowless()
		default:
			listing.Selected = append(listing.Selected, s.nameOf(name))
		}
	}
	return listing, nil
}

// Start implements cdc.Database.
func (s *Source) Start(ctx context.Context, names []schema.Name) ([]cdc.Found, error) {
	found, err := s.Describe(ctx, names)
	if err != nil {
		return nil, err
	}
	for i, f := range found {
		found[i].WithoutCopy = s.cfg.WithoutCopy
		if s.cfg.StartTime.IsZero() {
			continue
		}
		// Cluster times have only whole seconds.
		start := s.at(timeOf(uint32(s.cfg.StartTime.Unix()), 0))
		if !f.Since.Covers(start) {
			return nil, schema.Usagef("scan.startup.timestamp-millis is %s, which is later than the last write to %s; to begin at the present, use scan.startup.mode=latest-offset",
				s.cfg.StartTime.UTC(), s.Address())
		}
		found[i].Since = start
	}
	return found, nil
}

// Describe implements cdc.Source. The position is taken first, so the log tells of any collection that is replaced meanwhile.
func (s *Source) Describe(ctx context.Context, names []schema.Name) (found []cdc.Found, err error) {
	if len(names) == 0 {
		return nil, nil
	}
	var bare, withoutImages []string
	for _, name := range names {
		bare = append(bare, name.Table)
	}
	since, err := s.now(ctx)
	if err != nil {
		return nil, err
	}
	present, err := s.collections(ctx, command("name", command("$in", bare)))
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		c, exists := present[name.Table]
		if !exists || name.Database != s.cfg.Database {
			continue
		}
		if reason := c.whyRowless(); reason != "" {
			s.cfg.Log.Warn("skipping a table", "table", name, "reason", reason)
			continue
		}
		t, err := s.describe(ctx, c)
		if err != nil {
			return nil, &cdc.TableError{Table: name, Err: err}
		}
		found = append(found, cdc.Found{Table: t, Since: since})
		if !c.Options.Images.Enabled {
			withoutImages = append(withoutImages, c.Name)
		}
	}
	if withoutImages != nil {
		s.cfg.Log.Info("the stream will not have the updated documents, so each is read from its collection; to spare those reads, "+enableImages(withoutImages[0]),
			"collections", schema.Enumerate(withoutImages))
	}
	return found, nil
}

func enableImages(collection string) string {
	return fmt.Sprintf("run db.runCommand({collMod: %q, changeStreamPreAndPostImages: {enabled: true}})", collection)
}

func (s *Source) describe(ctx context.Context, c collection) (*table, error) {
	shardKey, err := s.shardKeyOf(ctx, c.Name)
	if err != nil {
		return nil, fmt.Errorf("read the shard key of %s: %w", s.nameOf(c.Name), err)
	}
	def := definition{UUID: c.uuid(), Form: s.cfg.Form, Excluding: s.cfg.ExcludeColumns.Text(), ShardKey: shardKey, IsCapped: c.Options.Capped}
	if err := s.sample(ctx, c.Name); err != nil {
		return nil, err
	}
	def, _ = s.inventory.extend(c.Name, def)
	return s.newTable(s.nameOf(c.Name), def)
}

// shardKeyOf returns its fields other than the id. It asks the primary, since a secondary may not know of the key yet.
func (s *Source) shardKeyOf(ctx context.Context, name string) (fields []string, err error) {
	if !s.isSharded {
		return nil, nil
	}
	find := command("find", "collections", "filter", command("_id", s.cfg.Database+"."+name), "readConcern", command("level", "majority"))
	err = s.queryIn(ctx, s.database.Client().Database("config"), options.RunCmd(), find, func(entry bson.Raw) error {
		for field := range documents.Fields(entry.Lookup("key").Document()) {
			if string(field) != IDColumn {
				fields = append(fields, string(field))
			}
		}
		return nil
	})
	return fields, err
}
