package mongodb

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	"lakesync/cdc"
	"lakesync/schema"
)

// A bound lies just before an id in the collection's index. A filter such as {$gt: id} would match only the ids of that one's
// type. The options min and max go by the index's own order, which takes in all types.

// Order implements cdc.Copyable.
func (t *table) Order() string { return IDColumn }

// Estimate implements cdc.Copyable.
func (t *table) Estimate(ctx context.Context) (rows, bytes int64, err error) {
	return t.source.estimate(ctx, t.collection())
}

func storageStats(collection string) bson.D {
	stages := bson.A{command("$collStats", command("storageStats", bson.D{})), command("$project", command("storageStats", command("count", 1, "size", 1, "maxSize", 1)))}
	return command("aggregate", collection, "pipeline", stages, "cursor", bson.D{})
}

func (s *Source) estimate(ctx context.Context, collection string) (count, bytes int64, err error) {
	err = s.query(ctx, storageStats(collection), func(ofShard bson.Raw) error {
		count, bytes = count+ofShard.Lookup("storageStats", "count").AsInt64(), bytes+ofShard.Lookup("storageStats", "size").AsInt64()
		return nil
	})
	if hasCode(err, namespaceNotFound) { // the log tells of that
		return 0, 0, nil
	}
	return count, bytes, err
}

// find returns the command that reads the table's own collection, and fails on another of its name.
func (t *table) find(pairs ...any) bson.D {
	uuid, _ := hex.DecodeString(t.def.UUID) // collection.uuid has written it
	return append(command("find", t.collection(), "collectionUUID", bson.Binary{Subtype: bson.TypeBinaryUUID, Data: uuid}), command(pairs...)...)
}

func (t *table) findRange(r cdc.Range, pairs ...any) (bson.D, error) {
	find := t.find(append(pairs, "hint", command(IDColumn, 1))...)
	for option, bound := range map[string]cdc.Bound{"min": r.After, "max": r.Through} {
		if bound == cdc.Unbounded {
			continue
		}
		key, err := base64.RawStdEncoding.DecodeString(string(bound))
		if err != nil {
			return nil, fmt.Errorf("read a bound of the copy of %s: %w", t.schema.Name, err)
		}
		find = append(find, bson.E{Key: option, Value: bson.Raw(key)})
	}
	return find, nil
}

// Split implements cdc.Copyable.
func (t *table) Split(ctx context.Context, r cdc.Range, rows int64) (bound cdc.Bound, err error) {
	find, err := t.findRange(r, "projection", command(IDColumn, 1), "sort", command(IDColumn, 1), "skip", rows, "limit", 1)
	if err != nil {
		return cdc.Unbounded, err
	}
	start, _ := base64.RawStdEncoding.DecodeString(string(r.After)) // findRange has read it
	err = t.source.query(ctx, find, func(key bson.Raw) error {
		// Each shard may have the first id.
		if len(start) == 0 || idText(start) != idText(key) {
			bound = cdc.Bound(base64.RawStdEncoding.EncodeToString(key))
		}
		return nil
	})
	return bound, err
}

// errNewFields is explained by the event that the log delivers for them.
var errNewFields = errors.New("some documents have fields that the target has yet to get")

// Read implements cdc.Copyable.
func (t *table) Read(ctx context.Context, r cdc.Range, emit func(schema.Rows) error) error {
	if t.isOutdated() {
		return fmt.Errorf("%s has yet to be copied again: %s", t.schema.Name, outdatedCause)
	}
	find, err := t.findRange(r, "readConcern", t.source.readConcern(t.snapshotLevel(), 0))
	if err != nil {
		return err
	}
	maker, rows := t.newRowMaker(), syntax.NewRows(t.schema)
	row := maker.newCells()
	err = t.source.query(ctx, find, func(document bson.Raw) error {
		// The rest is only looked at, so that one more read is enough.
		if !maker.fits() {
			maker.look(document)
			if len(maker.met.Fields) > MostFields {
				return maker.report()
			}
			return nil
		}
		if maker.fill(row, document); !maker.fits() {
			return nil
		}
		maker.add(rows, row, document)
		return rows.EmitIfFull(emit)
	})
	switch {
	case err != nil:
		return err
	case !maker.fits():
		return cmp.Or(maker.report(), errNewFields)
	}
	return rows.EmitRest(emit)
}

// snapshotLevel is the read concern that comes nearest to one instant. Before MongoDB 8, a capped collection has no snapshots.
func (t *table) snapshotLevel() string {
	if t.def.IsCapped {
		return "majority"
	}
	return "snapshot"
}
