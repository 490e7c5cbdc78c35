package simulation

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"lakesync/actions/engine/config"
	"lakesync/cdc/cdctest"
	"lakesync/schema"
)

// The scenarios in this file are short windows that random scripts meet too seldom to guard.

// inWorld runs a scenario on one server that has the schema. No invariant may be broken at its end.
func inWorld(t *testing.T, o options, scenario func(w *world, random *rand.Rand)) (trace string) {
	o.Servers, o.Parallelism, o.BufferBytes = 1, 1, cmp.Or(o.BufferBytes, 1<<20)
	if o.Tables == nil {
		o.Tables = []schema.Name{notes}
	}
	cacheDir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		w, random := newWorld(script{options: o}, cacheDir), rand.New(rand.NewPCG(1, 1))
		defer w.killAll()
		w.createSchema(random)
		scenario(w, random)
		require.False(t, w.log.isViolated(), w.log.outcome.violation)
		trace = strings.Join(w.log.outcome.trace, "\n")
	})
	return trace
}

// atEveryMoment runs a scenario once for each of many delays within the time of a start and a round. The job then has to reach the model.
func atEveryMoment(t *testing.T, o options, scenario func(w *world, random *rand.Rand, delay time.Duration)) {
	t.Parallel()
	for delay := time.Millisecond; delay < 200*time.Millisecond; delay += 8 * time.Millisecond {
		t.Run(delay.String(), func(t *testing.T) {
			inWorld(t, o, func(w *world, random *rand.Rand) {
				scenario(w, random, delay)
				w.await(w.processes[0])
				w.keepRunning()
				w.catchUp()
			})
		})
	}
}

func TestACrashWhileAStreamIsReadAgain(t *testing.T) {
	atEveryMoment(t, options{Source: stream}, func(w *world, random *rand.Rand, delay time.Duration) {
		w.catchUp()
		w.stopAll()
		w.startSync(0, func(job *config.Job) { job.Recopy = pattern(".*") }).crashIn(delay)
	})
}

func TestACrashWhileTheTablesAreTagged(t *testing.T) {
	atEveryMoment(t, options{Source: binlog, Tags: true}, func(w *world, random *rand.Rand, delay time.Duration) {
		w.catchUp()
		w.stopAll()
		time.Sleep(time.Minute)
		p := w.startSync(0, bounded)
		p.crashIn(delay)
		w.await(p)
		for range 5 {
			w.transact(random)
		}
	})
}

func TestATableIsRewrittenAfterACrashWhileTheTablesAreTagged(t *testing.T) {
	atEveryMoment(t, options{Source: binlog, Tags: true, BufferBytes: 2 << 10}, func(w *world, _ *rand.Rand, delay time.Duration) {
		w.catchUp()
		w.stopAll()
		time.Sleep(time.Minute)
		p := w.startSync(0, bounded)
		p.crashIn(delay)
		w.await(p)
		w.alter(customers, func(a *alteration) string { return a.add(true) })
	})
}

func TestTwoTargetsHaveRowsThatOnlyTheSourceCanConvert(t *testing.T) {
	trace := inWorld(t, options{Source: slot, FansOut: true}, func(w *world, random *rand.Rand) {
		w.alter(notes, func(a *alteration) string { return a.add(false) })
		for range 30 {
			w.transact(random)
		}
		w.catchUp()
		w.alter(notes, (*alteration).halve)
		w.catchUp()
	})
	require.Contains(t, trace, "only the source knows")
}

// The log goes on while a table is rewritten. That table then catches up with one that is further on.
func TestAnInputOfAWideTableCatchesUpWithAnother(t *testing.T) {
	query := wideQuery{Tables: []wideTable{{Name: notes, Modulus: 97}, {Name: customers, Column: key, Modulus: 97}}, Filtered: -1}
	o := options{Source: slot, Wide: query, Changelog: true, History: true, BufferBytes: 2 << 10, CommitTransactions: 7}
	trace := inWorld(t, o, func(w *world, random *rand.Rand) {
		for range 30 {
			w.transact(random)
		}
		w.catchUp()
		w.alter(notes, func(a *alteration) string { return a.add(true) })
		for range 60 {
			w.transact(random)
		}
		w.network.add(fault{peer: theLake, until: time.Now().Add(time.Minute), subject: notes.Table + "/", slowdown: 500})
		w.keepRunning()
		time.Sleep(time.Minute)
		w.catchUp()
	})
	require.Contains(t, trace, "rewriting the table")
}

// alter changes the column c1.
func (w *world) alter(name schema.Name, change func(*alteration) string) {
	a := alteration{columns: slices.Clone(w.tableOf(name).Columns), column: "c1", convert: func(row cdctest.Row) cdctest.Row { return row }}
	a.place = slices.IndexFunc(a.columns, func(c cdctest.Column) bool { return c.Name == a.column })
	change(&a)
	w.serverOf(name).Alter(name, a.columns, a.effect, a.convert)
}

