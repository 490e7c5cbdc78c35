package factory

import (
	"path/filepath"
	"strings"

	"lakesync/actions"
	"lakesync/actions/verify"
)

// verifying returns the action that verifies what a sync writes, from the same command line.
func verifying(sync command, summary string) command {
	name := strings.Replace(sync.name, "_sync_", "_verify_", 1)
	return command{
		name: name, summary: summary, example: strings.TrimSuffix(strings.Replace(sync.example, sync.name, name, 1), " --until caught_up"),
		factory: func() factory { return verifyFactory{sync.factory().(syncFactory)} },
	}
}

type verifyFactory struct{ syncFactory }

func (f verifyFactory) build(out *actions.Output, console *actions.Console) (actions.Action, error) {
	if err := f.finishJob(out, console); err != nil {
		return nil, err
	}
	f.sync.job.Recopy = nil
	action := &actions.Verify{
		Config:      verify.Config{Job: f.sync.job, Listed: f.sync.verifier.Listed, Repair: f.sync.verifier.Repair && !f.sync.dryRun},
		MemoryLimit: f.sync.memoryLimit, Output: *out,
	}
	// The file that the command line names is the sync's.
	if extension := filepath.Ext(f.sync.monitoring.MetricsFile); f.sync.monitoring.MetricsFile != "" {
		action.MetricsFile = strings.TrimSuffix(f.sync.monitoring.MetricsFile, extension) + ".verify" + extension
	}
	return action, nil
}
