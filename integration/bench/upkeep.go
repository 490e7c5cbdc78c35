package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"lakesync/integration/rig"
)

var (
	commits = flag.Int("commits", 5000, "upkeep: commits, each of one transaction")
	updates = flag.Int("updates", 100, "upkeep: rows that each transaction updates")
	format  = flag.String("format", "2", "upkeep: Iceberg's format version")
	ratios  = flag.String("ratios", "", "upkeep: values of compaction.delete-ratio-threshold to take in turn, such as 0.1,0.5; by default the default")
)

// benchUpkeep has a continuous run commit scattered updates, one transaction at a time.
func benchUpkeep(ctx context.Context, s *stage) error {
	sh, err := s.newShop(ctx, integerKey, wornRows)
	if err != nil {
		return err
	}
	for ratio := range strings.SplitSeq(*ratios, ",") {
		flags := []string{"--table_conf", "format-version=" + *format}
		if ratio != "" {
			flags = append(flags, "--table_conf", "compaction.delete-ratio-threshold="+ratio)
		}
		fmt.Println(flags)
		if err := wear(ctx, s, sh, flags); err != nil {
			return err
		}
	}
	return nil
}

const wornRows = 1_000_000

func wear(ctx context.Context, s *stage, sh *shop, flags []string) error {
	const hundred = 100
	worn, fresh := s.lakesync("worn", sh, flags...), s.lakesync("fresh", sh, flags...)
	if err := errors.Join(os.RemoveAll(worn.dir), os.RemoveAll(fresh.dir)); err != nil {
		return err
	}
	if _, err := sh.measure(ctx, worn.copy()); err != nil {
		return err
	}
	w, err := newWatcher(worn.table("orders"))
	if err != nil {
		return err
	}
	bytesPerRow := float64(w.bytes["append"]) / wornRows
	clear(w.bytes)

	p, err := start(ctx, worn.sync(append(flags, "--commit_transactions", "1", "--commit_interval", "1h")...))
	if err != nil {
		return err
	}
	times, err := updateAndWatch(ctx, sh, w)
	m, failure := p.stop()
	if err = errors.Join(err, failure, sh.settle(ctx)); err != nil {
		return err
	}

	fmt.Printf("%d commits of %d updates on format v%s, in %d MiB at the peak\n", *commits, *updates, *format, m.peakBytes>>20)
	first, last := mean(times[:hundred]), mean(times[len(times)-hundred:])
	fmt.Printf("a commit takes %.1f ms in the first hundred and %.1f ms in the last: %.2fx; %.1f ms over all\n", first, last, last/first, mean(times))
	fmt.Printf("live data and delete files: %d at most, %d at the end, when %.0f%% of the stored rows are deleted\n", w.mostFiles, w.files, 100*w.deadShare)
	changed := float64(*commits**updates) * bytesPerRow
	fmt.Printf("per byte changed, compaction rewrote %.1f bytes, commits wrote %.1f of data and deletes, and all writes came to %.1f\n",
		float64(w.bytes["replace"])/changed, float64(w.bytes["overwrite"])/changed, float64(m.writtenBytes)/changed)

	if _, err := sh.measure(ctx, fresh.copy()); err != nil {
		return err
	}
	if err := compareScans(s, fresh, worn); err != nil {
		return err
	}
	return worn.check(ctx)
}

func compareScans(s *stage, fresh, worn *tool) error {
	scans := map[*tool]map[string][]float64{fresh: {}, worn: {}}
	for range *runs {
		for _, lake := range []*tool{fresh, worn} {
			table, err := s.reader.Read(rig.Scan{Location: lake.table("orders"), Mode: rig.Timed})
			if err != nil {
				return err
			}
			for reader, seconds := range table.Seconds {
				scans[lake][reader] = append(scans[lake][reader], seconds)
			}
		}
	}
	for _, reader := range []string{"DuckDB", "PyIceberg"} {
		now, atBest := median(scans[worn][reader]), median(scans[fresh][reader])
		fmt.Printf("%s scans it in %.2f s, and a fresh copy in %.2f s: %.2fx\n", reader, now, atBest, now/atBest)
	}
	return nil
}

// updateAndWatch returns the milliseconds from each commit at the source to its snapshot.
func updateAndWatch(ctx context.Context, sh *shop, w *watcher) (times []float64, err error) {
	for n := range *commits + 1 {
		ids := make([]string, *updates)
		for i := range ids {
			ids[i] = strconv.Itoa(1 + sh.random.IntN(sh.made))
		}
		_, err := sh.ExecContext(ctx, "UPDATE shop.orders SET amount = amount + 1, updated = NOW(6) WHERE id IN ("+strings.Join(ids, ",")+")")
		if err != nil {
			return nil, err
		}
		committed := time.Now()
		var seen time.Time
		for w.overwrites <= n {
			if seen, err = w.next(ctx); err != nil {
				return nil, err
			}
		}
		if n > 0 { // the first has the start of the process in it
			times = append(times, seen.Sub(committed).Seconds()*1000)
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
