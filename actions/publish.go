package actions

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"lakesync/actions/engine"
	"lakesync/actions/publish"
	"lakesync/schema"
)

// Publish writes the rows and the changes of a database to topics.
type Publish struct {
	publish.Config
	MemoryLimit int64
	DryRun      bool
	Output      Output
}

type publishResult struct {
	publish.Summary
	Seconds float64 `json:"seconds"`
}

// Run implements Action.
func (p *Publish) Run(ctx context.Context) error {
	limitMemory(p.MemoryLimit)
	began, run := time.Now(), publish.Run
	if p.DryRun {
		run = publish.DryRun
	}
	summary, err := run(ctx, p.Config)
	if summary.Tables == nil || err != nil && !errors.Is(err, engine.ErrInterrupted) && !errors.Is(err, engine.ErrShortfall) {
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
