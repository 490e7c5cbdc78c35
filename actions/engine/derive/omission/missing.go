package omission

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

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
// that identify a row in the target, and is nil if none do.
func (m *Missing) Observe(table *schema.Table, key []string, changes cdc.Changes) {
	if len(m.keys)+len(changes.Omissions) == 0 {
		return
	}
	if key == nil {
		m.untracked = true
		return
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
		case isMissing:
			delete(m.keys, document)
		case len(m.keys) < mostTracked:
			m.keys[document] = struct{}{}
		default:
			m.untracked = true
		}
	}
}

// IsTracked reports whether sending the rows again is enough to show that they have come.
func (m Missing) IsTracked() bool { return !m.untracked && len(m.keys) <= mostStored }

// Explain names some of a target's missing rows, and the remedy. deadLetters is the table that has what their messages say.
func (m Missing) Explain(target, deadLetters string) string {
	const mostNamed = 3
	rows := "some rows"
	if keys := m.Keys(); len(keys) > mostNamed {
		rows = "the rows " + strings.Join(keys[:mostNamed], ", ") + " and others"
	} else if len(keys) > 0 {
		rows = "the rows " + strings.Join(keys, ", ")
	}
	remedy := "have the producer send the table again"
	if !m.IsTracked() {
		remedy += ", and then run once with --recopy " + schema.ShellPattern(target) + "; a table without a key needs --primary_keys too"
	}
	return fmt.Sprintf("its target lacks %s: their messages leave out values, and no earlier row has them; %s has what they say\n"+
		"%s; or pass --on_bad_row dead_letter to do without such rows", rows, deadLetters, remedy)
}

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
