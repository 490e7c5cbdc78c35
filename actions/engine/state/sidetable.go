package state

import (
	"encoding/json"

	"lakesync/schema"
)

// A side table is one that a job only appends to, beside its targets: the dead letters, or a target's changelog.
const (
	// DeadLetterTable takes the rejected rows of all jobs of a database.
	DeadLetterTable = schema.ReservedPrefix + "dead_letters"
	// ChangelogSuffix turns the name of a target into that of its changelog.
	ChangelogSuffix = "_changelog"

	DeadLetterKind = "dead letters"
	ChangelogKind  = "changelog"
)

// SideTable is stored in each commit of a side table.
type SideTable struct {
	Kind    string            `json:"journal"`
	Cursors map[string]Cursor `json:"targets"` // by target
	Repair  Repair            `json:"repair,omitzero"`
}

// Cursor is how far a side table has got for one target.
type Cursor struct {
	// Rows counts all that were ever added, so it also shows another run's commit.
	Rows int64 `json:"rows"`
	// Through is by address, since clones share an identity. It has several positions for one address only after a failover.
	Through map[string][]json.RawMessage `json:"through,omitempty"`
	// Unaudited is the target's count of that name, as far as a changelog has marked those changes.
	Unaudited int64 `json:"unaudited,omitempty"`
}

// Repair tells of the last repair that wrote to a changelog.
type Repair struct {
	Receipt string `json:"receipt"`
	// From is the sequence of its first change.
	From int64 `json:"from"`
}

// DecodeSideTable takes the state of any table. One that is no side table has no Kind.
func DecodeSideTable(stored json.RawMessage) SideTable {
	table := SideTable{Cursors: map[string]Cursor{}}
	_ = json.Unmarshal(stored, &table) // any other table's state leaves it as it is
	return table
}
