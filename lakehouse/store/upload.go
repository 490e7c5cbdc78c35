package store

import (
	"context"
	"errors"
	"io"
	"math"
	"os"
	"sync"

	"lakesync/lakehouse/cache"

	"golang.org/x/sync/errgroup"
)

// multipart is a bucket that takes an object in parts, which count from 1.
type multipart interface {
	begin(ctx context.Context, key string) (id string, err error)
	putPart(ctx context.Context, key, id string, number int, body *io.SectionReader) (tag string, err error)
	complete(ctx context.Context, key, id string, tags []string) error
	abandon(ctx context.Context, key, id string) error
}

const (
	partBytes     = 8 << 20
	partsInFlight = 4
)

// upload sends each part while the next is written. The parts wait on disk,
// since a partitioned table has more files open than memory has room for parts.
type upload struct {
	objects
	path string

	part       *cache.Scratch // nil when the last is on its way
	size, most int64
	id         string // of the multipart upload, once there is one

	senders errgroup.Group
	mu      sync.Mutex
	tags    []string
	failure error
	sent    bool
}

func newUpload(o objects, path string) (Writer, error) {
	u := &upload{objects: o, path: path, most: math.MaxInt64}
	u.senders.SetLimit(partsInFlight)
	err := o.request("write", path, func(_ context.Context, b bucket, _ string) error {
		if _, inParts := b.(multipart); inParts {
			u.most = partBytes
		}
		return nil
	})
	if err == nil {
		u.part, err = cache.NewScratch(o.settings.CacheDir)
	}
	return u, err
}

func (u *upload) call(do func(ctx context.Context, b multipart, key string) error) error {
	return u.request("write", u.path, func(ctx context.Context, b bucket, key string) error { return do(ctx, b.(multipart), key) })
}

func (u *upload) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		if u.size == u.most {
			err = u.sendPart()
			if err == nil {
				u.part, err = cache.NewScratch(u.settings.CacheDir)
			}
			continue
		}
		var n int
		n, err = u.part.WriteAt(p[written:][:min(int64(len(p)-written), u.most-u.size)], u.size)
		written, u.size = written+n, u.size+int64(n)
	}
	return written, err
}

func (u *upload) sendPart() (err error) {
	if u.id == "" {
		err = u.call(func(ctx context.Context, b multipart, key string) (err error) {
			u.id, err = b.begin(ctx, key)
			return err
		})
	}
	u.mu.Lock()
	u.tags, u.failure = append(u.tags, ""), errors.Join(u.failure, err)
	number, failure := len(u.tags), u.failure
	u.mu.Unlock()
	if failure != nil {
		return failure
	}
	part, body := u.part, io.NewSectionReader(u.part, 0, u.size)
	u.part, u.size = nil, 0
	isInMemory := part.HasOverflowed()
	u.senders.Go(func() error {
		defer part.Close()
		var tag string
		err := u.call(func(ctx context.Context, b multipart, key string) (err error) {
			tag, err = b.putPart(ctx, key, u.id, number, body)
			return err
		})
		u.mu.Lock()
		defer u.mu.Unlock()
		u.tags[number-1], u.failure = tag, errors.Join(u.failure, err)
		return err
	})
	if isInMemory { // the disk is full, so the next part needs that memory
		return u.senders.Wait()
	}
	return nil
}

func (u *upload) Close() error {
	if u.part == nil {
		return os.ErrClosed
	}
	defer u.release()
	u.sent = true
	if u.tags == nil {
		return u.put(u.path, io.NewSectionReader(u.part, 0, u.size), false)
	}
	if err := u.sendPart(); err != nil {
		return err
	}
	if err := u.senders.Wait(); err != nil {
		return err
	}
	return u.call(func(ctx context.Context, b multipart, key string) error { return b.complete(ctx, key, u.id, u.tags) })
}

func (u *upload) release() {
	_ = u.senders.Wait() // failure has it
	if u.part != nil {
		_ = u.part.Close()
		u.part = nil
	}
}

// Abort ignores failures: what is left over only takes up room.
func (u *upload) Abort() {
	u.release()
	if u.id != "" {
		_ = u.call(func(ctx context.Context, b multipart, key string) error { return b.abandon(ctx, key, u.id) })
	}
	if u.sent {
		_ = u.Remove(u.path)
	}
}
