package state

import (
	"encoding/json"
	"time"

	"lakesync/schema"
)

const (
	// HistorySuffix turns the name of a target into that of its history.
	HistorySuffix = "_history"
	// HistoryKind tells a history from the side tables, whose state has the same name for theirs.
	HistoryKind = "history"
)

// History is stored in each commit of a target's history.
type History struct {
	Kind string `json:"journal"`
	// Through is as in Cursor. It is how far the history has the logs' changes.
	Through map[string][]json.RawMessage `json:"through,omitempty"`
	// Comparisons counts how often the history has been compared with its target, which stores the same count. Any other count
	// there means that one of the two has been committed without the other.
	Comparisons int64 `json:"comparisons"`
	// StaleSince, unless zero, is when the target's rows changed in a way that the history has yet to get from a comparison.
	StaleSince time.Time `json:"stale_since,omitzero"`
	// FieldOf is as in schema.History, for the target whose UUID is Target.
	Target  string                            `json:"target"`
	FieldOf map[schema.FieldID]schema.FieldID `json:"field_of"`
}

// DecodeHistory takes the state of any table. One that is no history has another Kind.
func DecodeHistory(stored json.RawMessage) (h History) {
	_ = json.Unmarshal(stored, &h) // any other table's state leaves it without the kind
	return h
}
