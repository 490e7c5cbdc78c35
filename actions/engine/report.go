package engine

import (
	"slices"

	"lakesync/cdc"
	"lakesync/schema"
)

// The JSON names in this file are promised to scripts.

// Summary is what a run did.
type Summary struct {
	outcome
	CopiedRows   int64 `json:"copied_rows"`
	Changes      int64 `json:"changes"`
	Transactions int64 `json:"transactions"`
	Commits      int64 `json:"commits"`
	DeadLetters  int64 `json:"dead_letters"`
	// NulledValues counts zero dates and invalid values by column.
	NulledValues map[string]int64 `json:"nulled_values"`
}

type outcome struct {
	Job       string            `json:"job"`
	Database  string            `json:"database"`
	Positions map[string]string `json:"positions"` // by server
	Tables    []TableSummary    `json:"tables"`
	Skipped   []Skipped         `json:"skipped"`
	// Unsynced has those of Skipped that the user has not chosen to leave out, and the tables of which rows are missing.
	Unsynced []Skipped `json:"unsynced"`
	Paused   []Skipped `json:"paused"`
	// settled has the targets that stand at a boundary.
	settled map[string]bool
	// current is as isCurrent.
	current bool
	// share is the run's.
	share cdc.Assignment
}

// TableSummary is what a run did to one target.
type TableSummary struct {
	Target      string     `json:"target"`
	Sources     []string   `json:"sources"`
	Phase       TablePhase `json:"phase"`
	Consistent  bool       `json:"consistent"`
	CopiedRows  int64      `json:"copied_rows"`
	Changes     int64      `json:"changes"`
	DeadLetters int64      `json:"dead_letters"`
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
	// Action is "create", "copy", "recopy" or "resume".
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

func (t *target) sources() []string {
	labels := make([]string, len(t.shards))
	for i, sh := range t.shards {
		labels[i] = sh.label
	}
	return labels
}

func (r *run) outcome() outcome {
	o := outcome{
		Job: r.Job, Database: r.Lake.Database, Positions: map[string]string{}, Skipped: r.skips.all(), Unsynced: r.skips.unsynced(), Paused: []Skipped{},
		Tables: []TableSummary{}, share: r.share,
		settled: map[string]bool{}, current: r.isCurrent(),
	}
	o.Unsynced = append(o.Unsynced, incompleteTables(r.sortedTargets())...)
	for _, name := range r.pauses.names() {
		o.Paused = append(o.Paused, Skipped{Table: name, Reason: r.pauses.causes[name].Error()})
	}
	for _, s := range r.servers {
		o.Positions[s.Address()] = s.at.String()
	}
	for _, t := range r.sortedTargets() {
		c := t.condition()
		o.Tables = append(o.Tables, TableSummary{Target: t.name, Sources: t.sources(), Phase: c.phase(), Consistent: c.isConsistent()})
		if c.isAtBoundary() {
			o.settled[t.name] = true
		}
	}
	return o
}

func (r *run) describe() *Plan {
	r.warnOfHazards()
	plan := &Plan{Job: r.Job, Database: r.Lake.Database, Tables: []TargetPlan{}, Skipped: r.skips.all()}
	var notes Notes
	outcome := r.outcome()
	notes.take(outcome)
	plan.Paused, plan.Shortfall = outcome.Paused, notes.ShortfallError()
	for _, t := range r.sortedTargets() {
		p, branch := TargetPlan{Target: t.name, Sources: t.sources(), Action: "resume"}, t.table.Main()
		switch {
		case !t.table.Exists():
			p.Action = "create"
		case t.table.Staging() != nil:
			p.Action, branch = "recopy", t.table.Staging()
		case slices.ContainsFunc(t.shards, func(sh *shard) bool { return sh.copy != nil }):
			p.Action = "copy"
		}
		p.LayoutPlan = PlanOf(branch.Layout())
		plan.Tables = append(plan.Tables, p)
	}
	return plan
}

// announce tells what the run is about to do, and what may go wrong with it.
func (r *run) announce() {
	if r.share != nil {
		r.Log.Info("syncing", "job", r.Job, "tables", len(r.sortedTargets()), "topics", len(r.servers))
	} else {
		r.Log.Info("syncing", "job", r.Job, "tables", len(r.sortedTargets()), "to_copy", len(r.copying))
	}
	r.skips.warn(r.Log, nil)
	r.warnOfHazards()
	r.progress.setOutcome(r.outcome())
	r.progress.watch(r.servers)
}

func (r *run) warnOfHazards() {
	for _, t := range r.sortedTargets() {
		if t.keysRepeat && (r.share == nil || len(t.shards[0].table.Schema().Key) > 0) {
			r.Log.Warn("--primary_keys leaves out part of the source's key, so rows that share the new key become one", "target", t.table)
		}
	}
}
