// Package simulation runs the real engine over a source, a store and a catalog in memory, in simulated time.
//
// One seed decides the job's options, a script of transactions, schema changes and faults, and how long each request takes.
// A monitor checks the invariants after every commit. A script that breaks one is shrunk to a short one, and printed.
package simulation

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dlclark/regexp2/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/testseed"
	"lakesync/schema"
)

var (
	totalSteps = flag.Int("steps", 6000, "how many steps to simulate in all")
	onlyScript = flag.Uint64("script", 0, "run only the script of this seed, and print what happens")
	only       = flag.String("only", "", "check only the invariant that begins with this text")
	keepsGoing = flag.Bool("keep_going", false, "go on after a script has failed")
	shrinks    = flag.Bool("shrink", true, "shrink a script that fails")
)

const stepsPerScript = 400

// TestMain starts regexp2's clock, which has one goroutine for the whole process, outside of any simulated time.
func TestMain(m *testing.M) {
	lasting := regexp2.MustCompile("", regexp2.None)
	lasting.MatchTimeout = 24 * time.Hour
	_, _ = lasting.MatchString("") // only its deadline matters
	debug.SetGCPercent(800)        // the heap is small, and collecting it would take a quarter of the time
	m.Run()
}

func TestTheEngineKeepsItsInvariants(t *testing.T) {
	if *onlyScript != 0 {
		s := newScript(*onlyScript, stepsPerScript)
		result := report(t, s, simulate(t, s))
		t.Log("\n" + strings.Join(result.trace, "\n"))
		return
	}
	first := testseed.Rand(t, 0).Uint64() >> 16
	var scripts, steps, crashes, commits atomic.Int64
	var failed atomic.Bool
	t.Cleanup(func() {
		t.Logf("%d steps, %d crashes, %d commits checked", steps.Load(), crashes.Load(), commits.Load())
	})
	for worker := range runtime.GOMAXPROCS(0) {
		t.Run(fmt.Sprint("worker", worker), func(t *testing.T) {
			t.Parallel()
			for n := scripts.Add(1); int(n)*stepsPerScript <= *totalSteps && !failed.Load(); n = scripts.Add(1) {
				s := newScript(first+uint64(n), stepsPerScript)
				result := simulate(t, s)
				steps.Add(int64(len(result.steps)))
				crashes.Add(result.crashes)
				commits.Add(result.commits)
				if result.violation != nil && !failed.Swap(!*keepsGoing) {
					report(t, s, result)
				}
			}
		})
	}
}

// report fails the test if a script has, and returns the outcome of the shortest script that fails alike.
func report(t *testing.T, s script, result outcome) outcome {
	if result.violation == nil {
		return result
	}
	if *shrinks {
		s.steps = shrink(s.steps, func(steps []step) bool {
			shorter := simulate(t, script{s.seed, s.options, steps})
			failsAlike := shorter.violation != nil && shorter.violation.invariant == result.violation.invariant
			if failsAlike {
				result = shorter
			}
			return failsAlike
		})
	}
	t.Errorf("%s\nrepeat it with -script %d; its options are %+v\nthese %d steps are enough:\n%s",
		result.violation, s.seed, s.options, len(s.steps), strings.Join(result.steps, "\n"))
	return result
}

func TestOneSeedGivesOneHistory(t *testing.T) {
	for _, seed := range []uint64{9, 12} {
		s := newScript(seed, stepsPerScript/2)
		first, second := simulate(t, s), simulate(t, s)
		require.NotZero(t, first.commits)
		assert.Equal(t, first.history, second.history, "script %d", s.seed)
	}
}

func TestTheLogIsReadWhileARoundCommits(t *testing.T) {
	cacheDir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(script{options: options{Source: slot, Servers: 1, Tables: []schema.Name{notes}, Parallelism: 1, BufferBytes: 1 << 20}}, cacheDir)
		defer w.killAll()
		random := rand.New(rand.NewPCG(1, 1))
		w.createSchema(random)
		w.keepRunning()
		w.settle(nil)
		progress := w.processes[0].progress

		w.network.add(fault{peer: theLake, until: time.Now().Add(time.Minute), slowdown: 1000})
		w.transact(random)
		time.Sleep(commitInterval + time.Second)
		before := progress.Job()
		w.transact(random)
		time.Sleep(100 * time.Millisecond)
		assert.Equal(t, before.Rounds, progress.Job().Rounds, "the round is still in flight")
		assert.Equal(t, before.Transactions+1, progress.Job().Transactions)

		w.settle(nil)
		assert.Greater(t, progress.Job().Rounds, before.Rounds)
		assert.False(t, w.log.isViolated())
	})
}
