package actions

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"lakesync/actions/engine"
	"lakesync/actions/engine/config"
	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/state"
	"lakesync/actions/engine/status"
	"lakesync/schema"
)

// Sync keeps the targets of a job equal to their sources.
type Sync struct {
	Job                config.Job
	MemoryLimit        int64
	DryRun             bool
	BackgroundVerifier BackgroundVerifier
	Monitoring
	Output Output
}

// Run implements Action.
func (s *Sync) Run(ctx context.Context) error {
	if s.DryRun {
		plan, err := engine.DryRun(ctx, s.Job)
		if err != nil {
			return err
		}
		return errors.Join(plan.Shortfall, s.Output.print(plan, func(w io.Writer) error { return printPlan(w, plan) }))
	}

	// This precedes the monitoring, whose port the running job has.
	if result, err := engine.HandOver(ctx, s.Job); result != nil || err != nil {
		return s.printHandedOver(result, err)
	}

	limitMemory(s.MemoryLimit)
	began, progress := time.Now(), status.NewProgress()
	err := s.watch(ctx, s.Job, progress, func() error { return s.sync(ctx, progress) })
	result := syncResult{progress.Summary(), time.Since(began).Round(time.Millisecond).Seconds()}
	if result.Tables == nil || err != nil && !errors.Is(err, retry.ErrInterrupted) && !errors.Is(err, status.ErrShortfall) {
		return err
	}
	return errors.Join(err, s.Output.print(result, result.print))
}

func (s *Sync) printHandedOver(result *engine.HandedOver, err error) error {
	if err != nil {
		return err
	}
	return s.Output.print(result, func(w io.Writer) error {
		_, err := fmt.Fprintf(w, "The running job %s has copied %s again.\n", result.Job, schema.Enumerate(result.Recopied))
		return err
	})
}

func (s *Sync) sync(ctx context.Context, progress *status.Progress) error {
	var verifier sync.WaitGroup
	defer verifier.Wait()
	running, end := context.WithCancel(ctx)
	defer end()
	s.Job.VerifiedInBackground = s.BackgroundVerifier.Interval > 0 && !s.Job.Bounded
	if s.Job.VerifiedInBackground {
		verifier.Go(func() { s.BackgroundVerifier.run(running, s.Job, progress) })
	}
	return engine.Sync(ctx, s.Job, progress)
}

type syncResult struct {
	status.Summary
	Seconds float64 `json:"seconds"`
}

func (r syncResult) print(w io.Writer) error {
	var text strings.Builder
	synced := slices.DeleteFunc(slices.Clone(r.Tables), func(t status.TableSummary) bool { return t.Phase == state.Detached })
	fmt.Fprintf(&text, "Synced %s into %s in %.1fs: copied %s, applied %s from %s.\n", schema.Count(len(synced), "table"), r.Database,
		r.Seconds, schema.Count(r.CopiedRows, "row"), schema.Count(r.Changes, "change"), schema.Count(r.Transactions, "transaction"))
	for _, server := range slices.Sorted(maps.Keys(r.Positions)) {
		fmt.Fprintf(&text, "Position on %s: %s\n", server, r.Positions[server])
	}
	malformed := r.DeadLetters
	for _, table := range r.Tables {
		malformed -= table.DeadLetters
		printTableRemarks(&text, table)
	}
	if malformed > 0 {
		fmt.Fprintf(&text, "Put %s into %s\n", schema.Count(malformed, "malformed message"), state.DeadLetterTable)
	}
	for _, column := range slices.Sorted(maps.Keys(r.NulledValues)) {
		fmt.Fprintf(&text, "Zero dates or invalid values replaced: %s in %s\n", humanize.Comma(r.NulledValues[column]), column)
	}
	printSkipped(&text, r.Skipped)
	printPaused(&text, r.Paused)
	_, err := io.WriteString(w, text.String())
	return err
}

func printTableRemarks(text *strings.Builder, table status.TableSummary) {
	switch {
	case table.Phase == state.Detached:
		fmt.Fprintf(text, "Kept as it was, since its source is dropped or left out: %s\n", table.Target)
	case table.Phase == state.Copying, table.Phase == state.Recopying:
		fmt.Fprintf(text, "Still being copied: %s\n", table.Target)
	case table.Phase == state.Rewriting:
		fmt.Fprintf(text, "Still to be rewritten: %s\n", table.Target)
	case table.Phase == state.Reconciling:
		fmt.Fprintf(text, "Still to be compared with its source: %s\n", table.Target)
	case !table.Consistent:
		fmt.Fprintf(text, "Not equal to its source: %s\n", table.Target)
	}
	if rejected := table.DeadLetters - table.NulledRows; rejected > 0 {
		fmt.Fprintf(text, "Rejected %s of %s into %s\n", schema.Count(rejected, "row"), table.Target, state.DeadLetterTable)
	}
	if table.NulledRows > 0 {
		fmt.Fprintf(text, "Kept the invalid values of %s of %s in %s\n", schema.Count(table.NulledRows, "row"), table.Target, state.DeadLetterTable)
	}
}

func printPaused(text *strings.Builder, paused []status.Skipped) {
	for _, p := range paused {
		fmt.Fprintf(text, "Paused %s: %s\n", p.Table, p.Reason)
	}
}

func printSkipped(text *strings.Builder, skipped []status.Skipped) {
	for _, s := range skipped {
		fmt.Fprintf(text, "Skipped %s: %s\n", s.Table, s.Reason)
	}
}

func printPlan(w io.Writer, plan *status.Plan) error {
	var text strings.Builder
	fmt.Fprintf(&text, "Job %s\n", plan.Job)
	for _, t := range plan.Tables {
		fmt.Fprintf(&text, "\n%s %s from %s\n", t.Action, t.Table, strings.Join(t.Sources, ", "))
		for _, source := range t.Sources {
			printStages(&text, source, t.Stages[source])
		}
		printLayout(&text, t.LayoutPlan)
	}
	if len(plan.Skipped)+len(plan.Paused) > 0 {
		text.WriteString("\n")
	}
	printSkipped(&text, plan.Skipped)
	printPaused(&text, plan.Paused)
	return printColumns(w, text.String())
}

func printStages(text *strings.Builder, source string, stages []string) {
	for _, stage := range stages {
		fmt.Fprintf(text, "  %s: %s\n", cell(source), strings.Join(strings.Fields(stage), " "))
	}
}

func printLayout(text *strings.Builder, t status.LayoutPlan) {
	for _, column := range t.Columns {
		fmt.Fprintf(text, "  %s\t%s", cell(column.Name), column.Type)
		if slices.Contains(t.Key, column.Name) {
			text.WriteString(", key")
		}
		text.WriteString("\n")
	}
	if len(t.Partition) > 0 {
		fmt.Fprintf(text, "  partitioned by %s\n", strings.Join(t.Partition, ", "))
	}
}
