package mongodb

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"unicode/utf8"

	"lakesync/cdc/mongodb/documents"
	"lakesync/schema"
)

// MostFields limits those of one collection in the mode Dynamic. Beyond it, the names are most likely data, and would have no end.
const MostFields = 1000

// inventory is what has been met in each collection's documents: by a sample, the copy or the log, in this run or an earlier one.
// It only grows. It is safe for concurrent use.
type inventory struct {
	mu           sync.Mutex
	byCollection map[string]contents
	changes      int
}

// contents is the part of a definition that comes from documents.
type contents struct {
	IDs documents.IDKind `json:"ids,omitempty"`
	// Fields are the top-level ones but for the id, in the order in which they were met. Only the mode Dynamic has any.
	Fields []string `json:"fields,omitempty"`
	// Excluded are the top-level fields that --excluding_columns has left out, up to MostFields of them.
	Excluded []string `json:"excluded,omitempty"`
}

// with returns the contents together with others, and whether those have added anything.
func (c contents) with(other contents) (_ contents, hasGrown bool) {
	joint := contents{IDs: cmp.Or(c.IDs, other.IDs), Fields: union(c.Fields, other.Fields), Excluded: union(c.Excluded, other.Excluded)}
	joint.Excluded = joint.Excluded[:min(len(joint.Excluded), MostFields)]
	return joint, joint.IDs != c.IDs || len(joint.Fields) > len(c.Fields) || len(joint.Excluded) > len(c.Excluded)
}

// union returns some names, and after them those of others that they lack.
func union(names, others []string) []string {
	names = slices.Clip(names)
	for _, name := range others {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// add takes what some documents have. It takes nothing if a field can be no column.
func (i *inventory) add(table schema.Name, met contents) error {
	const remedy = "leave such fields out with --excluding_columns, or sync whole documents with --mongodb_conf schema.start.mode=document"
	for _, field := range met.Fields {
		if field == "" || field == shardKeyColumn || !utf8.ValidString(field) {
			return fmt.Errorf("a document of %s has the field %q, which cannot be the name of a column; %s", table, field, remedy)
		}
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	joint, hasGrown := i.byCollection[table.Table].with(met)
	if len(joint.Fields) > MostFields {
		return fmt.Errorf("%s has more than %d top-level fields, among them %.100q; %s", table, MostFields, joint.Fields[MostFields], remedy)
	}
	if hasGrown {
		if i.byCollection == nil {
			i.byCollection = map[string]contents{}
		}
		i.byCollection[table.Table] = joint
		i.changes++
	}
	return nil
}

// extend returns a definition with all that has been met in its collection, and whether it lacked any of that.
func (i *inventory) extend(collection string, def definition) (_ definition, hasGrown bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	def.contents, hasGrown = def.with(i.byCollection[collection])
	return def, hasGrown
}

// excluded returns the fields that have been left out of any collection.
func (i *inventory) excluded() (fields []string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	for _, c := range i.byCollection {
		fields = union(fields, c.Excluded)
	}
	slices.Sort(fields)
	return fields
}

// version counts the changes so far.
func (i *inventory) version() int {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.changes
}
