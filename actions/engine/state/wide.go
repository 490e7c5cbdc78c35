package state

import (
	"cmp"
	"encoding/json"

	"lakesync/schema"
	"lakesync/schema/join"
)

// Wide is the part of a Target that only a wide table has. Such a table has no routes.
type Wide struct {
	// Query and Plan are the digests of its query, by itself and as bound to the inputs. The text is not stored, since its literals may be secret.
	Query string `json:"query"`
	Plan  string `json:"plan"`
	// Stages is as in join.Plan.
	Stages string `json:"stages"`
	// Tables has those of the query, the root first.
	Tables []WideInput `json:"tables"`
	// Through is as in Cursor. It is how far the wide table had the logs' changes when its rows last changed.
	Through map[string][]json.RawMessage `json:"through,omitempty"`
	// Build is nil if all rows are built.
	Build *WideBuild `json:"build,omitempty"`
	Phase Phase      `json:"phase"`
}

// WideBuild is how far the build of a wide table has got. It is never changed in place.
type WideBuild struct {
	// Next is the lowest prefix of the keys that are left.
	Next uint64 `json:"next"`
	// Mends means that the build compares the rows that the table has. Otherwise it fills an empty branch, which is the staging branch if IsStaged.
	Mends    bool `json:"mends,omitempty"`
	IsStaged bool `json:"staged,omitempty"`
	// RootMayDiffer is as in wide.Comparison. NeedsReset means that the changelog may lack changes, as when some rows have differed.
	RootMayDiffer bool `json:"root_may_differ,omitempty"`
	NeedsReset    bool `json:"has_mended,omitempty"`
}

// WideInput tells an erasure which rows of a wide table have the values of an input's row.
type WideInput struct {
	Target string `json:"target"`
	// Parent is as in join.Table.
	Parent int `json:"parent"`
	// Key has an element for each field of the target's key.
	Key []WideKeyField `json:"key"`
}

// WideKeyField is a field of an input's key.
type WideKeyField struct {
	Name string `json:"name"`
	// InParent names the parent's field that has its values, and InWide the wide table's. Either may be empty.
	InParent string `json:"in_parent,omitempty"`
	InWide   string `json:"in_wide,omitempty"`
	// IsCollated means that texts match which are not identical.
	IsCollated bool `json:"collated,omitempty"`
}

// DescribeJoins returns Wide.Tables.
func DescribeJoins(plan *join.Plan) (inputs []WideInput) {
	for _, table := range plan.Tables {
		in := WideInput{Target: table.Input, Parent: table.Parent}
		for i, key := range table.Key {
			field := WideKeyField{Name: table.Fields[i].Name, InWide: plan.OutputOf(table, i), IsCollated: key.Collation != nil}
			if table.Parent >= 0 && key.InParent >= 0 {
				parent := plan.Tables[table.Parent]
				field.InParent, field.InWide = parent.Fields[key.InParent].Name, cmp.Or(field.InWide, plan.OutputOf(parent, key.InParent))
			}
			in.Key = append(in.Key, field)
		}
		inputs = append(inputs, in)
	}
	return inputs
}

// Inputs names the targets that the wide table reads.
func (w *Wide) Inputs() (targets []string) {
	for _, table := range w.Tables {
		targets = append(targets, table.Target)
	}
	return schema.Distinct(targets)
}
