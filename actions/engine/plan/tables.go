// Package plan decides what becomes of a job's tables: which are synced, copied again, evolved in place or refused.
// Its functions take facts and return decisions. They do no I/O, read no clock and start no goroutine.
package plan

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"lakesync/actions/engine/config"
	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/schema"
)

// Start is what a run does with a selected table of a database when it starts.
type Start int

const (
	// Resume goes on from the stored position.
	Resume Start = iota
	// ResumeRecopy goes on with a copy that --recopy has begun in an earlier run.
	ResumeRecopy
	// Add takes the table as the startup mode says.
	Add
	// Recopy describes the table anew, and copies it.
	Recopy
	// LeaveOut skips a table that is new to the job.
	LeaveOut
)

// Known is what a job knows of a table when it starts.
type Known struct {
	// Stored means that a target has a route for it. Detached and Requested are that route's flags.
	Stored, Detached, Requested bool
	// JobHasRun means that the job has a checkpoint, and TargetDropped that someone has removed the table's target since.
	JobHasRun, TargetDropped bool
	// CannotResume means that an unfinished copy is of no more use.
	CannotResume bool
	// LogIsGone means that the stored position is of no more use, and that the job is to copy the table for that.
	LogIsGone bool
}

// AtStart decides on one table.
func AtStart(job *config.Job, name schema.Name, known Known) Start {
	recopies := job.Recopies(name)
	switch {
	case !known.Stored && job.FixedTables && known.JobHasRun && !known.TargetDropped:
		return LeaveOut
	case !known.Stored && !recopies:
		return Add
	case !known.Stored, known.Detached, known.LogIsGone:
		return Recopy
	case !recopies:
		return Resume
	case known.Requested && !known.CannotResume:
		return ResumeRecopy
	}
	return Recopy
}

// NotNewlyAdded is the reason for LeaveOut.
const NotNewlyAdded = "it is new to the job, and scan.newly-added-table.enabled is false"

// WaitsForNextStart returns why a running job does without a new table, or "" if it takes the table at once.
// A target that went on without one of its shards would pass for consistent, so only FixedTables leaves a shard out.
func WaitsForNextStart(job *config.Job, targetHasRoutes bool) string {
	switch {
	case job.NewTablesAtOnce:
		return ""
	case job.FixedTables:
		return NotNewlyAdded
	case !targetHasRoutes:
		return "it is new, and under --mode divided will be copied at the next start"
	}
	return ""
}

// Needed is a position from which a log has to be read for a table.
type Needed struct {
	Label    string
	Position cdc.Position
}

// LogStart returns the earliest position that a table needs of a database's log, or head if none needs an earlier one.
func LogStart(head cdc.Position, needs []Needed) (cdc.Position, error) {
	start := head
	for _, need := range needs {
		switch {
		case start.Covers(need.Position): // on a tie too: a saved position knows more of the log that it was in
			start = need.Position
		case !need.Position.Covers(start):
			return start, fmt.Errorf("%w: %s is saved at %s and another table at %s, and neither position follows from the other in the source's log",
				cdc.ErrPositionLost, need.Label, need.Position, start)
		}
	}
	return start, nil
}

// IgnoreDeletesOption is in the recipe of a target that keeps deleted rows.
const IgnoreDeletesOption = "ignore-delete"

// RecipeChanges lists the options that would give a target other values than those that it has stored, or returns "".
func RecipeChanges(stored, wanted map[string]string) string {
	var differences []string
	for _, option := range schema.Distinct(slices.Collect(maps.Keys(stored)), slices.Collect(maps.Keys(wanted))) {
		was, is := stored[option], wanted[option]
		// An archive may begin at any time. A zone comes and goes with a
		// column's type, whose change is followed by a new copy anyway.
		harmless := option == IgnoreDeletesOption && was == "" || option == schema.ZoneOption && (was == "" || is == "")
		if was != is && !harmless {
			differences = append(differences, fmt.Sprintf("%s was '%s' and is now '%s'", option, was, is))
		}
	}
	return strings.Join(differences, ", ")
}

// OnlyReshapes reports whether two recipes differ in nothing but options that can be followed from the target's own rows.
func OnlyReshapes(stored, wanted map[string]string) bool {
	rest := map[string]string{}
	maps.Copy(rest, stored)
	for _, option := range []string{schema.KeyOption, schema.PartitionOption, schema.ComputedOption, schema.MetadataOption} {
		rest[option] = wanted[option]
	}
	return RecipeChanges(rest, wanted) == "" || OnlyBeginsSoftDeletes(rest, wanted)
}

// OnlyBeginsSoftDeletes reports whether the wanted recipe is the stored one with soft deletes. To end those would lose rows.
func OnlyBeginsSoftDeletes(stored, wanted map[string]string) bool {
	without := maps.Clone(wanted)
	delete(without, schema.SoftDeleteOption)
	return len(without) < len(wanted) && RecipeChanges(stored, without) == ""
}

// Stored is a target as a run finds it.
type Stored struct {
	// Name is the target's in the job, and Table its full name.
	Name, Table string
	// LostServer is the address of one that the target needs, and the job no longer names.
	LostServer string
	// DesignError is why the options give its stored definitions no layout.
	DesignError   error
	RecipeChanges string
	// Drift is what another engine has done to it.
	Drift               error
	Diverged, Replacing bool
}

// Contradiction says why a target's stored rows cannot simply be carried on, if so.
func Contradiction(job *config.Job, t Stored) error {
	remedy := fmt.Sprintf("run once with --recopy %s to write it anew", schema.ShellPattern(t.Name))
	switch {
	case t.LostServer != "":
		return schema.Usagef("%s holds rows of the %s %s, which the job no longer names; name it again, or %s", t.Table, job.SourceKind(), t.LostServer, remedy)
	case t.DesignError != nil:
		return fmt.Errorf("%w, as of the last commit of %s; if the source has changed since, %s", t.DesignError, t.Table, remedy)
	case t.Diverged && job.SchemaChange != config.Lenient:
		return schema.Usagef("%s has had schema changes under --schema_change lenient, and may differ from its source; keep to lenient, or %s", t.Table, remedy)
	case t.RecipeChanges != "":
		return schema.Usagef("%s was written under other options: %s; change them back, or %s", t.Table, t.RecipeChanges, remedy)
	case t.Drift == nil || t.Replacing:
		return nil
	case errors.Is(t.Drift, lakehouse.ErrForeignRows):
		remedy = "verify it with --repair, or " + remedy
	}
	return fmt.Errorf("%s no longer equals its source: %w; %s", t.Table, t.Drift, remedy)
}
