package integration

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/faults"
	"lakesync/integration/rig"
	"lakesync/lakehouse/store"
)

// dealt returns the check that the group is stable, with so many topics in each hand, in any order.
func (k *topics) dealt(want ...int) func() error {
	return func() error {
		groups, err := k.admin.DescribeGroups(context.Background(), k.db)
		var got []int
		for _, member := range groups[k.db].Members {
			if hand, ok := member.Assigned.AsConsumer(); ok {
				got = append(got, len(hand.Topics))
			}
		}
		slices.Sort(got)
		return errors.Join(err, expect(groups[k.db].State == "Stable" && slices.Equal(got, want), "the group is %s, with the hands %v", groups[k.db].State, got))
	}
}

func TestKafkaWorkersShareTheTopics(t *testing.T) {
	k := newTopics(t)
	tables := []string{"a", "b", "c", "d"}
	round := func(id int) func() error {
		for _, table := range tables {
			k.send(table, int32(id%2), change(table, "c", id, ""))
		}
		return func() (err error) {
			for _, table := range tables {
				err = errors.Join(err, k.hasRows(table, int64(id))())
			}
			return err
		}
	}
	for _, table := range tables[:3] {
		k.create(table, 2)
	}
	first, second := k.worker(), k.worker()
	first.await(k.dealt(1, 2))
	k.create("d", 2)
	first.await(round(1))
	first.await(k.dealt(2, 2))
	k.consume().fails(5, "another run holds the job")
	k.worker("--recopy", ".*").fails(5, "stop the workers")
	first.await(k.dealt(2, 2))
	k.worker("--excluding_tables", "x").fails(1, "another job or kind of consumer is in the group")

	// A worker that is suspended loses its tables, and finds out before it commits to them.
	second.signal(syscall.SIGSTOP)
	first.await(round(2))
	second.signal(syscall.SIGCONT).await(k.dealt(2, 2))
	second.await(round(3))
	first.stop()
	second.await(round(4))
	second.await(func() error {
		status := k.status()
		return expect(status.Phase == "following" && len(status.Tables) == 4 && status.Lag != nil, "the status is %+v", status)
	})
	second.stop()
	for _, table := range tables {
		k.requireRows(table, "1", "2", "3", "4")
	}
	assert.Zero(t, must(k.admin.Lag(t.Context(), k.db))[k.db].Lag.Total())
	assert.Equal(t, "stopped", k.status().Phase)
}

func TestKafkaKeepsTheTopicsOfOneTargetTogether(t *testing.T) {
	k := newTopics(t)
	shards := []string{"east", "north", "south", "west"}
	for _, shard := range shards {
		k.create(shard, 1)
	}
	first, second := k.worker(), k.worker()
	first.await(k.dealt(2, 2))
	var want []string
	for _, shard := range shards {
		k.send(shard, 0, typed(shard, `{"id":1}`, "id int32 1"))
		want = append(want, "1|"+shard+".pet")
	}
	first.await(k.holds("pet", want...))
	first.await(k.dealt(0, 4))
	first.stop()
	k.reconcile().exits(0)
	must(k.admin.DeleteTopic(t.Context(), k.name("west")))
	second.fails(2, "holds rows of the topic "+k.name("west"))
}

// The worker is suspended with its commit ready, after the group has confirmed its share.
func TestKafkaWorkerThatLostATableCannotCommitToIt(t *testing.T) {
	k := newTopics(t)
	k.format = "json"
	k.create("log", 1)
	row := func(n int) string { return fmt.Sprintf(`{"database":"zoo","table":"log","n":%d}`, n) }
	k.send("log", 0, row(1))
	k.consume(k.group()...).exits(0)
	k.send("log", 0, row(2))
	suspension := []faults.Fault{{Kind: faults.Suspend, Op: store.OpLink, Path: "/log/"}}
	old := k.launchFaulty(must(faultyBinary()), suspension, k.line("kafka_sync_database", append(k.group(), "--commit_interval", "100ms")...)...)
	old.awaitLog("suspended")
	successor := k.worker()
	successor.await(k.holds("log", "zoo|log|1", "zoo|log|2"))
	successor.stop()
	before := k.read("log")
	old.signal(syscall.SIGCONT).awaitLog("starting again from the last commit")
	assert.Equal(t, before.Files, k.read("log").Files)
	k.send("log", 0, row(3))
	old.await(k.holds("log", "zoo|log|1", "zoo|log|2", "zoo|log|3"))
}

func TestMySQLThroughKafkaAndThreeWorkersUnderKills(t *testing.T) {
	t.Parallel()
	broker, err := rig.StartKafka()
	require.NoError(t, err)
	t.Cleanup(broker.Remove)
	k, random := topicsOn(t, broker), rand.New(rand.NewPCG(*seed, 10))
	tables, next := k.makeShop()
	k.sql("CREATE TABLE ticks (id INT PRIMARY KEY, n INT)", "INSERT INTO ticks VALUES (1, 0)")
	produce := func() *process { return k.produce(slices.Concat(threePartitions, slowCopy(3000), chunkSize(200))...) }
	work := func() *process { return k.worker("--changelog_tables", "ticks") }
	producer, workers := produce(), []*process{work(), work(), work()}
	stopWriting := k.writeAway(func(random *rand.Rand) string {
		return strings.Replace(next(random), "COMMIT", "UPDATE ticks SET n = n + 1; COMMIT", 1)
	})
	tick := func() (n int) {
		if rows, err := k.cells("ticks", "n"); err == nil && len(rows) == 1 {
			n = must(strconv.Atoi(rows[0][0]))
		}
		return n
	}
	// Each fault comes once the last has been got over.
	for _, fault := range "pwpzwbpwzb" {
		now := must(strconv.Atoi(k.query("SELECT n FROM $DB.ticks")[0][0]))
		producer.await(func() error {
			return expect(tick() > now, "the lake is stuck at tick %d; the workers:\n%s\n%s\n%s", tick(), &workers[0].stderr, &workers[1].stderr, &workers[2].stderr)
		})
		switch i := random.IntN(3); fault {
		case 'p':
			producer.kill()
			producer = produce()
		case 'w':
			workers[i].kill()
			workers[i] = work()
		case 'z':
			workers[i].await(k.dealt(1, 1, 2))
			workers[i].signal(syscall.SIGSTOP).await(k.dealt(2, 2))
			workers[i].signal(syscall.SIGCONT)
		case 'b':
			producer.awaitLog("msg=publishing") // one that has never reached the broker would give up
			for _, p := range workers {
				p.awaitLog("msg=syncing")
			}
			broker.Kill()
			time.Sleep(time.Second)
			require.NoError(t, broker.Start())
		}
	}
	stopWriting()
	producer.await(k.equal(append(tables, "ticks")...))
	for _, p := range append(workers, producer) {
		p.stop()
	}
	k.reconcile().exits(0)

	// An upsert would hide a change that came twice.
	var ticks []int
	for _, row := range must(k.cells("ticks_changelog", "operation", "new_row")) {
		var changed struct{ N int }
		require.NoError(t, json.Unmarshal([]byte(row[1]), &changed))
		if row[0] == "update" {
			ticks = append(ticks, changed.N)
		}
	}
	slices.Sort(ticks)
	last := tick()
	for i, n := range ticks {
		require.Equal(t, last-len(ticks)+1+i, n, "each tick since the start, once")
	}
	assert.Greater(t, len(ticks), last/2)
}
