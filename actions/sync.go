package actions

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"

	"lakesync/actions/engine"
	"lakesync/schema"
)

// Sync keeps the targets of a job equal to their sources.
type Sync struct {
	Job         engine.Config
	MemoryLimit int64
	DryRun      bool
	Output      Output
	Console     *Console
}

// Run implements Action.
func (s *Sync) Run(ctx context.Context) error {
	if s.DryRun {
		plan, err := engine.DryRun(ctx, s.Job)
		if err != nil {
			return err
		}
		return s.Output.print(plan, func(w io.Writer) error { return printPlan(w, plan) })
	}

	limitMemory(s.MemoryLimit)
	began, progress := time.Now(), engine.NewProgress()
	stopShowing := s.Console.show(progress)
	err := engine.Sync(ctx, s.Job, progress)
	stopShowing()
	result := syncResult{progress.Summary(), time.Since(began).Round(time.Millisecond).Seconds()}
	if result.Tables == nil || err != nil && !errors.Is(err, engine.ErrInterrupted) && !errors.Is(err, engine.ErrPaused) {
		return err
	}
	return errors.Join(err, s.Output.print(result, result.print))
}

type syncResult struct {
	engine.Summary
	Seconds float64 `json:"seconds"`
}

func (r syncResult) print(w io.Writer) error {
	var text strings.Builder
	fmt.Fprintf(&text, "Synced %s into %s in %.1fs: copied %s, applied %s from %s.\n", schema.Count(len(r.Tables), "table"), r.Database,
		r.Seconds, schema.Count(r.CopiedRows, "row"), schema.Count(r.Changes, "change"), schema.Count(r.Transactions, "transaction"))
	for _, server := range slices.Sorted(maps.Keys(r.Positions)) {
		fmt.Fprintf(&text, "Position on %s: %s\n", server, r.Positions[server])
	}
	for _, table := range r.Tables {
		if !table.Consistent {
			fmt.Fprintf(&text, "Not equal to its source: %s\n", table.Target)
		}
	}
	for _, column := range slices.Sorted(maps.Keys(r.NulledValues)) {
		fmt.Fprintf(&text, "Zero or invalid dates written as NULL: %s in %s\n", humanize.Comma(r.NulledValues[column]), column)
	}
	printSkipped(&text, r.Skipped)
	for _, p := range r.Paused {
		fmt.Fprintf(&text, "Paused %s: %s\n", p.Table, p.Reason)
	}
	_, err := io.WriteString(w, text.String())
	return err
}

func printSkipped(text *strings.Builder, skipped []engine.Skipped) {
	for _, s := range skipped {
		fmt.Fprintf(text, "Skipped %s: %s\n", s.Table, s.Reason)
	}
}

func printPlan(w io.Writer, plan *engine.Plan) error {
	var text strings.Builder
	fmt.Fprintf(&text, "Job %s\n", plan.Job)
	for _, t := range plan.Tables {
		fmt.Fprintf(&text, "\n%s %s.%s from %s\n", t.Action, plan.Database, t.Target, strings.Join(t.Sources, ", "))
		for _, column := range t.Columns {
			if fmt.Fprintf(&text, "  %s\t%s", column.Name, column.Type); slices.Contains(t.Key, column.Name) {
				text.WriteString(", key")
			}
			text.WriteString("\n")
		}
		if len(t.Partition) > 0 {
			fmt.Fprintf(&text, "  partitioned by %s\n", strings.Join(t.Partition, ", "))
		}
	}
	if len(plan.Skipped) > 0 {
		text.WriteString("\n")
	}
	printSkipped(&text, plan.Skipped)
	columns := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	_, err := io.WriteString(columns, text.String())
	return errors.Join(err, columns.Flush())
}
