package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"lakesync/integration/rig"
)

var (
	commits = flag.Int("commits", 5000, "upkeep: commits, each of one transaction")
	updates = flag.Int("updates", 100, "upkeep: rows that each transaction updates")
	format  = flag.String("format", "2", "upkeep: Iceberg's format version")
)

// benchUpkeep has a continuous run commit scattered updates, one transaction at a time.
func benchUpkeep(ctx context.Context, s *stage) error {
	const rows, hundred = 1_000_000, 100
	if err := loadOrders(ctx, s.server, rows); err != nil {
		return err
	}
	version := []string{"--table_conf", "format-version=" + *format}
	if _, err := measure(ctx, s.sync("worn", append(version, "--until", "caught_up")...)); err != nil {
		return err
	}
	w := &watcher{metadata: s.orders("worn") + "/metadata/", bytes: map[string]int64{}}
	if _, err := w.next(); err != nil {
		return err
	}
	bytesPerRow := float64(w.bytes["append"]) / rows
	clear(w.bytes)

	p, err := start(ctx, s.sync("worn", append(version, "--commit_transactions", "1", "--commit_interval", "1h")...))
	if err != nil {
		return err
	}
	times, err := updateAndWatch(ctx, s, w, rows)
	_ = p.Process.Signal(syscall.SIGTERM) // wait tells if it has ended otherwise
	m, failure := p.wait()
	if err = errors.Join(err, failure); err != nil {
		return err
	}

	fmt.Printf("%d commits of %d updates on format v%s, in %d MiB at the peak\n", *commits, *updates, *format, m.peakBytes>>20)
	first, last := mean(times[:hundred]), mean(times[len(times)-hundred:])
	fmt.Printf("a commit takes %.1f ms in the first hundred and %.1f ms in the last: %.2fx; %.1f ms over all\n", first, last, last/first, mean(times))
	fmt.Printf("live data and delete files: %d at most, %d at the end\n", w.mostFiles, w.files)
	changed := float64(*commits**updates) * bytesPerRow
	fmt.Printf("per byte changed, compaction rewrote %.1f bytes, commits wrote %.1f of data and deletes, and all writes came to %.1f\n",
		float64(w.bytes["replace"])/changed, float64(w.bytes["overwrite"])/changed, float64(m.writtenBytes)/changed)

	if _, err := measure(ctx, s.sync("fresh", append(version, "--until", "caught_up")...)); err != nil {
		return err
	}
	if err := compareScans(s); err != nil {
		return err
	}
	return s.check(ctx, "worn")
}

func compareScans(s *stage) error {
	scans := map[[2]string][]float64{}
	for range *runs {
		for _, lake := range []string{"fresh", "worn"} {
			table, err := s.reader.Read(rig.Scan{Location: s.orders(lake), Mode: rig.Timed})
			if err != nil {
				return err
			}
			for reader, seconds := range table.Seconds {
				scans[[2]string{reader, lake}] = append(scans[[2]string{reader, lake}], seconds)
			}
		}
	}
	for _, reader := range []string{"DuckDB", "PyIceberg"} {
		median := func(lake string) float64 {
			return slices.Sorted(slices.Values(scans[[2]string{reader, lake}]))[*runs/2]
		}
		fmt.Printf("%s scans it in %.2f s, and a fresh copy in %.2f s: %.2fx\n", reader, median("worn"), median("fresh"), median("worn")/median("fresh"))
	}
	return nil
}

// updateAndWatch returns the milliseconds from each commit at the source to its snapshot.
func updateAndWatch(ctx context.Context, s *stage, w *watcher, rows int) (times []float64, err error) {
	random := rand.New(rand.NewPCG(3, 4))
	for n := range *commits + 1 {
		ids := make([]string, *updates)
		for i := range ids {
			ids[i] = strconv.Itoa(1 + random.IntN(rows))
		}
		_, err := s.server.ExecContext(ctx, "UPDATE shop.orders SET amount = amount + 1, updated = NOW(6) WHERE id IN ("+strings.Join(ids, ",")+")")
		if err != nil {
			return nil, err
		}
		took, err := w.next()
		if err != nil {
			return nil, err
		}
		if n > 0 { // the first has the start of the process in it
			times = append(times, took.Seconds()*1000)
		}
	}
	return times, nil
}

func mean(values []float64) (sum float64) {
	for _, v := range values {
		sum += v
	}
	return sum / float64(len(values))
}

// watcher follows the snapshots of a table.
type watcher struct {
	metadata, hint   string
	sequence         int64
	files, mostFiles int64
	bytes            map[string]int64 // added, by operation
}

// next waits for a new version of the table, and takes note of its new snapshots.
func (w *watcher) next() (waited time.Duration, err error) {
	for began, old := time.Now(), w.hint; w.hint == old; time.Sleep(200 * time.Microsecond) {
		hint, err := os.ReadFile(w.metadata + "version-hint.text")
		if w.hint, waited = string(hint), time.Since(began); err != nil {
			return 0, err
		} else if waited > time.Minute {
			return 0, errors.New("there has been no commit for a minute")
		}
	}
	var table struct {
		Snapshots []struct {
			Sequence int64 `json:"sequence-number"`
			Summary  struct {
				Operation string
				Bytes     int64 `json:"added-files-size,string"`
				Data      int64 `json:"total-data-files,string"`
				Deletes   int64 `json:"total-delete-files,string"`
			}
		}
	}
	content, err := os.ReadFile(w.metadata + "v" + w.hint + ".metadata.json")
	if err == nil {
		err = json.Unmarshal(content, &table)
	}
	for _, snapshot := range table.Snapshots {
		if summary := snapshot.Summary; snapshot.Sequence > w.sequence {
			w.sequence, w.files = snapshot.Sequence, summary.Data+summary.Deletes
			w.bytes[summary.Operation] += summary.Bytes
			w.mostFiles = max(w.mostFiles, w.files)
		}
	}
	return waited, err
}
