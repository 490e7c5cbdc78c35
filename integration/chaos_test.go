package integration

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/faults"
	"lakesync/integration/rig"
	"lakesync/lakehouse/store"
)

var kills = flag.Int("kills", 20, "how often the fault harness kills lakesync")

// faultyBinary is without the race detector, so that a short life gets far.
var faultyBinary = sync.OnceValues(func() (string, error) { return build("faulty", "./faults/lakesync") })

func (f *fixture) journal() string { return filepath.Join(f.dir, "journal") }

// launchFaulty runs a build of faults/lakesync.
func (f *fixture) launchFaulty(program string, plan []faults.Fault, args ...string) *process {
	cmd := f.command(program, args...)
	cmd.Env = append(cmd.Env, faults.Variable+"="+string(must(json.Marshal(faults.Plan{Faults: plan, Journal: f.journal()}))))
	return f.launch(cmd)
}

func (f *fixture) startFaulty(plan []faults.Fault, flags ...string) *process {
	return f.launchFaulty(must(faultyBinary()), plan, f.args("mysql_sync_database", flags...)...)
}

func (f *fixture) proxy() *rig.Proxy {
	proxy, err := rig.StartProxy(context.Background(), f.server.Address())
	require.NoError(f.t, err)
	f.defers(proxy.Close)
	return proxy
}

// episode is the life of one lake, under one run of lakesync after another.
type episode struct {
	*bank
	program string
	random  *rand.Rand
	proxy   *rig.Proxy
	// flags are the job's own; each run adds its tuning.
	flags []string
	tally map[string]int
	// queries is nil if the job's retention lets files go early.
	queries queries
}

const episodeKills = 10

// runEpisode returns a count of what happened.
func runEpisode(f *fixture, program string, number uint64) map[string]int {
	random, tally := rand.New(rand.NewPCG(*seed, number)), map[string]int{}
	e := &episode{program: program, random: random, proxy: f.proxy(), tally: tally}
	e.bank = newBank(f, rand.New(rand.NewPCG(*seed, ^number)), 100+random.IntN(400))
	retention := pick(random, "snapshot.num-retained.max=2", "snapshot.num-retained.max=8", "snapshot.num-listed.max=4", "write-only=false")
	if !strings.Contains(retention, "num-retained") {
		e.queries = queries{}
	}
	e.flags = slices.Concat([]string{"--keyless_tables", "sync", "--mode", "combined", "--excluding_tables", "away"}, conf("hostname="+e.proxy.Address),
		conf("heartbeat.interval=100ms"), conf("jdbc.properties.socketTimeout=1s"), conf("connect.timeout=1s"), conf("connect.max-retries=1000"),
		pick(random, nil, nil, []string{"--partition_keys", "bucket(2,balance)"}),
		tableConf(fmt.Sprint("format-version=", 2+number/2%2)), tableConf(pick(random, "num-sorted-run.compaction-trigger=2", "write-only=false")),
		tableConf(retention))

	stopTrading, endMarket := e.trade(), func() {}
	var market *market
	if number%3 != 0 {
		market, e.flags = newMarket(f, rand.New(rand.NewPCG(^*seed, number))), append(e.flags, marketFlags...)
		endMarket = f.keepRunning(market.transaction)
	}
	for tally["kills"] < episodeKills {
		e.live()
		e.audit()
	}
	stopTrading()
	endMarket()
	e.start(nil, "--until", "caught_up").exits(0)
	e.requireEqual(bankTables...)
	e.audit()
	e.act("remove_orphan_files", "--older_than", time.Now().Format(time.RFC3339Nano))
	e.audit()
	if market != nil {
		market.audit()
		f.verify(e.flags...).exits(0)
		tally["markets checked"]++
	}
	tally["snapshots checked"] += len(e.audited)
	tally["cuts checked"] += len(e.cuts)
	tally["rewrites checked"] += len(e.rewrites)
	return tally
}

func (e *episode) audit() {
	e.bank.audit()
	if e.queries != nil {
		e.queries.check(e.fixture, bankTables...)
	}
}

