package state

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestACheckpointSettlesRequests(t *testing.T) {
	now := time.Date(2031, 3, 4, 5, 0, 0, 0, time.UTC)
	checkpoint := Checkpoint{Tables: map[string]Entry{
		"whole": {}, "copied": {Outside: isCopied}, "rewritten": {Outside: IsRewritten}, "paused": {Outside: IsPaused}, "dropped": {Outside: WithoutSource},
	}}
	for _, c := range []struct {
		targets []string
		want    Outcome
	}{
		{nil, ""},
		{[]string{"whole"}, Copied},
		{[]string{"whole", "copied"}, ""},
		{[]string{"paused", "rewritten"}, ""},
		{[]string{"whole", "paused"}, Failed},
		{[]string{"dropped"}, Failed},
		{[]string{"unlisted"}, Failed},
	} {
		record := Record{Checkpoint: checkpoint, Requests: []RecopyRequest{{ID: "a", Targets: c.targets}}}
		record.SettleRequests(now)
		assert.Equal(t, c.want, record.Request("a").Outcome, c.targets)

		record.SettleRequests(now.Add(2 * time.Hour))
		assert.Equal(t, c.want == "", record.Request("a") != nil, "only an open request outlasts an hour: %v", c.targets)
	}
}
