package logminer

import (
	"context"
	"fmt"
	"math"
	"slices"

	"lakesync/cdc"
)

// span is the SCNs after one, up to and including another.
type span struct{ after, through scn }

// thread is the log of one instance.
type thread struct {
	number      int
	first, last scn
	isOpen      bool
}

type threads []thread

func (s *Source) listThreads(ctx context.Context) (all threads, err error) {
	var t thread
	err = s.each(ctx, s.root, s.threads, nil, []any{&t.number, nullable(&t.first), &t.last, &t.isOpen}, func() error {
		all = append(all, t)
		return nil
	})
	if err == nil && all.minable() == math.MaxInt64 {
		err = fmt.Errorf("%w: the database has no open redo thread", cdc.ErrUnavailable)
	}
	return all, err
}

// minable is the SCN up to which no thread will write anything more.
func (all threads) minable() scn {
	least := scn(math.MaxInt64)
	for _, t := range all {
		if t.isOpen {
			least = min(least, t.last)
		}
	}
	return least
}

// file is a log, online or archived.
type file struct {
	name        string
	thread      int
	first, last scn
}

// listFiles returns, in order, one copy of each log that goes on after an SCN.
func (s *Source) listFiles(ctx context.Context, after scn) (files []file, err error) {
	var f file
	listed := map[[2]scn]bool{}
	err = s.each(ctx, s.root, s.files, []any{int64(after)}, []any{&f.name, &f.thread, &f.first, &f.last}, func() error {
		if id := [2]scn{scn(f.thread), f.first}; !listed[id] && f.first <= f.last {
			files, listed[id] = append(files, f), true
		}
		return nil
	})
	return files, err
}

// windowEnd returns the end of the first file that goes on after an SCN, and one file later for each that does not.
// Those are read again for an open transaction, and so a job that is behind reads each file about twice in all.
func windowEnd(files []file, after scn) scn {
	var ends []scn
	for _, f := range files {
		if f.last > after {
			ends = append(ends, f.last)
		}
	}
	slices.Sort(ends)
	if again := len(files) - len(ends); again < len(ends) {
		return ends[again]
	}
	return math.MaxInt64
}

// cover returns the files that have a span. It fails unless they have all that each thread wrote in it.
func (all threads) cover(files []file, s span) ([]file, error) {
	files = slices.DeleteFunc(slices.Clone(files), func(f file) bool { return f.first > s.through || f.last <= s.after })
	for _, t := range all {
		needed, last := max(s.after+1, t.first), min(s.through, t.last)
		for _, f := range files {
			if f.thread == t.number && f.first > needed {
				last = min(last, f.first-1)
			} else if f.thread == t.number {
				needed = max(needed, f.last+1)
			}
		}
		if needed <= last {
			return nil, fmt.Errorf("%w: no log of thread %d has the SCNs from %d to %d; its archive was purged or is missing; restore that archived log if you have a backup",
				cdc.ErrPositionLost, t.number, needed, last)
		}
	}
	return files, nil
}