func (e *episode) start(plan []faults.Fault, flags ...string) *process {
	tuning := slices.Concat(
		[]string{"--commit_interval", pick(e.random, "30ms", "80ms", "200ms"), "--parallelism", pick(e.random, "1", "2", "5")},
		pick(e.random, nil, nil, []string{"--commit_transactions", "20"}),
		pick(e.random, nil, chunkSize(1), chunkSize(50)), pick(e.random, nil, slowCopy(1500)),
		pick(e.random, nil, conf("jdbc.properties.useSSL=false")))
	return e.launchFaulty(e.program, plan, e.args("mysql_sync_database", slices.Concat(e.flags, tuning, flags)...)...)
}

func (e *episode) pause(most time.Duration) { time.Sleep(time.Duration(e.random.Int64N(int64(most)))) }

// live runs lakesync through some faults, to its end.
func (e *episode) live() {
	var plan []faults.Fault
	for range e.random.IntN(3) {
		kind := pick(e.random, faults.Error, faults.LostReply, faults.FullDisk)
		plan = append(plan, faults.Fault{Kind: kind, At: e.random.IntN(500), Count: pick(e.random, 1, 1, 20)})
	}
	if e.random.IntN(3) == 0 {
		plan = append(plan, faults.Fault{Kind: faults.LostReply, Op: store.OpLink, At: e.random.IntN(8)})
	}
	switch e.random.IntN(3) {
	case 0:
		plan = append(plan, faults.Fault{Kind: faults.Kill, Op: pick(e.random, store.OpLink, store.OpSync, store.OpRename), At: e.random.IntN(25)})
	case 1: // between the tables of a round, of which this is the last
		plan = append(plan, faults.Fault{Kind: faults.Kill, Op: store.OpLink, Path: "/savings/", At: e.random.IntN(4)})
	}
	if e.random.IntN(15) == 0 {
		e.takeOver()
	}
	p := e.start(plan)
	e.pause(600 * time.Millisecond)
	e.disturb()

	terminate := e.random.IntN(10) == 0 && strings.Contains(p.stderr.String(), "msg=syncing")
	if terminate {
		_ = p.cmd.Process.Signal(syscall.SIGTERM) // it may be dead already
		p.ends()
	}
	p.kill()
	require.NoError(e.t, e.proxy.Mend(context.Background()))
	e.tally["restarts after a fault"] += strings.Count(p.stderr.String(), "starting again")
	if code := p.cmd.ProcessState.ExitCode(); code >= 0 {
		lastCommitFailed := code == 1 && matches("^lakesync: .*(input/output error|no space left)", p.stderr.String()) == nil
		require.True(e.t, terminate && (code == 0 || lastCommitFailed), "it exited with %d; the log:\n%s", code, &p.stderr)
		return
	}
	e.tally["kills"]++
	if e.random.IntN(3) == 0 {
		e.tally["power cuts"]++
		require.NoError(e.t, faults.PowerCut(e.journal(), e.warehouse(), e.random))
	}
}

func (e *episode) disturb() {
	switch ctx := context.Background(); e.random.IntN(12) {
	case 0, 1:
		require.NoError(e.t, e.proxy.DropAfter(ctx, e.random.IntN(8000)))
		e.pause(200 * time.Millisecond)
		require.NoError(e.t, e.proxy.Mend(ctx))
	case 2:
		require.NoError(e.t, e.proxy.Hang(ctx))
		e.pause(1500 * time.Millisecond)
		require.NoError(e.t, e.proxy.Mend(ctx))
	case 3:
		_ = os.RemoveAll(e.cache()) // the run may be writing there
	case 4, 5:
		table := pick(e.random, bankTables...)
		expire := []string{"expire_snapshots", "--table", table}
		if e.queries == nil {
			expire = append(expire, "--retain_max", "1")
		}
		e.act(pick(e.random, []string{"compact_database"}, []string{"compact", "--table", table, "--order_by", "balance"},
			[]string{"compact_manifest", "--table", table}, expire,
			[]string{"remove_orphan_files", "--older_than", time.Now().Format(time.RFC3339Nano)})...)
	default:
		return
	}
	e.pause(500 * time.Millisecond)
}

// act runs a maintenance action, which may fail only if the sync has yet to create its table.
func (e *episode) act(args ...string) {
	p := e.launchFaulty(e.program, nil, e.actionArgs(args[0], args[1:]...)...)
	p.ends()
	if matches("there is no table|has no table|no target in", p.stderr.String()) != nil {
		p.exits(0)
		e.tally["actions"]++
	}
}

