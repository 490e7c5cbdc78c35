package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"lakesync/integration/faults"
	"lakesync/lakehouse/store"
)

// startElsewhere begins a continuous run under another host name.
func (f *fixture) startElsewhere(flags ...string) *process {
	args := []string{"--map-root-user", "--uts", "sh", "-c", `hostname elsewhere && exec "$@"`, "sh", binary}
	return f.launch(f.command("unshare", append(args, f.args("mysql_sync_database", append(flags, "--commit_interval", "100ms")...)...)...))
}

func (f *fixture) jobTable() string {
	return filepath.Base(must(filepath.Glob(f.location("lakesync_job_*")))[0])
}

func (f *fixture) record() jobRecord {
	directory := filepath.Join(f.location(f.jobTable()), "metadata")
	return f.readRecord(filepath.Join(directory, "v"+string(must(os.ReadFile(filepath.Join(directory, "version-hint.text"))))+".metadata.json"))
}

func TestMySQLSecondRunAndStandbyOnAnotherHost(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY)", "CREATE TABLE idle LIKE t", "INSERT INTO t VALUES (1)")

	// A holder on this host is known to be dead, whatever its lease.
	here := f.start("--lease", "1h")
	here.await(f.equal("t", "idle"))
	assert.Contains(t, f.startBounded().exits(5).stderr.String(), fmt.Sprintf("process %d on %s", here.cmd.Process.Pid, must(os.Hostname())))
	here.kill()
	f.sync()
	assert.Len(t, f.read("idle").Snapshots, 1, "there was nobody to fence off")

	// A standby takes over at once from a holder that ends in good order.
	here = f.start("--lease", "1h")
	here.awaitLog("msg=syncing")
	there := f.startElsewhere("--standby", "--lease", "15s")
	there.awaitLog("standing by")
	here.stop()
	there.awaitLog("msg=syncing")
	assert.Zero(t, f.record().Epoch)

	// Of a holder on another host, only the lease tells.
	here = f.start("--standby", "--lease", "2s")
	here.awaitLog("on elsewhere, with a lease until")
	there.kill()
	assert.Contains(t, f.startBounded().exits(5).stderr.String(), "on elsewhere")
	f.sql("INSERT INTO t VALUES (2)")
	here.await(f.equal("t", "idle"))
	here.stop()
	assert.Equal(t, 1, f.record().Epoch)
	assert.Empty(t, f.record().Holders)
	assert.Len(t, f.read("idle").Snapshots, 2)
}

// The holder is suspended with its commit ready, just before the link that would publish it.
func TestMySQLSuspendedHolderNeverCommitsAgain(t *testing.T) {
	t.Parallel()
	for name, commits := range map[string]int{"its version is taken": 1, "its version is free again": 25} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, mysql84.shared(t))
			f.sql("CREATE TABLE t (id INT PRIMARY KEY)")
			f.sync()
			f.sql("INSERT INTO t VALUES (0)")
			old := f.startFaulty([]faults.Fault{{Kind: faults.Suspend, Op: store.OpLink, Path: "/t/"}}, "--lease", "1s", "--commit_interval", "100ms")
			old.awaitLog("suspended")

			standby := f.startElsewhere("--standby", "--commit_transactions", "1", "--lease", "20s")
			standby.awaitLog("msg=syncing")
			for id := range commits {
				f.sql(fmt.Sprintf("INSERT INTO t VALUES (%d)", id+1))
			}
			standby.await(f.equal("t"))
			standby.signal(syscall.SIGSTOP) // or its upkeep may change the table meanwhile
			before := f.read("t")
			assert.Contains(t, old.signal(syscall.SIGCONT).exits(5).stderr.String(), "on elsewhere took over")
			assert.Equal(t, before, f.read("t"))
			standby.signal(syscall.SIGCONT)

			f.sql("DELETE FROM t WHERE id = 0")
			standby.await(f.equal("t"))
			standby.stop()
		})
	}
}

func TestMySQLIdleJobKeepsItsLeaseAndMovesItsPosition(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.private(t))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY)", "CREATE DATABASE other", "CREATE TABLE other.t LIKE t")
	p := f.start("--lease", "3s")
	p.await(f.equal("t"))
	for _, statement := range []string{"INSERT INTO other.t VALUES (1)", "DO 0", "DO 0"} {
		f.sql(statement, "FLUSH BINARY LOGS")
		status := f.query("SHOW BINARY LOG STATUS")
		p.await(func() error {
			saved := f.record().State.Positions[f.server.Address()].File
			return expect(saved == status[0][0], "the record stands in %s", saved)
		})
		assert.Equal(t, status, f.query("SHOW BINARY LOG STATUS"), "nothing was written to the source")
	}
	p.kill()
	f.sql(fmt.Sprintf("PURGE BINARY LOGS TO '%s'", f.query("SHOW BINARY LOG STATUS")[0][0]))
	assert.Equal(t, summary{}, f.sync("--output", "json").summary())
}
