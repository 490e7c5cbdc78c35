package omission

import (
	"encoding/json"
	"maps"
	"slices"

	"lakesync/cdc"
	"lakesync/schema"
)

// A run keeps track of mostTracked keys. Every commit of the target stores mostStored of them.
const mostTracked, mostStored = 1 << 16, 100

// Missing is the rows of a table that its target lacks because they stayed incomplete.
// A row counts until a change brings it whole, or deletes it. The zero value has none.
type Missing struct {
	// keys are JSON objects of the columns that identify a row.
	keys map[string]struct{}
	// untracked means that there are others, of which nothing would show that they have come.
	untracked bool
}

// IsZero reports whether no row is missing.
func (m Missing) IsZero() bool { return len(m.keys) == 0 && !m.untracked }

// Observe takes changes that have been completed as far as they can be. key names the columns
// that identify a row in the target, and is nil if none do. It reports whether the missing rows have changed.
func (m *Missing) Observe(table *schema.Table, key []string, changes cdc.Changes) (changed bool) {
	if len(m.keys)+len(changes.Omissions) == 0 {
		return false
	}
	if key == nil {
		m.untracked = true
		return true
	}
	if m.keys == nil {
		m.keys = map[string]struct{}{}
	}
	incomplete := changes.Incomplete()
	for row, op := range changes.Ops {
		isIncomplete := incomplete != nil && incomplete[row]
		if op == cdc.UpdateBefore || len(m.keys) == 0 && !isIncomplete {
			continue
		}
		document := table.Document(changes.Rows, row, key...)
		switch _, isMissing := m.keys[document]; {
		case isMissing == isIncomplete:
			continue
		case isMissing:
			delete(m.keys, document)
		case len(m.keys) < mostTracked:
			m.keys[document] = struct{}{}
		default:
			m.untracked = true
		}
		changed = true
	}
	return changed
}

// IsTracked reports whether sending the rows again is enough to show that they have come.
func (m Missing) IsTracked() bool { return !m.untracked && len(m.keys) <= mostStored }

// Keys returns those that are known, in order.
func (m Missing) Keys() []string { return slices.Sorted(maps.Keys(m.keys)) }

type storedMissing struct {
	Keys      []string `json:"keys,omitempty"`
	Untracked bool     `json:"untracked,omitempty"`
}

// MarshalJSON implements json.Marshaler.
func (m Missing) MarshalJSON() ([]byte, error) {
	keys := m.Keys()
	return json.Marshal(storedMissing{Keys: keys[:min(len(keys), mostStored)], Untracked: !m.IsTracked()})
}

// UnmarshalJSON implements json.Unmarshaler.
func (m *Missing) UnmarshalJSON(text []byte) error {
	var stored storedMissing
	if err := json.Unmarshal(text, &stored); err != nil {
		return err
	}
	*m = Missing{keys: map[string]struct{}{}, untracked: stored.Untracked}
	for _, key := range stored.Keys {
		m.keys[key] = struct{}{}
	}
	return nil
}