// takeOver suspends a run, has a standby replace it, and wakes it again.
func (e *episode) takeOver() {
	e.tally["takeovers"]++
	suspension := faults.Fault{Kind: faults.Suspend, Op: pick(e.random, store.OpLink, store.OpSync, store.OpCreate), At: 6 + e.random.IntN(20)}
	old := e.start([]faults.Fault{suspension}, "--lease", "1s")
	old.awaitLog("suspended")
	standby := e.start(nil, "--standby", "--lease", "20s")
	standby.awaitLog("msg=syncing")
	e.pause(300 * time.Millisecond)
	old.signal(syscall.SIGCONT).exits(5)
	standby.stop()
}

func TestMySQLUnderRandomFaults(t *testing.T) {
	t.Parallel()
	servers, tally := []*rig.Server{mysql84.private(t), mysql84GTID.private(t)}, map[string]int{}
	var counting sync.Mutex
	run := func(t *testing.T, n uint64) {
		own := runEpisode(newFixture(t, servers[n%2]), must(faultyBinary()), n)
		counting.Lock()
		defer counting.Unlock()
		for what, count := range own {
			tally[what] += count
		}
	}
	episodes := uint64(*kills / episodeKills)
	t.Run("planned", func(t *testing.T) {
		for n := range episodes {
			t.Run(fmt.Sprint("episode ", n), func(t *testing.T) {
				t.Parallel()
				run(t, n)
			})
		}
	})
	untried := func() []string {
		all := []string{"power cuts", "restarts after a fault", "actions", "rewrites checked", "snapshots checked", "cuts checked"}
		return slices.DeleteFunc(all, func(what string) bool { return tally[what] > 0 })
	}
	// Under some seeds a few episodes happen to lack one of these.
	for n := episodes; n < episodes+10 && len(untried()) > 0 && !t.Failed(); n++ {
		t.Run(fmt.Sprint("episode ", n), func(t *testing.T) { run(t, n) })
	}
	t.Log(tally)
	assert.Empty(t, untried())
}

// verdict takes the failures of a harness that is meant to fail.
type verdict struct{ lockedText }

func (v *verdict) Errorf(format string, args ...any) { _, _ = fmt.Fprintf(v, format, args...) }
func (*verdict) FailNow()                            { runtime.Goexit() }

func TestMySQLHarnessCatchesPlantedFaults(t *testing.T) {
	t.Parallel()
	for name, plant := range map[string]struct{ file, right, wrong, symptom string }{
		"files are not synced": {
			"../lakehouse/store/disk.go", "f.disk.do(OpSync, f.file.Name(), f.file.Sync), ", "", "Traceback|JSON input|read .*metadata.json",
		},
		"a rewrite revives deleted rows": {
			"../lakehouse/rewrite.go", "f.markDeleted(row)", "_ = row", "no transaction boundary|and the lake",
		},
	} {
		t.Run(name, func(t *testing.T) {
			program, err := build("mutant", "-overlay", overlayWith(t, plant.file, plant.right, plant.wrong), "./faults/lakesync")
			require.NoError(t, err)

			var v verdict
			// Under some seeds the fault first shows in another way.
			for n := uint64(0); n < 30 && matches(plant.symptom, v.String()) != nil; n++ {
				t.Run(fmt.Sprint("episode ", n), func(t *testing.T) {
					var harness sync.WaitGroup
					harness.Go(func() {
						runEpisode(makeFixture(&v, mysql84.shared(t), t.TempDir(), t.Cleanup), program, n)
					})
					harness.Wait()
				})
			}
			assert.Regexp(t, plant.symptom, v.String())
		})
	}
}

