package actions

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"lakesync/actions/engine"
	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/status"
	"lakesync/actions/metrics"
	"lakesync/actions/verify"
	"lakesync/schema"
)

// ErrDifferences means that a verification has left rows that differ.
var ErrDifferences = errors.New("the lake differs from the source")

// Verify compares the targets of a job with their sources.
type Verify struct {
	verify.Config
	MemoryLimit int64
	// MetricsFile, if set, gets the verdicts.
	MetricsFile string
	Output      Output
}

type verifyResult struct {
	Database string          `json:"database"`
	Tables   []verify.Report `json:"tables"`
	Seconds  float64         `json:"seconds"`
}

// Run implements Action.
func (v *Verify) Run(ctx context.Context) error {
	limitMemory(v.MemoryLimit)
	began, job := time.Now(), v.Job
	job.Bounded, job.Standby = true, false
	v.CatchUp = func(ctx context.Context) error { return engine.Sync(ctx, job, status.NewProgress()) }
	reports, err := verify.Run(ctx, v.Config)
	if err != nil && ctx.Err() != nil {
		return retry.ErrInterrupted
	} else if err != nil {
		return err
	}
	result := verifyResult{v.Lake.Database, reports, time.Since(began).Round(time.Millisecond).Seconds()}
	err = v.Output.print(result, result.print)
	if err == nil && v.MetricsFile != "" {
		verdicts := map[string]status.Verdict{}
		for _, report := range reports {
			if report.Outcome != verify.Skipped {
				verdicts[report.Target] = report.Verdict()
			}
		}
		err = metrics.WriteVerdicts(v.MetricsFile, job, verdicts)
	}
	return errors.Join(result.err(v.Repair), err)
}

func (r verifyResult) named(outcome verify.Outcome) (targets []string) {
	for _, report := range r.Tables {
		if report.Outcome == outcome {
			targets = append(targets, report.Target)
		}
	}
	return targets
}

func (r verifyResult) err(repaired bool) error {
	switch different, unverified := r.named(verify.Different), r.named(verify.Unverified); {
	case different != nil && repaired:
		return fmt.Errorf("%w, still, in %s after the repair; run this command again, or run the sync once with --recopy for those tables", ErrDifferences, schema.Enumerate(different))
	case different != nil:
		return fmt.Errorf("%w in %s; --repair would mend it", ErrDifferences, schema.Enumerate(different))
	case unverified != nil:
		return fmt.Errorf("could not verify %s", schema.Enumerate(unverified))
	case len(r.named(verify.Skipped)) == len(r.Tables):
		return schema.Usagef("there is nothing to verify: the sync skips every selected table")
	}
	return nil
}

func (r verifyResult) print(w io.Writer) error {
	var text strings.Builder
	for _, t := range r.Tables {
		fmt.Fprintf(&text, "%s.%s: %s", r.Database, t.Target, t.Outcome)
		if t.Outcome != verify.Unverified && t.Outcome != verify.Skipped {
			fmt.Fprintf(&text, "; %s in the source, %s in the lake", schema.Count(t.Source, "row"), humanize.Comma(t.Lake))
		}
		for _, count := range []struct {
			n    int64
			what string
		}{
			{t.Missing, "missing"}, {t.Extra, "extra"}, {t.Changed, "changed"}, {t.Repaired, "repaired"}, {t.Rewritten, "rewritten meanwhile"},
			{t.Rejected, "rejected"}, {t.Kept, "kept on purpose"}, {t.LeftOut, "left out on purpose"},
			{t.OtherShards, "of dropped or unselected shards"},
		} {
			if count.n > 0 {
				fmt.Fprintf(&text, ", %s %s", humanize.Comma(count.n), count.what)
			}
		}
		if t.Reason != "" {
			text.WriteString("; " + t.Reason)
		}
		text.WriteString("\n")
		for _, d := range t.Differences {
			text.WriteString(strings.TrimSuffix(fmt.Sprintf("  %-7s %s %s", d.Kind, d.Key, strings.Join(d.Columns, ", ")), " ") + "\n")
		}
		if len(t.Differences) > 0 && t.Differing() > int64(len(t.Differences)) {
			fmt.Fprintf(&text, "  and %s more\n", humanize.Comma(t.Differing()-int64(len(t.Differences))))
		}
	}
	_, err := io.WriteString(w, text.String())
	return err
}
