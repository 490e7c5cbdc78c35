package actions

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"lakesync/actions/engine/state"
	"lakesync/actions/engine/status"
	"lakesync/lakehouse"
	"lakesync/schema"
)

// Status tells how the jobs of a database stand.
type Status struct {
	Lake lakehouse.Config
	// Job, if set, is the only one to tell of.
	Job string
	// MaxLag, if set, makes it a failure for a target to be further behind.
	MaxLag time.Duration
	Output Output
}

type statusResult struct {
	Database    string             `json:"database"`
	Jobs        []status.JobReport `json:"jobs"`
	printTables func(*strings.Builder, []status.TargetReport)
}

// Run implements Action.
func (s *Status) Run(ctx context.Context) error {
	lake, err := lakehouse.Open(ctx, s.Lake)
	if err != nil {
		return err
	}
	defer lake.Close()
	jobs, err := status.Reports(ctx, lake, max(s.Lake.Cores, s.Lake.IOConcurrency))
	if err != nil {
		return err
	}
	var names []string
	jobs = slices.DeleteFunc(jobs, func(job status.JobReport) bool {
		names = append(names, job.Job)
		return s.Job != "" && job.Job != s.Job
	})
	if names == nil {
		return fmt.Errorf("no job has synced into %s in %s; check --warehouse and --database", s.Lake.Database, s.Lake.Catalog)
	} else if len(jobs) == 0 {
		return fmt.Errorf("%s has no job %s; there are: %s", s.Lake.Database, s.Job, schema.Enumerate(names))
	}
	result := statusResult{s.Lake.Database, jobs, printTargets}
	return errors.Join(s.Output.print(result, result.print), result.checkLag(s.MaxLag))
}

func (r statusResult) checkLag(maxLag time.Duration) error {
	var shortfalls []status.Shortfall
	for _, job := range r.Jobs {
		shortfalls = append(shortfalls, job.Shortfalls(maxLag)...)
	}
	if maxLag == 0 || shortfalls == nil {
		return nil
	}
	return fmt.Errorf("not within %s of the source: %s", maxLag, status.Enumerate(shortfalls))
}

func showTime(t *time.Time) string {
	if t == nil {
		return "never"
	}
	return t.Local().Format(time.DateTime)
}

func (r statusResult) print(w io.Writer) error {
	var text strings.Builder
	for _, job := range r.Jobs {
		fmt.Fprintf(&text, "Job %s: %s, lag %s, last commit %s\n", job.Job, job.Phase, status.ShowLag(job.Lag), showTime(job.LastCommit))
		if job.Holder != "" {
			fmt.Fprintf(&text, "Run by %s\n", job.Holder)
		}
		for _, server := range slices.Sorted(maps.Keys(job.Positions)) {
			fmt.Fprintf(&text, "Position on %s: %s\n", server, job.Positions[server])
		}
		if job.KeptBytes > 0 {
			fmt.Fprintf(&text, "The source kept %s of log for it, when last seen\n", humanize.IBytes(uint64(job.KeptBytes)))
		}
		if failure := job.LastError; failure != nil && (job.Phase == status.JobFailed || job.Phase == status.JobRetrying) {
			fmt.Fprintf(&text, "Last error, at %s: %s\n", showTime(&failure.Time), failure.Message)
		} else if failure != nil {
			cause, _, _ := strings.Cut(failure.Message, "\n") // the remedy below it is no longer called for
			fmt.Fprintf(&text, "It has run on since its last error, at %s: %s\n", showTime(&failure.Time), cause)
		}
		r.printTables(&text, job.Tables)
		text.WriteString("\n")
		for _, t := range job.Tables {
			printRemarks(&text, t)
		}
		for _, unsynced := range job.Unsynced {
			fmt.Fprintf(&text, "%s: not synced: %s\n", cell(unsynced.Table), unsynced.Reason)
		}
	}
	return printColumns(w, strings.TrimRight(text.String(), "\n")+"\n")
}

func printTargets(text *strings.Builder, targets []status.TargetReport) {
	text.WriteString("\nTABLE\tPHASE\tLAG\tROWS\tFILES\tSIZE\tLAST COMMIT\tPOSITION\n")
	for _, t := range targets {
		fmt.Fprintf(text, "%s\t%s\t%s\t%s\t%d\t%s\t%s\t%s\n", cell(t.Target), t.Phase, status.ShowLag(t.Lag), humanize.Comma(t.Rows), t.Files,
			humanize.IBytes(uint64(t.Bytes)), showTime(t.LastCommit), t.Position)
	}
}

func printRemarks(text *strings.Builder, t status.TargetReport) {
	remark := func(format string, args ...any) {
		fmt.Fprintf(text, "%s: %s\n", cell(t.Target), fmt.Sprintf(format, args...))
	}
	if t.Phase == state.Paused {
		remark("paused since %s: %s", showTime(&t.LastError.Time), t.LastError.Message)
	} else if t.LastError != nil {
		remark("%s", t.LastError.Message)
	}
	for _, shard := range t.DroppedShards {
		remark("keeps %s of the dropped shard %s; drop_shard removes them", schema.Count(shard.Rows, "row"), cell(shard.Source))
	}
	if t.DeadLetters > 0 {
		remark("%s in %s", schema.Count(t.DeadLetters, "row"), state.DeadLetterTable)
	}
	if v := t.Verification; v != nil && v.Error != "" {
		remark("could not be verified at %s: %s", showTime(&v.Time), v.Error)
	} else if v != nil {
		remark("verified at %s: %s differing, %s repaired", showTime(&v.Time), schema.Count(v.Differing, "row"), humanize.Comma(v.Repaired))
	}
}
