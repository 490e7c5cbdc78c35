package retry

import (
	"errors"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"

	"lakesync/actions/engine/config"
	"lakesync/schema"
)

func TestAWorkingTablesErrorNeitherPausesNorStopsTheJob(t *testing.T) {
	job := &config.Job{OnTableError: config.AlwaysStop, Log: slog.New(slog.DiscardHandler)}
	working := job.Naming.Target(schema.Name{Table: "t", Working: schema.WorkingTable{Name: "_t_gho", ID: "1"}})
	pauses, err := NewPauses(job), &TargetError{Targets: []string{working, "t"}, Err: errors.New("the log is gone")}

	assert.True(t, pauses.Pause(err, []string{"t"}))
	pauses.Clear()
	assert.True(t, pauses.Has(working), "it is not tried again")
	assert.Empty(t, pauses.Targets())
	assert.False(t, pauses.Pause(err, []string{"t"}), "the other target stops the job")
}
