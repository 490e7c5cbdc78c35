package retry

import (
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"lakesync/actions/engine/config"
	"lakesync/cdc"
	"lakesync/lakehouse/store"
)

var noon = time.Date(2031, 5, 9, 12, 0, 0, 0, time.UTC)

func TestPolicy(t *testing.T) {
	away := Failure{Err: cdc.ErrUnavailable, Retryable: true}
	unreached := Failure{Err: cdc.ErrUnavailable, Retryable: true, NeverReached: true}
	type decision struct {
		after   time.Duration
		failure Failure
		action  Action
		wait    time.Duration
	}
	const ms = time.Millisecond
	for name, script := range map[string][]decision{
		"a lasting error":        {{0, Failure{Err: errors.New("denied")}, GiveUp, 0}},
		"an outdated plan":       {{0, Failure{Err: ErrUnlogged}, Replan, 0}, {0, away, Retry, 100 * ms}},
		"a server that is away":  {{0, away, Retry, 100 * ms}, {time.Second, away, Retry, 200 * ms}, {59 * time.Second, away, Retry, 400 * ms}, {time.Minute, away, GiveUp, 0}},
		"one that never answers": {{0, unreached, Reconnect, 100 * ms}, {0, unreached, Reconnect, 200 * ms}, {0, unreached, Unreachable, 0}},
	} {
		policy := Policy{ConnectRetries: 2, RetryFor: time.Minute}
		for i, d := range script {
			action, wait := policy.Decide(noon.Add(d.after), d.failure)
			assert.Equal(t, []any{d.action, d.wait}, []any{action, wait}, "%s, failure %d", name, i+1)
		}
	}
}

func TestProgressBeginsANewSeries(t *testing.T) {
	policy, away := Policy{RetryFor: time.Minute}, Failure{Err: cdc.ErrUnavailable, Retryable: true}
	var wait time.Duration
	for range 20 {
		_, wait = policy.Decide(noon, away)
	}
	assert.Equal(t, 15*time.Second, wait)
	policy.Reset()
	action, wait := policy.Decide(noon.Add(time.Hour), away)
	assert.Equal(t, []any{Retry, 100 * time.Millisecond}, []any{action, wait})
}

func newPauses(policy config.ErrorPolicy) *Pauses {
	return NewPauses(&config.Job{OnTableError: policy, Lease: 3 * time.Minute, Log: slog.New(slog.DiscardHandler)})
}

func TestWhichErrorsPauseATable(t *testing.T) {
	bad, both := errors.New("a bad value"), []string{"a", "b"}
	for name, c := range map[string]struct {
		err                error
		wanted             []string
		byDefault, ifAsked bool
	}{
		"a table's":                   {ForTarget("a", bad), both, true, true},
		"the last table's":            {ForTarget("a", bad), []string{"a"}, false, false},
		"a stop":                      {ForTarget("a", ErrStopped), both, false, false},
		"the job's":                   {bad, both, false, false},
		"the source's":                {ForTarget("a", cdc.ErrUnavailable), both, false, false},
		"the storage's":               {ForTarget("a", store.ErrUnavailable), both, false, true},
		"one that an option asks for": {ForTarget("a", Requested(bad)), both, false, true},
	} {
		assert.Equal(t, c.byDefault, newPauses(config.PauseUnlessAsked).Pause(c.err, c.wanted), name)
		assert.Equal(t, c.ifAsked, newPauses(config.AlwaysPause).Pause(c.err, c.wanted), name)
		assert.False(t, newPauses(config.AlwaysStop).Pause(c.err, c.wanted), name)
	}
}

func TestPausedTablesAreTriedEverMoreRarely(t *testing.T) {
	pauses := newPauses(config.PauseUnlessAsked)
	pauses.Pause(ForTarget("a", errors.New("a bad value")), []string{"a", "b"})
	var due []int
	for minute := range 20 {
		isCopying := minute == 2
		if pauses.AreDue(noon.Add(time.Duration(minute)*time.Minute), false, isCopying) {
			due = append(due, minute)
		}
	}
	assert.Equal(t, []int{3, 7, 13}, due)
}
