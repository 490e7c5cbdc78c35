package publish

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"lakesync/actions/engine/state"
	"lakesync/actions/engine/status"
)

func TestTheNotesGiveTheJobsPhase(t *testing.T) {
	ago := func(seconds int) time.Time { return time.Now().Add(-time.Duration(seconds) * time.Second) }
	note := func(holder string, age int, phase state.Phase) runNote {
		return runNote{Notes: status.Notes{SourceTime: ago(age + 10)}, Holder: holder, Time: ago(age), Topics: []topicNote{{"t", phase}}}
	}
	for name, c := range map[string]struct {
		note    runNote
		failure *status.Failure
		want    status.JobPhase
		isGreen bool
	}{
		"running":             {note("me", 1, state.Synced), nil, status.JobFollowing, true},
		"copying":             {note("me", 1, state.Copying), nil, status.JobCopying, false},
		"in doubt":            {note("me", 1, state.Reconciling), nil, status.JobFollowing, false},
		"retrying":            {note("me", 1, state.Synced), &status.Failure{Time: ago(5)}, status.JobRetrying, true},
		"killed":              {note("me", 100, state.Synced), nil, status.JobDied, false},
		"stopped":             {note("", 100, state.Synced), nil, status.JobStopped, true},
		"stopped long ago":    {note("", 5000, state.Synced), nil, status.JobStopped, false},
		"failed":              {note("", 100, state.Synced), &status.Failure{Time: ago(99), Ended: true}, status.JobFailed, false},
		"run since it failed": {note("", 100, state.Synced), &status.Failure{Time: ago(200), Ended: true}, status.JobStopped, true},
		"never started":       {runNote{}, nil, status.JobStopped, false},
	} {
		report := c.note.report("job", c.failure)
		assert.Equal(t, c.want, report.Phase, name)
		assert.Equal(t, c.isGreen, report.Shortfalls(time.Hour) == nil, name)
	}
}
