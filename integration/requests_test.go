package integration

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"lakesync/integration/rig"
)

// smallTables creates so many, with a hundred rows each.
func (f *fixture) smallTables(count int) (names []string) {
	s := f.session()
	defer s.Close()
	for i := range count {
		name := fmt.Sprint("t", i)
		s.sql("CREATE TABLE "+name+" (id INT PRIMARY KEY, v INT)", "INSERT INTO "+name+" SELECT n, 0 FROM "+numbers(100))
		names = append(names, name)
	}
	return names
}

// awaitRecord returns once the job has written its record so many more times.
func awaitRecord(p *process, requests *rig.Requests, since rig.Tally, writes int) {
	p.await(func() error {
		made := requests.Since(since)
		return expect(made[rig.JobCommit] >= writes, "%s", made)
	})
}

// The retention is a count here, so that each round expires a snapshot as it does in a job that is over an hour old.
func TestInteropMinIORequestsOfAOneRowRound(t *testing.T) {
	t.Parallel()
	const warmUp, rounds = 30, 60
	var requests rig.Requests
	f := minioBehind(t, requests.Count)
	tables := f.smallTables(3)
	f.flags = []string{"--table_conf", "snapshot.num-retained.max=20"}
	f.sync()
	p := f.start("--commit_interval", "1min", "--commit_transactions", "1")
	p.awaitLog("msg=syncing")
	var before rig.Tally
	for round := range warmUp + rounds {
		last := requests.Since(nil)
		if round == warmUp {
			before = last
		}
		f.sql(fmt.Sprint("UPDATE t0 SET v = v + 1 WHERE id = ", round+1))
		p.await(func() error { return expect(requests.Since(last)[rig.TargetCommit] > 0, "the row is not committed") })
		awaitRecord(p, &requests, last, 1)
	}
	p.stop()
	made := requests.Since(before)
	t.Log(made)
	assert.LessOrEqual(t, made.Total(), 14*rounds, "%s", made)
	assert.Greater(t, made[rig.TargetCommit], rounds, "compactions are among them")
	assert.Positive(t, made["DELETE many"])
	f.requireEqual(tables...)
}

// The lease and the commit interval are the defaults, with time running 120 times as fast. A busy machine makes fewer requests in a time, not more.
func TestInteropMinIORequestsOfAnIdleHour(t *testing.T) {
	t.Parallel()
	const hour = time.Hour / 120
	var requests rig.Requests
	f := minioBehind(t, requests.Count)
	tables := f.smallTables(20)
	f.sync()
	p := f.start("--lease", "1500ms", "--commit_interval", "500ms")
	p.awaitLog("msg=syncing")
	awaitRecord(p, &requests, requests.Since(nil), 3)
	began, before := time.Now(), requests.Since(nil)
	awaitRecord(p, &requests, before, 60)
	made := requests.Since(before)
	hours := float64(time.Since(began)) / float64(hour)
	t.Log(made, " in ", hours, " hours")
	assert.LessOrEqual(t, float64(made.Total()), 200*max(hours, 1), "%s", made)

	f.sql("DELETE FROM t7 WHERE id = 1")
	p.await(f.equal("t7"))
	p.stop()
	f.requireEqual(tables...)
}

func TestInteropMinIORequestsOfManySmallTables(t *testing.T) {
	t.Parallel()
	var requests rig.Requests
	f := minioBehind(t, requests.Count)
	tables := f.smallTables(200)
	f.sync()
	made := requests.Since(nil)
	t.Log(made)
	assert.LessOrEqual(t, made.Total(), 2500, "%s", made)
	f.requireEqual(tables[0], tables[99], tables[199])
}
