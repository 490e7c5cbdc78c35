// Package faults makes the disk under a lake fail, and lose what was not synced.
package faults

import (
	"encoding/json"
	"io/fs"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"

	"lakesync/lakehouse/store"
)

// Variable is the environment variable that holds a Plan, as JSON.
const Variable = "LAKESYNC_FAULTS"

// Kind is a way for a call to go wrong.
type Kind string

// The kinds of fault.
const (
	Error     Kind = "error"      // the call fails, and has no effect
	LostReply Kind = "lost reply" // it has its effect, and fails
	FullDisk  Kind = "full disk"  // it fails if it needs room
	Kill      Kind = "kill"       // the process dies before it
	Suspend   Kind = "suspend"    // the process gets SIGSTOP before it
	Hang      Kind = "hang"       // it never returns, and other calls go on
)

// Fault strikes Count calls in a row, or one, from call number At.
type Fault struct {
	Kind      Kind
	At, Count int
	// Op and Path, if set, say which calls count. Path is a part of theirs.
	Op   store.Op
	Path string

	seen int
}

// Plan is what is to go wrong in one process.
type Plan struct {
	Faults []Fault
	// Journal is the file to which the calls are added.
	Journal string
}

// Interceptor carries the plan out.
func (p *Plan) Interceptor() (store.Interceptor, error) {
	file, err := os.OpenFile(p.Journal, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	journal := json.NewEncoder(file)
	var oneAtATime sync.Mutex
	return func(op store.Op, path string, call func() error) error {
		oneAtATime.Lock()
		defer oneAtATime.Unlock()
		failure := &fs.PathError{Op: string(op), Path: path, Err: syscall.EIO}
		kind := p.strike(op, path)
		switch kind {
		case Error:
			return failure
		case FullDisk:
			if slices.Contains([]store.Op{store.OpMkdir, store.OpCreate, store.OpWrite}, op) {
				failure.Err = syscall.ENOSPC
				return failure
			}
		case Kill:
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
			select {}
		case Hang:
			oneAtATime.Unlock()
			select {}
		case Suspend:
			suspend()
		default:
		}
		// Old versions of the job record stay, so that every cut can be checked.
		if op == store.OpRemove && strings.Contains(path, "/lakesync_job_") && strings.HasSuffix(path, ".json") {
			return nil
		}
		if err := journal.Encode(noteOf(op, path)); err != nil {
			return err
		}
		if err := call(); err != nil || kind != LostReply {
			return err
		}
		return failure
	}, nil
}

func (p *Plan) strike(op store.Op, path string) (kind Kind) {
	for i := range p.Faults {
		f := &p.Faults[i]
		if (f.Op == "" || f.Op == op) && strings.Contains(path, f.Path) {
			f.seen++
			if f.seen > f.At && f.seen <= f.At+max(f.Count, 1) {
				kind = f.Kind
			}
		}
	}
	return kind
}

// suspend returns only after SIGCONT: the stop may reach another thread first.
func suspend() {
	resumed := make(chan os.Signal, 1)
	signal.Notify(resumed, syscall.SIGCONT)
	defer signal.Stop(resumed)
	_, _ = os.Stderr.WriteString("suspended\n")
	_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	<-resumed
}
