package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"lakesync/cdc"
	"lakesync/integration/rig"
)

var minutes = flag.Int("minutes", 12, "how long the continuous jobs on S3 are watched")

// meteredJob has a lake of its own in MinIO, and counts the requests to that.
type meteredJob struct {
	*tool
	flags    []string
	requests rig.Requests
}

// benchRequests counts what continuous jobs ask of S3, in real time.
func benchRequests(ctx context.Context, s *stage) error {
	minio, err := rig.StartMinIO()
	if minio != nil {
		defer minio.Remove()
	}
	if err != nil {
		return err
	}
	const tables, rowsEach = 200, 100 // and one table more, which changes while those are idle
	sh, err := s.newShop(ctx, integerKey, rowsEach)
	for i := 1; i <= tables && err == nil; i++ {
		err = sh.load(ctx, fmt.Sprint("orders_", i), rowsEach)
	}
	if err != nil {
		return err
	}
	var all, busy, steady, few meteredJob
	// A count for the retention has each round expire a snapshot, as it does in a job that is over an hour old.
	for _, job := range []struct {
		*meteredJob
		name, options string
	}{
		{&all, "all", "--excluding_tables orders_30"}, {&few, "few", "--including_tables orders_1."},
		{&busy, "busy", "--including_tables orders_2. --table_conf snapshot.num-retained.max=20 --commit_transactions 1"},
		{&steady, "steady", "--including_tables orders_3. --table_conf snapshot.num-retained.max=2"},
	} {
		relay := rig.StartRelay(minio, job.requests.Count)
		defer relay.Close()
		job.tool, job.flags = s.newTool(job.name, sh), append(inBucket(job.name, relay.URL), strings.Fields(job.options)...)
		if _, err := sh.measure(ctx, job.sync(append(job.flags, "--until", "caught_up")...)); err != nil {
			return err
		}
	}
	fmt.Print("\n| Work | Requests | Counted |\n|---|---|---|\n")
	printRequests("Copy 200 small tables", all.requests.Since(nil), 1)

	const rounds = 200
	made, err := busy.watch(ctx, 40, rounds, func(step int) error { return busy.commitRow(ctx, "orders_20", step) })
	if err != nil {
		return err
	}
	printRequests("A one-row round, one after another", made, rounds)

	group, ctx := errgroup.WithContext(ctx)
	aMinute := func(int) error { return cdc.Sleep(ctx, time.Minute) }
	for title, job := range map[string]*meteredJob{"An idle hour, 10 tables": &few, "An idle hour, 200 tables": &all} {
		group.Go(func() error {
			made, err := job.watch(ctx, 1, *minutes, aMinute)
			if err == nil {
				printRequests(title, made, float64(*minutes)/60)
			}
			return err
		})
	}
	group.Go(func() error {
		made, err := steady.watch(ctx, 3, *minutes, func(step int) error { return steady.commitRow(ctx, "orders_30", step) })
		if err == nil {
			printRequests("A one-row round each minute, in one of 10 tables", made, float64(*minutes))
		}
		return err
	})
	return group.Wait()
}

func printRequests(title string, made rig.Tally, among float64) {
	fmt.Printf("| %s | %.1f | %s |\n", title, float64(made.Total())/among, made)
}

// watch runs the job through some steps, and returns the requests of those after the warm-up.
func (j *meteredJob) watch(ctx context.Context, warmUp, counted int, step func(int) error) (made rig.Tally, err error) {
	before := j.requests.Since(nil)
	p, err := start(ctx, j.sync(j.flags...))
	if err != nil {
		return nil, err
	}
	// Half an interval after the job's claim, a count of whole minutes has no round at its edge.
	err = errors.Join(j.await(ctx, before, rig.JobCommit), cdc.Sleep(ctx, 30*time.Second))
	for i := 0; i < warmUp+counted && err == nil; i++ {
		if i == warmUp {
			before = j.requests.Since(nil)
		}
		err = step(i)
	}
	made = j.requests.Since(before)
	_, failure := p.stop()
	return made, errors.Join(err, failure)
}

// commitRow updates one, and waits for the end of its round.
func (j *meteredJob) commitRow(ctx context.Context, table string, step int) error {
	before := j.requests.Since(nil)
	_, err := j.shop.ExecContext(ctx, fmt.Sprintf("SET sql_log_bin = 1; UPDATE shop.%s SET quantity = quantity + 1 ORDER BY CRC32(id + %d) LIMIT 1", table, step*1000))
	if err != nil {
		return err
	}
	return errors.Join(j.await(ctx, before, rig.TargetCommit), j.await(ctx, before, rig.JobCommit))
}

func (j *meteredJob) await(ctx context.Context, since rig.Tally, kind string) (err error) {
	for began := time.Now(); err == nil && j.requests.Since(since)[kind] == 0; {
		err = cdc.Sleep(ctx, 10*time.Millisecond)
		if time.Since(began) > 3*time.Minute {
			return fmt.Errorf("%s has made no request of the kind %q", j.name, kind)
		}
	}
	return err
}

// benchSchemas follows the metadata of a wide table through renames, and past their retention.
func benchSchemas(ctx context.Context, s *stage) error {
	const columns, renames = 1000, 20
	sh, err := s.newShop(ctx, integerKey, 1)
	if err != nil {
		return err
	}
	var definition, changes strings.Builder
	for i := 1; i < columns; i++ {
		fmt.Fprintf(&definition, ", c%d INT", i)
	}
	for i := 1; i <= renames; i++ {
		fmt.Fprintf(&changes, "ALTER TABLE shop.t RENAME COLUMN c%d TO renamed%[1]d; INSERT INTO shop.t (id) VALUES (%[1]d);", i)
	}
	t := s.newTool("lakesync", sh)
	fmt.Print("\n| 1,000 columns | KB of metadata.json |\n|---|---|\n")
	for _, step := range []struct{ title, statements, retention string }{
		{"After the copy", "CREATE TABLE shop.t (id INT PRIMARY KEY" + definition.String() + "); INSERT INTO shop.t (id) VALUES (0)", "1h"},
		{"After 20 renames", changes.String(), "1h"},
		{"Once their snapshots have expired", "DO 0", "1ms"},
	} {
		if _, err := sh.ExecContext(ctx, "SET sql_log_bin = 1; "+step.statements); err != nil {
			return err
		}
		if _, err := sh.measure(ctx, t.sync("--until", "caught_up", "--table_conf", "snapshot.time-retained="+step.retention)); err != nil {
			return err
		}
		hint, err := os.ReadFile(t.table("t") + "/metadata/version-hint.text")
		if err != nil {
			return err
		}
		file, err := os.Stat(fmt.Sprintf("%s/metadata/v%s.metadata.json", t.table("t"), hint))
		if err != nil {
			return err
		}
		fmt.Printf("| %s | %d |\n", step.title, file.Size()/1000)
	}
	return nil
}
