package lakehouse

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

// Every commit rewrites all of a table's schemas and partition specs, so those that no listed snapshot uses expire.
// Iceberg numbers a new one after the highest that is listed. The highest therefore stay, and no id is given out twice.

const (
	// specsKey lists, in a snapshot's summary, the specs of its manifests. It is absent while the table has only one.
	specsKey = "lakesync.spec-ids"
	// formerPrefix begins the property with the columns of an expired schema that no later one has under the same name and type.
	// The schema's id follows. Files and side tables may still have such columns, and an erasure has to find them there.
	formerPrefix = "lakesync.former-columns."
)

// noteSpecs spares an expiry the reading of the snapshot's manifest list.
func noteSpecs(summary iceberg.Properties, manifests []iceberg.ManifestFile) {
	ids := []int{}
	for _, m := range manifests {
		ids = append(ids, int(m.PartitionSpecID()))
	}
	slices.Sort(ids)
	encoded, _ := json.Marshal(slices.Compact(ids)) // those are numbers
	summary[specsKey] = string(encoded)
}

// unusedSpecs returns none while a listed snapshot does not tell which it uses.
func (t *Table) unusedSpecs() (unused []int) {
	specs := t.metadata.PartitionSpecs()
	if len(specs) < 2 {
		return nil
	}
	newest := slices.MaxFunc(specs, func(a, b iceberg.PartitionSpec) int { return cmp.Compare(a.ID(), b.ID()) })
	lastNumbered := slices.MaxFunc(specs, func(a, b iceberg.PartitionSpec) int {
		return cmp.Or(cmp.Compare(a.LastAssignedFieldID(), b.LastAssignedFieldID()), cmp.Compare(a.ID(), b.ID()))
	})
	used := []int{t.metadata.DefaultPartitionSpec(), newest.ID(), lastNumbered.ID()}
	for _, b := range t.branches() {
		used = append(used, b.format.spec.ID())
	}
	for _, s := range t.metadata.Snapshots() {
		var ids []int
		if s.Summary == nil || json.Unmarshal([]byte(s.Summary.Properties[specsKey]), &ids) != nil {
			return nil
		}
		used = append(used, ids...)
	}
	for _, spec := range specs {
		if !slices.Contains(used, spec.ID()) {
			unused = append(unused, spec.ID())
		}
	}
	return unused
}

func newestFirst(a, b *iceberg.Schema) int { return cmp.Compare(b.ID, a.ID) }

// unusedSchemas takes the specs that expire with them. Each other spec keeps a schema that has its source columns.
func (t *Table) unusedSchemas(unusedSpecs []int) (unused []int) {
	schemas := slices.SortedFunc(slices.Values(t.metadata.Schemas()), newestFirst)
	if len(schemas) < 2 {
		return nil
	}
	used := map[int]bool{t.metadata.CurrentSchema().ID: true, schemas[0].ID: true}
	for _, s := range t.metadata.Snapshots() {
		if s.SchemaID != nil {
			used[*s.SchemaID] = true
		}
	}
	for _, spec := range t.metadata.PartitionSpecs() {
		i := slices.IndexFunc(schemas, func(s *iceberg.Schema) bool { return hasSources(s, spec) })
		if i >= 0 && !slices.Contains(unusedSpecs, spec.ID()) {
			used[schemas[i].ID] = true
		}
	}
	for _, s := range schemas {
		if !used[s.ID] {
			unused = append(unused, s.ID)
		}
	}
	return unused
}

func (t *Table) hasUnusedSchemas() bool {
	return len(t.unusedSpecs())+len(t.unusedSchemas(nil)) > 0
}

// schemaExpiry returns the updates that remove the unused schemas and specs, if any.
func (t *Table) schemaExpiry() (updates []table.Update, err error) {
	specs := t.unusedSpecs()
	if specs != nil {
		updates = append(updates, table.NewRemoveSpecUpdate(specs))
	}
	schemas := t.unusedSchemas(specs)
	if schemas == nil {
		return updates, nil
	}
	former, err := t.formerColumns(schemas)
	if len(former) > 0 {
		updates = append(updates, table.NewSetPropertiesUpdate(former))
	}
	return append(updates, table.NewRemoveSchemasUpdate(schemas)), err
}

// formerColumns returns the properties that stand for some schemas.
func (t *Table) formerColumns(expiring []int) (iceberg.Properties, error) {
	type column struct {
		id         int
		name, kind string
	}
	all, err := t.allSchemas()
	if err != nil {
		return nil, err
	}
	properties, inLater := iceberg.Properties{}, map[column]bool{}
	for _, s := range all {
		var own []iceberg.NestedField
		for _, f := range s.Fields() {
			c := column{f.ID, f.Name, f.Type.String()}
			if !inLater[c] {
				own = append(own, iceberg.NestedField{ID: f.ID, Name: f.Name, Type: f.Type, Required: f.Required})
			}
			inLater[c] = true
		}
		if own == nil || !slices.Contains(expiring, s.ID) {
			continue
		}
		encoded, err := json.Marshal(own)
		if err != nil {
			return nil, err
		}
		properties[formerPrefix+strconv.Itoa(s.ID)] = string(encoded)
	}
	return properties, nil
}

// allSchemas returns the listed ones and what is left of the expired, newest first.
func (t *Table) allSchemas() ([]*iceberg.Schema, error) {
	all, properties := slices.Clone(t.metadata.Schemas()), t.metadata.Properties()
	for _, key := range slices.Sorted(maps.Keys(properties)) {
		text, isFormer := strings.CutPrefix(key, formerPrefix)
		if !isFormer {
			continue
		}
		var fields []iceberg.NestedField
		id, err := strconv.Atoi(text)
		if err == nil {
			err = json.Unmarshal([]byte(properties[key]), &fields)
		}
		if err != nil {
			return nil, fmt.Errorf("the property %s of %s is damaged: %w", key, t, err)
		}
		all = append(all, iceberg.NewSchema(id, fields...))
	}
	slices.SortStableFunc(all, newestFirst)
	return all, nil
}
