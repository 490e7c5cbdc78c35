package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

var interval = flag.String("interval", "250ms", "latency: the commit interval")

// benchLatency times transactions from their commit at the source to the first snapshot that has them.
func benchLatency(ctx context.Context, s *stage) error {
	sh, err := s.newShop(ctx, integerKey, *rows)
	if err != nil {
		return err
	}
	t := s.lakesync("lakesync", sh)
	if _, err := sh.measure(ctx, t.copy()); err != nil {
		return err
	}
	fmt.Print("\n| Changes a second | Median | p99 | Longest | CPU seconds | Peak MiB |\n|---|---|---|---|---|---|\n")
	var p99s []time.Duration
	for range *runs {
		w, err := newWatcher(t.table("orders"))
		if err != nil {
			return err
		}
		p, err := start(ctx, t.sync("--commit_interval", *interval))
		if err != nil {
			return err
		}
		waits, perSecond, err := writeAndWatch(ctx, sh, w)
		m, failure := p.stop()
		if err = errors.Join(err, failure, sh.settle(ctx), t.check(ctx)); err != nil {
			return err
		}
		slices.Sort(waits)
		p99 := waits[len(waits)*99/100]
		p99s = append(p99s, p99)
		fmt.Printf("| %.0f | %.2f | %.2f | %.2f | %.1f | %d |\n",
			perSecond, median(waits).Seconds(), p99.Seconds(), slices.Max(waits).Seconds(), m.cpu.Seconds(), m.peakBytes>>20)
	}
	fmt.Printf("the median p99 is %.2f s\n", median(p99s).Seconds())
	return nil
}

// writeAndWatch keeps up 5,000 changes a second for long enough that the table is compacted meanwhile.
func writeAndWatch(ctx context.Context, sh *shop, w *watcher) (waits []time.Duration, perSecond float64, err error) {
	const gap, transactions = time.Second * changesPerTransaction / 5000, 45_000
	var committed, visible []time.Time
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		conn, err := sh.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		for due := time.Now(); err == nil && len(committed) < transactions; due = due.Add(gap) {
			time.Sleep(time.Until(due))
			_, err = conn.ExecContext(ctx, sh.transaction())
			committed = append(committed, time.Now())
		}
		return err
	})
	group.Go(func() error {
		// Each transaction leaves one row more, so a snapshot's rows tell how many it has.
		for before := w.rows; len(visible) < transactions; {
			seen, err := w.next(ctx)
			if err != nil {
				return err
			}
			visible = append(visible, slices.Repeat([]time.Time{seen}, int(w.rows-before)-len(visible))...)
		}
		return nil
	})
	if err := group.Wait(); err != nil {
		return nil, 0, err
	}
	for i, at := range committed {
		waits = append(waits, visible[i].Sub(at))
	}
	return waits, transactions * changesPerTransaction / committed[transactions-1].Sub(committed[0]).Seconds(), nil
}
