package verify

import (
	"context"
	"errors"
	"fmt"
	"time"

	"lakesync/actions/engine/observe"
	"lakesync/actions/engine/rowhistory"
	"lakesync/actions/engine/state"
	"lakesync/actions/engine/status"
	"lakesync/actions/engine/wide"
	"lakesync/lakehouse"
	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/catalog"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
	"lakesync/schema/join"
)

// A wide table has to equal its query over its inputs, at the job's checkpoint. The comparison reads no row of the source.
// A repair marks the table as edited, upon which its sync mends it.

var errWideApart = errors.New("it is not at one checkpoint with its inputs")

// wideCheck is the verification of one wide table.
type wideCheck struct {
	*Config
	definition join.Definition
	observer   *observe.Observer
	// isMarked is set once a repair has marked the table.
	isMarked bool
}

func verifyWide(ctx context.Context, cfg *Config, definition join.Definition) (Report, error) {
	observer, err := connect(ctx, cfg.Job, false)
	if err != nil {
		return Report{}, err
	}
	defer observer.Close()
	w := wideCheck{Config: cfg, definition: definition, observer: observer}
	report, err := w.compareOnceSynced(ctx)
	if err != nil {
		return Report{Target: definition.Name, Outcome: Unverified, Reason: err.Error(), Differences: []Difference{}}, nil
	}
	if report.Outcome != Different || !cfg.Repair {
		return report, nil
	}
	var after Report
	if err = w.markEdited(ctx); err == nil {
		w.isMarked = true
		after, err = w.compareOnceSynced(ctx)
	}
	if err != nil {
		report.Reason = err.Error()
	} else if after.Outcome == Equal {
		report.Outcome, report.Repaired = Repaired, report.Differing()
	}
	return report, nil
}

func (w wideCheck) markEdited(ctx context.Context) error {
	for {
		table, err := w.observer.Lake.OpenTable(ctx, w.definition.Name)
		if err == nil {
			err = table.CommitEdit(ctx)
		}
		if !errors.Is(err, catalog.ErrConflict) {
			return err
		}
	}
}

// compareOnceSynced gives a running sync time. Without one, a repair catches up by itself.
func (w wideCheck) compareOnceSynced(ctx context.Context) (Report, error) {
	name, began, hasCaughtUp := w.definition.Name, time.Now(), false
	for {
		report, cause := w.compare(ctx)
		var err error
		switch {
		case !errors.Is(cause, errWideApart) && !errors.Is(cause, observe.ErrNotSynced):
			return report, cause
		case time.Since(began) > w.RetryFor:
			return report, fmt.Errorf("%w; its sync did not get past that in %s", cause, w.RetryFor)
		case w.observer.IsSyncing(ctx, name):
			err = pause(ctx)
		case w.CatchUp == nil || !w.Repair || hasCaughtUp || !w.observer.IsWholeJob(ctx, name):
			return report, fmt.Errorf("%w; run its sync first", cause)
		default:
			w.Log.Info("catching up first", "target", name, "cause", cause)
			err, hasCaughtUp = w.CatchUp(ctx), true
		}
		if err != nil && !errors.Is(err, lakehouse.ErrJobHeld) && !errors.Is(err, status.ErrShortfall) {
			return report, err
		}
	}
}

// wideView is a wide table and its inputs at one checkpoint.
type wideView struct {
	table  *lakehouse.Table
	stored state.Target
	// inputs has one for each table of the plan.
	inputs     []*lakehouse.Table
	plan       *join.Plan
	checkpoint state.Checkpoint
}

func (w wideCheck) view(ctx context.Context) (v wideView, err error) {
	w.observer.ForgetRecords()
	if v.table, v.stored, err = wide.OpenStored(ctx, w.observer.Lake, w.definition.Name); err != nil {
		return v, err
	}
	if v.stored.Wide == nil || v.stored.Wide.Query != w.definition.Query.Digest || v.stored.Wide.Build != nil {
		return v, observe.ErrNotSynced
	}
	var inputs []join.Input
	for _, table := range v.stored.Wide.Tables {
		snapshot, err := w.observer.Latest(ctx, table.Target)
		if err != nil {
			return v, fmt.Errorf("its input %s: %w", table.Target, err)
		}
		input := join.Input{Name: table.Target, Layout: snapshot.Layout}
		for _, r := range snapshot.Routes {
			input.Sources = append(input.Sources, r.Table)
		}
		inputs, v.inputs = append(inputs, input), append(v.inputs, snapshot.Table)
	}
	if v.checkpoint, err = w.checkpointOf(ctx, v); err != nil {
		return v, err
	}
	if v.plan, err = w.definition.Bind(inputs, w.Shape, w.Stages.Settings); err == nil && v.plan.Digest != v.stored.Wide.Plan {
		return v, observe.ErrNotSynced
	}
	return v, err
}

