package status

import (
	"lakesync/actions/engine/state"
	"lakesync/schema"
)

// The JSON names in this file are promised to scripts.

// Summary is what a run did.
type Summary struct {
	Outcome
	CopiedRows   int64 `json:"copied_rows"`
	Changes      int64 `json:"changes"`
	Transactions int64 `json:"transactions"`
	Commits      int64 `json:"commits"`
	DeadLetters  int64 `json:"dead_letters"`
	// NulledValues counts zero dates and invalid values by column.
	NulledValues map[string]int64 `json:"nulled_values"`
}

// Outcome is how a round has left a job.
type Outcome struct {
	Job       string            `json:"job"`
	Database  string            `json:"database"`
	Positions map[string]string `json:"positions"` // by server
	Tables    []TableSummary    `json:"tables"`
	Skipped   []Skipped         `json:"skipped"`
	// Unsynced has those of Skipped that the user has not chosen to leave out, and the tables of which rows are missing.
	Unsynced []Skipped `json:"unsynced"`
	Paused   []Skipped `json:"paused"`
	// AtBoundary has the targets that stand at a boundary of their logs.
	AtBoundary map[string]bool `json:"-"`
	// Current means that all is applied that was logged before the attempt began.
	Current bool `json:"-"`
	// HasStream is cdc.Assignment.Has, for a job that reads streams.
	HasStream func(address string) bool `json:"-"`
}

// TableSummary is what a run did to one target.
type TableSummary struct {
	Target      string      `json:"target"`
	Sources     []string    `json:"sources"`
	Phase       state.Phase `json:"phase"`
	Consistent  bool        `json:"consistent"`
	CopiedRows  int64       `json:"copied_rows"`
	Changes     int64       `json:"changes"`
	DeadLetters int64       `json:"dead_letters"`
	// NulledRows counts those of the dead letters whose rows were synced without a value.
	NulledRows int64 `json:"nulled_rows"`
}

// Skipped is a selected table that is not synced.
type Skipped struct {
	Table  string `json:"table"`
	Reason string `json:"reason"`
}

// Plan is what a run would do.
type Plan struct {
	Job      string       `json:"job"`
	Database string       `json:"database"`
	Tables   []TargetPlan `json:"tables"`
	Skipped  []Skipped    `json:"skipped"`
	// Paused has the targets that it would leave as they are, after an error.
	Paused []Skipped `json:"paused"`
	// Shortfall is the error with which the run would end, if any.
	Shortfall error `json:"-"`
}

// TargetPlan is what a run would do to one target.
type TargetPlan struct {
	Target  string   `json:"target"`
	Sources []string `json:"sources"`
	// Table is the target's name with its database.
	Table string `json:"table"`
	// Stages has, for each source that has any, its masks, projections and filters.
	Stages map[string][]string `json:"stages,omitempty"`
	// Action is "create", "copy", "recopy", "rewrite" or "resume".
	Action string `json:"action"`
	LayoutPlan
}

// LayoutPlan is the shape of a table.
type LayoutPlan struct {
	Columns   []ColumnPlan `json:"columns"`
	Key       []string     `json:"key"`
	Partition []string     `json:"partition"`
}

// PlanOf describes a layout.
func PlanOf(layout *schema.Layout) LayoutPlan {
	p := LayoutPlan{Key: []string{}, Partition: []string{}}
	for _, f := range layout.Fields {
		p.Columns = append(p.Columns, ColumnPlan{Name: f.Name, Type: f.Type.String(), Required: f.Required})
	}
	if layout.Mode == schema.Upsert {
		p.Key = layout.Key
	}
	for _, partition := range layout.Partition {
		p.Partition = append(p.Partition, partition.String())
	}
	return p
}

// ColumnPlan is a column of a target.
type ColumnPlan struct {
	Name     string `json:"name"`
	Type     string `json:"type"`
	Required bool   `json:"required"`
}
