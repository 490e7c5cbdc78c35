package actions

import (
	"context"
	"errors"

	"lakesync/actions/engine/config"
	"lakesync/actions/engine/status"
	"lakesync/actions/metrics"
	"lakesync/cdc"
	"lakesync/lakehouse"
)

// Monitoring is how a running job shows its progress.
type Monitoring struct {
	// MetricsAddress and MetricsFile are empty for none.
	MetricsAddress, MetricsFile string
	Console                     *Console
}

// watch shows the progress while run lasts, and writes the file afterwards.
func (m Monitoring) watch(ctx context.Context, job config.Job, progress *status.Progress, run func() error) error {
	if m.MetricsAddress != "" {
		stopServing, err := metrics.Serve(ctx, m.MetricsAddress, job, progress)
		if err != nil {
			return err
		}
		defer stopServing()
	}
	stopShowing := m.Console.show(progress)
	err := run()
	stopShowing()
	// The run that has the job has a file to write too.
	if m.MetricsFile == "" || errors.Is(err, lakehouse.ErrJobHeld) || errors.Is(err, cdc.ErrFenced) {
		return err
	}
	return errors.Join(err, metrics.WriteRun(m.MetricsFile, job, progress, err == nil))
}
