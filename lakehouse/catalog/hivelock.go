package catalog

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	hms "github.com/beltran/gohive/hive_metastore"

	"lakesync/lakehouse/store"
)

// lockAgent, followed by the holder's timeout, tells our locks from those of other engines.
const lockAgent = "lakesync "

var errLockTimeout = errors.New("another writer has held the table's lock in the metastore for all of iceberg.hive.lock-timeout-ms; SHOW LOCKS tells who")

// locked calls do with the lock that Iceberg's writers take for a commit.
func (h *hiveRegistry) locked(ctx context.Context, name string, do func(context.Context) error) error {
	err := h.tryLocked(ctx, name, do)
	if errors.Is(err, errLockTimeout) { // and by now any lock of a dead lakesync is gone
		err = h.tryLocked(ctx, name, do)
	}
	return err
}

// tryLocked uses a lock only in the first half of the timeout. So a lock of ours
// that blocks another for all of it is dead, and may be removed. Many metastores
// never remove one, and a killed writer would stop the table for good.
func (h *hiveRegistry) tryLocked(ctx context.Context, name string, do func(context.Context) error) (err error) {
	host, _ := os.Hostname() // it is for people
	asked, request := time.Now(), &hms.LockRequest{
		User: store.HadoopUser(), Hostname: host, AgentInfo: lockAgent + h.lockTimeout.String(),
		Component: []*hms.LockComponent{{
			Type: hms.LockType_EXCLUSIVE, Level: hms.LockLevel_TABLE, Dbname: h.database, Tablename: &name, OperationType: hms.DataOperationType_UNSET,
		}},
	}
	// Cancelled midway, the request could leave a lock whose id nobody knows.
	steady := context.WithoutCancel(ctx)
	lock, err := ask(steady, h.metastore, func(c *connection) (*hms.LockResponse, error) { return c.Lock(steady, request) })
	if err != nil {
		return fmt.Errorf("cannot lock the table in the metastore; with Hive 2.3.10 or 4, --catalog_conf iceberg.engine.hive.lock-enabled=false commits without locks: %w", err)
	}
	id := lock.Lockid
	var changing bool
	defer func() {
		// A change that the metastore may yet make has to keep other writers out.
		if !changing || !errors.Is(err, errNoAnswer) {
			h.unlock(steady, id)
		}
	}()

	for wait := 10 * time.Millisecond; lock.State == hms.LockState_WAITING; wait = min(2*wait, time.Second) {
		if time.Since(asked) > h.lockTimeout {
			return store.Unavailable(errors.Join(errLockTimeout, h.unlockDead(ctx, name, id)))
		}
		time.Sleep(wait)
		lock, err = ask(ctx, h.metastore, func(c *connection) (*hms.LockResponse, error) {
			return c.CheckLock(ctx, &hms.CheckLockRequest{Lockid: id})
		})
		if err != nil {
			return store.Unavailable(err)
		}
	}
	if lock.State != hms.LockState_ACQUIRED || time.Since(asked) > h.lockTimeout/2 {
		return store.Unavailable(errLockTimeout)
	}
	ctx, cancel := context.WithDeadline(steady, asked.Add(h.lockTimeout/2))
	defer cancel()
	changing = true
	return do(ctx)
}

func (h *hiveRegistry) unlock(ctx context.Context, id int64) {
	// Left over, it is removed by the next to wait for it.
	_ = h.metastore.call(ctx, func(c *connection) error { return c.Unlock(ctx, &hms.UnlockRequest{Lockid: id}) })
}

// unlockDead removes our locks that are older than one which has timed out.
func (h *hiveRegistry) unlockDead(ctx context.Context, name string, timedOut int64) error {
	all, err := ask(ctx, h.metastore, func(c *connection) (*hms.ShowLocksResponse, error) {
		return c.ShowLocks(ctx, &hms.ShowLocksRequest{Dbname: &h.database, Tablename: &name})
	})
	if err != nil {
		return err
	}
	for _, lock := range all.Locks {
		spelled, ours := strings.CutPrefix(lock.GetAgentInfo(), lockAgent)
		if timeout, err := time.ParseDuration(spelled); ours && err == nil && timeout <= h.lockTimeout && lock.Lockid < timedOut {
			h.unlock(ctx, lock.Lockid)
		}
	}
	return nil
}
