package actions

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/status"
	"lakesync/actions/publish"
	"lakesync/cdc"
	"lakesync/schema"
)

// Publish writes the rows and the changes of a database to topics.
type Publish struct {
	publish.Config
	MemoryLimit int64
	DryRun      bool
	Monitoring
	Output Output
}

type publishResult struct {
	publish.Summary
	Seconds float64 `json:"seconds"`
}

// Run implements Action.
func (p *Publish) Run(ctx context.Context) error {
	limitMemory(p.MemoryLimit)
	began := time.Now()
	summary, err := p.publish(ctx)
	if summary.Tables == nil || err != nil && !errors.Is(err, retry.ErrInterrupted) && !errors.Is(err, status.ErrShortfall) {
		return err
	}
	result := publishResult{summary, time.Since(began).Round(time.Millisecond).Seconds()}
	return errors.Join(err, p.Output.print(result, func(w io.Writer) error {
		var text strings.Builder
		if p.DryRun {
			for _, t := range result.Tables {
				fmt.Fprintf(&text, "%s\tto %s\n", cell(t.Source), t.Topic)
			}
		} else {
			fmt.Fprintf(&text, "Published %s in %.1fs: copied %s, sent %s.\nPosition: %s\n", schema.Count(len(result.Tables), "table"), result.Seconds,
				schema.Count(result.CopiedRows, "row"), schema.Count(result.Changes, "change"), result.Position)
		}
		printSkipped(&text, result.Skipped)
		return printColumns(w, text.String())
	}))
}

func (p *Publish) publish(ctx context.Context) (summary publish.Summary, err error) {
	if p.DryRun {
		return publish.DryRun(ctx, p.Config)
	}
	labels, progress := p.Job, status.NewProgress()
	labels.Lake.Database = p.Name // it has none, and the dashboard groups by that label
	err = p.watch(ctx, labels, progress, func() (err error) {
		summary, err = publish.Run(ctx, p.Config, progress)
		return err
	})
	return summary, err
}

// PublishStatus is Status for the job of a Publish.
type PublishStatus struct {
	Job    string
	Topics cdc.Topics
	MaxLag time.Duration
	Output Output
}

// Run implements Action.
func (s *PublishStatus) Run(ctx context.Context) error {
	job, err := publish.Report(ctx, s.Job, s.Topics)
	if err != nil {
		return err
	}
	result := statusResult{Database: s.Job, Jobs: []status.JobReport{job}, printTables: printTopics}
	return errors.Join(s.Output.print(result, result.print), result.checkLag(s.MaxLag))
}

func printTopics(text *strings.Builder, topics []status.TargetReport) {
	text.WriteString("\nTOPIC\tPHASE\tLAG\n")
	for _, t := range topics {
		fmt.Fprintf(text, "%s\t%s\t%s\n", t.Target, t.Phase, status.ShowLag(t.Lag))
	}
}