// The run resumes one table, with a delete, and copies another.
func TestMySQLEachStorageCallFailsInTurn(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.private(t))
	f.sql("CREATE TABLE bag (v INT)", "INSERT INTO bag VALUES (1), (1), (2)")
	flags := []string{"--keyless_tables", "sync", "--parallelism", "1", "--until", "caught_up", "--mysql_conf", "jdbc.properties.useSSL=false"}
	f.startFaulty(nil, flags...).exits(0)
	f.sql("DELETE FROM bag WHERE v = 1 LIMIT 1", "INSERT INTO bag VALUES (2)", "CREATE TABLE fresh (id INT PRIMARY KEY)", "INSERT INTO fresh VALUES (1)")
	saved := filepath.Join(f.dir, "saved")
	require.NoError(t, os.CopyFS(saved, os.DirFS(f.warehouse())))
	restore := func() {
		for _, path := range []string{f.warehouse(), f.journal()} {
			require.NoError(t, os.RemoveAll(path))
		}
		require.NoError(t, os.CopyFS(f.warehouse(), os.DirFS(saved)))
	}
	restore()
	f.startFaulty(nil, flags...).exits(0)
	calls, random := must(faults.ReadJournal(f.journal())), rand.New(rand.NewPCG(*seed, 0))
	t.Log(len(calls), "calls")

	places := make([]int, len(calls))
	for i := range places {
		places[i] = i
	}
	for _, i := range sample(t, places, 15) {
		call := calls[i]
		kinds := []faults.Kind{faults.Error}
		if call.Op == store.OpLink || call.Op == store.OpRename {
			kinds = append(kinds, faults.LostReply, faults.Kill)
		} else if call.Op == store.OpSync && must(filepath.Match("*data", filepath.Base(call.Path))) {
			kinds = append(kinds, faults.Kill)
		}
		for _, kind := range kinds {
			restore()
			p := f.startFaulty([]faults.Fault{{Kind: kind, At: i}}, flags...)
			if kind == faults.Kill {
				p.ends()
				require.NoError(t, faults.PowerCut(f.journal(), f.warehouse(), random))
				f.read("bag")
				p = f.startFaulty(nil, flags...)
			}
			p.exits(0)
			require.NoError(t, f.equal("bag", "fresh")(), "%s at %s %s; the log:\n%s", kind, call.Op, call.Path, &p.stderr)
		}
	}
}

// harshest has a power cut spare no name.
type harshest struct{}

func (harshest) Uint64() uint64 { return math.MaxUint64 }

// An action removes what the newest version does not need, so a power cut must not take that version back.
func TestMySQLPowerCutAfterAKillAndAnAction(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY)")
	flags := append(tableConf("snapshot.num-retained.max=1"), "--until", "caught_up")
	for at, killed := 0, true; killed; at++ {
		f.start(flags...).exits(0)
		f.sql(fmt.Sprintf("INSERT INTO t VALUES (%d)", at))
		p := f.startFaulty([]faults.Fault{{Kind: faults.Kill, Op: store.OpSync, Path: "/t/metadata", At: at}}, flags...)
		p.ends()
		killed = !p.cmd.ProcessState.Exited()
		f.launchFaulty(must(faultyBinary()), nil, f.actionArgs("remove_orphan_files", "--older_than", time.Now().Format(time.RFC3339Nano))...).exits(0)
		require.NoError(t, faults.PowerCut(f.journal(), f.warehouse(), rand.New(harshest{})))
		missing, _ := f.inventory("t")
		require.Empty(t, missing, "after a kill at sync %d", at)
	}
	f.requireEqual("t")
}

func TestMySQLFullDisk(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1), (2)")
	f.sync()
	f.sql("UPDATE t SET id = 3 WHERE id = 1")
	files := func() (names []string) {
		require.NoError(t, fs.WalkDir(os.DirFS(f.location("t")), ".", func(path string, _ fs.DirEntry, err error) error {
			names = append(names, path)
			return err
		}))
		return names
	}
	before := files()

	full := []faults.Fault{{Kind: faults.FullDisk, Op: store.OpWrite, Path: "/t/metadata/", Count: 1 << 30}}
	log := f.startFaulty(full, "--commit_interval", "100ms", "--retry_for", "4s").exits(1).stderr.String()
	assert.Regexp(t, `(?s)in=100ms .*no space left.* in=200ms .*gave up after trying for 4s \(--retry_for\); nothing is lost`, log)
	assert.Equal(t, before, files(), "the failed attempts leave nothing behind")

	full[0].Count = 3
	f.startFaulty(full, "--until", "caught_up").exits(0)
	f.requireEqual("t")
	assert.Len(t, f.read("t").Snapshots, 2)
}
