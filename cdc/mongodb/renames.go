package mongodb

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"lakesync/cdc"
	"lakesync/schema"
)

// $rename can put a masked or excluded field under a name that no pattern matches. A new field may be met long before the log gets to
// that update: by the copy, or in a document that was read from the present. So the rest of the stream is searched before a table gets one.

// fieldRenames has the updates that both remove and set top-level fields, as $rename does.
type fieldRenames struct {
	source *Source
	// through is the time up to which the stream has been searched.
	through clusterTime
	// removed has, for each field that such an update has set, those that it has removed.
	removed map[collectionField][]string
}

type collectionField struct{ collection, field string }

// formerNames returns the fields that may have been renamed to some new ones of a table since some time. It fails if one of them is excluded.
func (r *fieldRenames) formerNames(ctx context.Context, t *table, added []string, since clusterTime) (former []string, err error) {
	if len(added) == 0 || !r.source.cfg.HasSecrets {
		return nil, nil
	}
	if err := r.search(ctx, since); err != nil {
		return nil, err
	}
	for _, field := range added {
		for _, old := range r.removed[collectionField{t.collection(), field}] {
			if isExcluded, _ := r.source.excludes(t.collection(), old); isExcluded {
				return nil, &cdc.TableError{Table: t.schema.Name, Err: fmt.Errorf(
					"the excluded field %s of %s may have been renamed to %s\nadd the new name to --excluding_columns; or, to sync it, run once with --recopy %s",
					old, t.schema.Name, field, schema.ShellPattern(t.collection()))}
			}
			former = append(former, old)
		}
	}
	return former, nil
}

// search reads the stream from some time to its end, but no part of it twice.
func (r *fieldRenames) search(ctx context.Context, since clusterTime) error {
	latest, err := r.source.latest(ctx)
	from := max(since, r.through)
	if err != nil || latest <= from {
		return err
	}
	events := &stream{
		source: r.source, at: r.source.at(from), outline: changedFields,
		filter: command("$or", bson.A{command("updateDescription.removedFields.0", command("$exists", true)), command("operationType", "invalidate")}),
	}
	if err := events.scan(ctx, latest, r.note); err != nil {
		return err
	}
	r.through = latest
	return nil
}

// changedFields is the outline of an update with the paths that it has removed and set.
var changedFields = command("removed", "$updateDescription.removedFields", "set", fieldNames("$updateDescription.updatedFields"))

// fieldNames is the aggregation expression for those of a document.
func fieldNames(document string) bson.D {
	return command("$map", command("input", command("$objectToArray", document), "in", "$$this.k"))
}

func (r *fieldRenames) note(e *event) (more bool) {
	if isSelected, _ := r.source.selects(e.collection); !isSelected { // the listing has met any error
		return true
	}
	for _, path := range e.set {
		field, _, _ := strings.Cut(path, ".")
		key := collectionField{e.collection, field}
		for _, old := range e.removed {
			if known := r.removed[key]; !strings.Contains(old, ".") && !slices.Contains(known, old) {
				r.removed[key] = append(known, old)
			}
		}
	}
	return true
}