func TestATableIsDroppedAfterACrashInTheFirstRun(t *testing.T) {
	atEveryMoment(t, options{Source: binlog}, func(w *world, random *rand.Rand, delay time.Duration) {
		p := w.startSync(0, bounded)
		p.crashIn(delay)
		w.await(p)
		for w.dropTable(random) == "" {
		}
		w.settle(nil)
		w.processes[0].stop()
	})
}

func TestAStopWhileTheJobStarts(t *testing.T) {
	atEveryMoment(t, options{Source: slot}, func(w *world, _ *rand.Rand, delay time.Duration) {
		time.AfterFunc(delay, w.startSync(0, asUsual).stop)
	})
}

func TestAMalformedMessageBeforeASchemaChangeIsRejectedOnce(t *testing.T) {
	atEveryMoment(t, options{Source: stream}, func(w *world, random *rand.Rand, delay time.Duration) {
		w.catchUp()
		w.stopAll()
		w.servers[0].WriteMalformed()
		w.truncateTable(random)
		w.startSync(0, bounded).crashIn(delay)
	})
}

// The orders are not synced, so only a comparison finds the items that go with a customer. The next run compares again.
func TestACrashAfterAWideChangelogHasWhatAComparisonFound(t *testing.T) {
	query := wideQuery{Tables: []wideTable{{Name: items, Modulus: 97}, {Name: customers, Column: key, IsLeft: true, Modulus: 97}}, Filtered: -1}
	o := options{Source: binlog, Tables: []schema.Name{orders, items}, WithoutOrders: true, Wide: query, Changelog: true}
	atEveryMoment(t, o, func(w *world, random *rand.Rand, delay time.Duration) {
		w.catchUp()
		w.stopAll()
		for range 20 {
			w.transact(random)
		}
		w.startSync(0, bounded).crashIn(250*time.Millisecond + delay)
	})
}

func TestACrashWhileARequestIsTakenUp(t *testing.T) {
	atEveryMoment(t, options{Source: binlog}, func(w *world, random *rand.Rand, delay time.Duration) {
		w.catchUp()
		w.requestRecopy(random)
		w.processes[0].crashIn(commitInterval + 2*delay)
	})
}

func TestAShardWithSoftDeletesIsRenamedWhileItIsCopiedAgain(t *testing.T) {
	inWorld(t, options{Source: binlog, Tables: shards, SoftDeletes: true}, func(w *world, _ *rand.Rand) {
		w.catchUp()
		server, passing := w.servers[0], cdctest.Row{key: keys + 1, stamp: 99}
		w.alter(shards[1], func(a *alteration) string { return a.add(true) })
		server.Transact(0, func(tx cdctest.Tx) { tx.Write(shards[1], nil, passing) })
		server.Rename(shards[1], shards[2])
		server.Transact(0, func(tx cdctest.Tx) { tx.Write(shards[2], passing, nil) })
		w.catchUp()
	})
}

// An attempt that fails still commits what it has, but not what no inspection has covered.
func TestAnInspectionFailsAfterAnUnloggedChange(t *testing.T) {
	atEveryMoment(t, options{Source: binlog}, func(w *world, random *rand.Rand, delay time.Duration) {
		w.catchUp()
		w.keepRunning()
		time.Sleep(time.Second + delay)
		w.network.add(fault{peer: theSource, until: time.Now().Add(time.Second), subject: "inspect", lostPercent: 100})
		w.servers[0].WriteUnlogged(notes, func(tx cdctest.Tx) { tx.Write(notes, nil, cdctest.Row{key: keys + 1, stamp: 99}) })
		w.transact(random)
		time.Sleep(time.Second)
		w.processes[0].stop()
	})
}

// The standby has moved the slot on, so the log no longer has the position that the first run was about to ask for.
func TestARunIsTakenOverWhileItStarts(t *testing.T) {
	atEveryMoment(t, options{Source: slot}, func(w *world, random *rand.Rand, delay time.Duration) {
		first := w.startSync(0, asUsual)
		time.Sleep(delay / 2)
		first.suspend(2 * lease)
		w.startSync(1, asUsual)
		for range 10 {
			w.transact(random)
			time.Sleep(lease / 4)
		}
		first.stop()
	})
}

// The history has got the changes that came during the new copy, and the target keeps the rows from before it.
func TestAShardWithAHistoryIsDroppedWhileItIsCopiedAgain(t *testing.T) {
	inWorld(t, options{Source: binlog, Tables: shards, History: true, Rule: true}, func(w *world, _ *rand.Rand) {
		w.catchUp()
		server := w.servers[0]
		// With a row in the dead letters, the ALTER calls for a new copy.
		server.Transact(0, func(tx cdctest.Tx) { tx.Write(shards[1], nil, cdctest.Row{key: keys + 1, stamp: rejectedEvery}) })
		w.alter(shards[1], func(a *alteration) string { return a.removeUpTo(1) })
		server.Transact(0, func(tx cdctest.Tx) { tx.Write(shards[1], nil, cdctest.Row{key: keys + 2, stamp: 99}) })
		server.Drop(shards[1])
		w.catchUp()
		w.verify(nil)
	})
}
