package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"lakesync/integration/rig"
)

// lane is one way to the storage, with a lake for each run.
type lane struct {
	name     string
	lakes    []*tool
	relay    *httptest.Server
	requests atomic.Int64
}

// inBucket returns the flags for a warehouse of some name in MinIO.
func inBucket(name, endpoint string) (flags []string) {
	for _, pair := range []string{
		"warehouse=s3://" + rig.Bucket + "/" + name, "s3.endpoint=" + endpoint, "s3.region=" + rig.Region, "s3.access-key=" + rig.AccessKey, "s3.secret-key=" + rig.SecretKey,
	} {
		flags = append(flags, "--catalog_conf", pair)
	}
	return flags
}

// newLanes sets the local disk beside MinIO, with and without a delay.
func (s *stage) newLanes(sh *shop, minio *rig.Daemon) []*lane {
	local := &lane{name: "local disk"}
	for run := range *runs {
		local.lakes = append(local.lakes, s.lakesync(fmt.Sprint("local", run), sh))
	}
	lanes := []*lane{local}
	for _, delay := range []time.Duration{0, 30 * time.Millisecond} {
		l := &lane{name: fmt.Sprint("MinIO, ", delay)}
		l.relay = rig.StartRelay(minio, func(w http.ResponseWriter, r *http.Request, pass http.Handler) {
			l.requests.Add(1)
			time.Sleep(delay)
			pass.ServeHTTP(w, r)
		})
		for run := range *runs {
			name := fmt.Sprintf("s3-%d-%d-%d", sh.Port, delay.Milliseconds(), run)
			warehouse := "s3://" + rig.Bucket + "/" + name
			t := s.lakesync(name, sh, inBucket(name, l.relay.URL)...)
			t.checksum = func(context.Context) (string, error) {
				table, err := s.reader.Read(rig.Scan{Location: warehouse + "/ods/orders", Mode: rig.Checksum, Catalog: rig.S3Properties(minio)})
				if err != nil {
					return "", err
				}
				return fmt.Sprint(table.Count, table.Checksum), nil
			}
			l.lakes = append(l.lakes, t)
		}
		lanes = append(lanes, l)
	}
	return lanes
}

// timeLanes syncs each lake once, from a cold cache.
func timeLanes(ctx context.Context, title string, rows int, lanes []*lane) error {
	results := make([]result, len(lanes))
	for run := range *runs {
		for i, l := range lanes {
			t := l.lakes[run]
			results[i].name, results[i].rows = l.name, rows
			err := os.MkdirAll(t.dir, 0o777)
			if err == nil {
				err = t.forget()
			}
			if err == nil {
				err = t.time(ctx, t.copy(), &results[i])
			}
			if err != nil {
				return fmt.Errorf("%s: %w", l.name, err)
			}
		}
	}
	report(title, results...)
	for _, l := range lanes[1:] {
		fmt.Printf("  %s: %d requests a run\n", l.name, l.requests.Swap(0)/int64(*runs))
	}
	return nil
}

func benchS3(ctx context.Context, s *stage) error {
	for _, part := range []func(context.Context, *stage) error{benchLanes, benchRequests, benchSchemas} {
		if err := part(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

// benchLanes takes one large table, and then many small ones.
func benchLanes(ctx context.Context, s *stage) error {
	minio, err := rig.StartMinIO()
	if minio != nil {
		defer minio.Remove()
	}
	if err != nil {
		return err
	}
	const few, tables, rowsEach = 100, 200, 100
	large, err := s.newShop(ctx, integerKey, *rows)
	if err != nil {
		return err
	}
	small, err := s.newShop(ctx, integerKey, rowsEach)
	if err != nil {
		return err
	}
	one, many := s.newLanes(large, minio), s.newLanes(small, minio)
	for _, l := range slices.Concat(one[1:], many[1:]) {
		defer l.relay.Close()
	}
	forEachOther := func(do func(name string) error) (err error) {
		for i := 1; i < tables && err == nil; i++ {
			err = do(fmt.Sprint("orders_", i))
		}
		return err
	}

	for _, step := range []struct {
		title   string
		rows    int
		lanes   []*lane
		prepare func() error
	}{
		{"Copy", *rows, one, func() error { return nil }},
		{"100 changes", few, one, func() error { return large.change(ctx, few) }},
		{"Catch-up", *rows / 2, one, func() error { return large.change(ctx, *rows/2) }},
		{"Copy of 200 tables", tables * rowsEach, many, func() error {
			return forEachOther(func(name string) error { return small.load(ctx, name, rowsEach) })
		}},
		{"A change to each of 199 tables", tables - 1, many, func() error {
			return forEachOther(func(name string) error {
				_, err := small.ExecContext(ctx, "UPDATE shop."+name+" SET quantity = 0 LIMIT 1")
				return err
			})
		}},
		{"Idle rerun of 200 tables", tables, many, func() error { return nil }},
	} {
		if err := step.prepare(); err != nil {
			return err
		}
		if err := timeLanes(ctx, step.title, step.rows, step.lanes); err != nil {
			return err
		}
	}
	return nil
}
