package lakehouse

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"lakesync/lakehouse/cache"
	"lakesync/lakehouse/catalog"
)

// ErrJobHeld means that another run is using a job.
var ErrJobHeld = errors.New("another run holds the job")

// holder is a run that has a job. Its lease only says when another may take
// over. What keeps it out afterwards is the new run's commit to every target.
type holder struct {
	Run   string    `json:"run"`
	Host  string    `json:"host"`
	PID   int       `json:"pid"`
	Group string    `json:"group,omitempty"`
	Since time.Time `json:"since"`
	Until time.Time `json:"until"`
}

func (h holder) String() string { return fmt.Sprintf("process %d on %s", h.PID, h.Host) }

func hostname() string {
	name, _ := os.Hostname() // it is for people, and for ruling a lock out
	return name
}

func (j *Job) isOurs(h holder) bool { return h.Run == j.tracker.id }

func (j *Job) isInGroup(h holder) bool { return j.isOurs(h) || j.Group != "" && h.Group == j.Group }

// checkKept fails if this run has lost the job. One of a group may come back, unless an outsider has it.
func (j *Job) checkKept(holders []holder) error {
	for _, h := range holders {
		if !j.isInGroup(h) {
			return fmt.Errorf("%w %s: %s took over after this run's lease had lapsed", ErrJobHeld, j.name, h)
		}
	}
	if len(holders) == 0 && j.Group == "" {
		return fmt.Errorf("%w %s, or has held it meanwhile: that run took over after this run's lease had lapsed", ErrJobHeld, j.name)
	}
	return nil
}

// renewed returns the record with another lease for this run, and without the runs that are gone.
func (j *Job) renewed() storedJob {
	now, next := time.Now().UTC(), j.stored
	own := holder{Run: j.tracker.id, Host: hostname(), PID: os.Getpid(), Group: j.Group, Since: now, Until: now.Add(j.lease)}
	next.Holders = nil
	for _, h := range j.stored.Holders {
		if j.isOurs(h) {
			own.Since = h.Since
			continue
		}
		dead := j.isDead(h)
		stays := !dead && now.Before(h.Until)
		if !dead && (!stays || !j.held) {
			next.Epoch = j.stored.Epoch + 1
		}
		if stays {
			next.Holders = append(next.Holders, h)
		}
	}
	next.Holders = append(next.Holders, own)
	return next
}

// lockPath is a file that a run keeps locked. The system releases it however the process
// ends. Where the lake is no local directory it is in the cache, which runs may not share.
func (j *Job) lockPath(run string, create bool) (path string, shared bool, err error) {
	dir := filepath.Join(j.lake.cfg.CacheDir, "locks")
	directory, shared := j.lake.home.(*catalog.Directory)
	shared = shared && j.lake.cfg.Catalog.IsLocal()
	if shared {
		dir, err = directory.LockDir(j.TableName(), create)
	} else if create {
		err = os.MkdirAll(dir, 0o700)
	}
	return filepath.Join(dir, filepath.Base(run)+".lock"), shared, err
}

// isDead reports whether another run can be shown to have ended.
func (j *Job) isDead(h holder) bool {
	path, shared, err := j.lockPath(h.Run, false)
	if err != nil || h.Host != hostname() {
		return false
	}
	probe := flock.New(path, flock.SetFlag(os.O_RDONLY))
	defer probe.Close()
	free, err := probe.TryRLock()
	return free || shared && errors.Is(err, fs.ErrNotExist)
}

// CheckFree fails with ErrJobHeld if, as of the last Read, a run outside the group has a lease.
func (j *Job) CheckFree() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.checkFree()
}

// Holders names the runs that have not released the job, and tells whether any still counts as alive.
func (j *Job) Holders() (names string, alive bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	var all []string
	for _, h := range j.stored.Holders {
		all = append(all, h.String())
	}
	return strings.Join(all, ", "), j.checkFree() != nil
}

func (j *Job) checkFree() error {
	for _, h := range j.stored.Holders {
		if !j.isInGroup(h) && time.Now().Before(h.Until) && !j.isDead(h) {
			return fmt.Errorf("%w %s: %s, with a lease until %s", ErrJobHeld, j.name, h, h.Until.Local().Format(time.DateTime))
		}
	}
	return nil
}

// Claim holds the job until Release, provided that no run outside the group has
// written its record since the last Read. It precedes every other write.
func (j *Job) Claim(ctx context.Context, lease time.Duration) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if err := j.checkFree(); err != nil {
		return err
	}
	j.lease = lease
	if j.lock == nil {
		path, shared, err := j.lockPath(j.tracker.id, true)
		lock := flock.New(path, flock.SetPermissions(0o644))
		if err == nil {
			err = lock.Lock()
		}
		switch {
		case err == nil:
			j.lock = lock
		case shared:
			return j.lake.unusable(err)
		case !cache.IsFull(err): // without a lock, the run after a crash only has to wait for the lease
			return fmt.Errorf("check --cache_dir: %w", err)
		}
	}
	if j.Group == "" {
		return j.claim(ctx)
	}
	return j.rewrite(ctx, func() error {
		if err := j.checkFree(); err != nil {
			return err
		}
		return j.claim(ctx)
	})
}

func (j *Job) claim(ctx context.Context) error {
	previous, next := j.stored.Holders, j.renewed()
	if err := j.write(ctx, next); err != nil {
		return err
	}
	if !j.held {
		j.held, j.epoch = true, next.Epoch
	}
	for _, h := range previous {
		if !slices.ContainsFunc(next.Holders, func(kept holder) bool { return kept.Run == h.Run }) {
			j.interrupted = true
			if j.isDead(h) {
				path, _, _ := j.lockPath(h.Run, false)
				_ = os.Remove(path) // left over, it only takes up room
			}
		}
	}
	return nil
}

// Held reports whether this run has ever had the job.
func (j *Job) Held() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.held
}

// Interrupted reports whether a run before this one may have left files behind.
func (j *Job) Interrupted() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.interrupted
}

// Epoch returns the job's as of this run's first claim, which no other living run shares. A target
// last written under another may still be open in a run that has yet to learn of its loss.
func (j *Job) Epoch() int64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.epoch
}

// Renew extends this run's lease, if it has one and half of that has passed.
func (j *Job) Renew(ctx context.Context) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.held || slices.ContainsFunc(j.stored.Holders, func(h holder) bool { return j.isOurs(h) && time.Until(h.Until) >= j.lease/2 }) {
		return nil
	}
	return j.rewrite(ctx, func() error { return j.write(ctx, j.renewed()) })
}

// Release gives the job up, if this run still has it.
func (j *Job) Release(ctx context.Context) (err error) {
	if j.Held() {
		err = j.withdraw(ctx)
	}
	if j.lock != nil {
		if err == nil { // else the file shows the next run that this one has ended
			_ = os.Remove(j.lock.Path())
		}
		_ = j.lock.Close()
	}
	return err
}

// withdraw takes this run out of the record. It tries again after a failure that may pass,
// since a run on another host would wait for the whole lease, but it does not hold up the exit for long.
func (j *Job) withdraw(ctx context.Context) error {
	const tries, pause, patience = 3, 200 * time.Millisecond, 5 * time.Second
	began := time.Now()
	for try := 1; ; try++ {
		err := j.update(ctx, func(next *storedJob) error {
			next.Holders = slices.DeleteFunc(next.Holders, j.isOurs)
			return nil
		})
		if errors.Is(err, ErrJobHeld) {
			return nil
		}
		if !IsRetryable(err) || try == tries || time.Since(began) > patience {
			return err
		}
		time.Sleep(pause)
	}
}
