package actions

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"lakesync/actions/engine/retry"
	"lakesync/actions/maintain"
	"lakesync/lakehouse"
)

// Maintenance runs one maintenance job. A read-only lake makes it a dry run.
type Maintenance struct {
	Job         maintain.Job
	Lake        lakehouse.Config
	MemoryLimit int64
	Output      Output
}

type maintenanceResult struct {
	DryRun bool              `json:"dry_run"`
	Tables []maintain.Result `json:"tables"`
}

// Run implements Action.
func (m *Maintenance) Run(ctx context.Context) error {
	limitMemory(m.MemoryLimit)
	tables, err := m.Job(ctx, m.Lake)
	if err != nil && ctx.Err() != nil {
		err = retry.ErrInterrupted
	}
	if len(tables) == 0 {
		return err
	}
	result := maintenanceResult{m.Lake.ReadOnly, tables}
	return errors.Join(err, m.Output.print(result, result.print))
}

func (r maintenanceResult) print(w io.Writer) error {
	var text strings.Builder
	for _, t := range r.Tables {
		if !r.DryRun {
			fmt.Fprintf(&text, "%s: %s\n", t.Table, t.Summary)
			continue
		}
		fmt.Fprintf(&text, "%s: would have %s\n", t.Table, t.Summary)
		for _, item := range slices.Concat(t.Partitions, t.RemovedRefs, t.RemovedFiles) {
			fmt.Fprintf(&text, "  %s\n", item)
		}
	}
	if places := r.Tables[0].OutOfReach; places != nil {
		fmt.Fprintf(&text, "lakesync cannot reach:\n  - %s\n", strings.Join(places, "\n  - "))
	}
	_, err := io.WriteString(w, text.String())
	return err
}