// checkpointOf returns the job's, if that has all of some tables as they are.
func (w wideCheck) checkpointOf(ctx context.Context, v wideView) (none state.Checkpoint, _ error) {
	job, err := w.observer.Lake.OwnerJob(v.stored.Job)
	if err != nil {
		return none, err
	}
	record, err := state.ReadRecord(ctx, job)
	if err != nil {
		return none, err
	}
	for _, table := range append([]*lakehouse.Table{v.table}, v.inputs...) {
		// A repair waits for the sync to pass on those of the inputs. Any other edit is for the comparison to find.
		awaitsSync := w.Repair && table.IsEdited() && (table != v.table || w.isMarked)
		if entry := record.Tables[table.Name()]; entry.Outside != "" || entry.Version != table.Version() || awaitsSync {
			return none, errWideApart
		}
	}
	return record.Checkpoint, nil
}

func (w wideCheck) compare(ctx context.Context) (Report, error) {
	report := Report{Target: w.definition.Name, Outcome: Equal, Differences: []Difference{}}
	v, err := w.view(ctx)
	if err != nil {
		return report, err
	}
	var forks []*lakehouse.Branch
	for _, table := range append([]*lakehouse.Table{v.table}, v.inputs...) {
		fork, err := table.Fork()
		if err != nil {
			return report, err
		}
		defer fork.CloseFork()
		forks = append(forks, fork)
	}
	scanner, err := wide.NewScanner(ctx, v.plan, forks[1:], w.BufferBytes)
	if err != nil {
		return report, err
	}
	comparison := &wide.Comparison{Wide: forks[0], Visit: func(d wide.Differences) error {
		report.addWide(forks[0].Layout(), d, w.Listed)
		return nil
	}}
	if err := scanner.Compare(ctx, keyindex.Everything, comparison); err != nil {
		return report, err
	}
	report.Source, report.Lake = comparison.Wanted, comparison.Stored
	if report.Differing() > 0 {
		report.Outcome = Different
		return report, nil
	}
	err = w.compareHistory(ctx, v, &report)
	return report, err
}

func (w wideCheck) compareHistory(ctx context.Context, v wideView, report *Report) error {
	if v.stored.Comparisons == 0 {
		return nil
	}
	history, err := rowhistory.OpenTable(ctx, w.observer.Lake, w.definition.Name, w.BufferBytes/2)
	if err != nil {
		return err
	}
	defer history.Close()
	if !history.Exists() || history.Version() != v.checkpoint.Tables[history.Name()].Version || v.checkpoint.Tables[history.Name()].Outside != "" {
		return errWideApart
	}
	differences, err := history.Differences(ctx, rowhistory.Target{Table: v.table})
	if differences.Total() > 0 {
		report.Outcome, report.Reason = Different, describeHistory(differences)
	}
	return err
}

// addWide counts some differences, and describes up to so many in all.
func (r *Report) addWide(layout *schema.Layout, d wide.Differences, listed int) {
	for row := range d.IsStored {
		difference := Difference{Kind: Changed, Columns: []string{}}
		switch {
		case !d.IsStored[row]:
			difference.Kind = Missing
		case !d.IsWanted[row]:
			difference.Kind = Extra
		}
		if *r.of(difference.Kind)++; len(r.Differences) >= listed {
			continue
		}
		for i, field := range layout.Fields {
			if difference.Kind == Changed && !batches.Equal(d.Stored[i], row, d.Wanted[i], row) {
				difference.Columns = append(difference.Columns, field.Name)
			}
		}
		for _, name := range layout.Key {
			difference.Key = append(difference.Key, schema.Member{Name: name, Value: schema.Value(d.Wanted[layout.Index(name)], row)})
		}
		r.Differences = append(r.Differences, difference)
	}
}
