package store

import (
	"context"
	"errors"
	"io/fs"
	"strings"
	"sync"
)

// Swapper has the requests by which S3 does in one what takes several elsewhere. It is safe for concurrent use.
type Swapper struct {
	objects objects

	mu sync.Mutex
	// tried is set once the store has shown whether it honours the condition of a Swap.
	tried, honours bool
}

// Swapper returns that of a location, or nil unless it is in S3.
func (s *Stores) Swapper(location string) *Swapper {
	if KindOf(location) != S3 {
		return nil
	}
	return &Swapper{objects: s.objects}
}

// PageSize is the most files that one request lists.
const PageSize = 1000

// List returns the files of a directory whose names begin with prefix, with their tags.
func (s *Swapper) List(dir, prefix string) (entries []Entry, err error) {
	err = s.objects.request("list", dir, func(ctx context.Context, b bucket, key string) error {
		return b.list(ctx, key+"/"+prefix, "/", func(entry Entry) {
			if !entry.IsDir {
				entry.Path = dir + strings.TrimPrefix(entry.Path, key)
				entries = append(entries, entry)
			}
		})
	})
	return entries, err
}

// Swap replaces a file that has a tag, or with "" one that is missing, and returns its new tag. Otherwise it fails with fs.ErrExist.
// So does a request that the SDK has repeated because its answer was lost.
func (s *Swapper) Swap(path string, content []byte, tag string) (next string, err error) {
	err = s.objects.request("write", path, func(ctx context.Context, b bucket, key string) error {
		next, err = b.(*s3Bucket).swap(ctx, key, section(content), tag)
		return err
	})
	if errors.Is(err, fs.ErrNotExist) { // AWS's answer if the file has gone
		return "", marked{errors.New(err.Error()), fs.ErrExist}
	}
	return next, err
}

// Publish is that of the Store, and returns the file's tag if the answer has brought it.
func (s *Swapper) Publish(path string, content []byte) (tag string, err error) {
	err = s.objects.publish(path, content, func() error {
		tag, err = s.Swap(path, content, "")
		return err
	})
	return tag, err
}

// IsHonoured reports whether Swap can be relied on. It tries that once, beside a path, since some stores ignore the condition and others refuse it.
func (s *Swapper) IsHonoured(path string) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tried {
		return s.honours, nil
	}
	probe := beside(path)
	first, err := s.Swap(probe, []byte("first"), "")
	if err == nil {
		_, err = s.Swap(probe, []byte("second"), first)
	}
	if err == nil {
		_, err = s.Swap(probe, []byte("third"), first)
		s.honours = errors.Is(err, fs.ErrExist)
	}
	_ = s.objects.Remove(probe) // left over, it only takes up room
	if errors.Is(err, ErrUnavailable) {
		return false, err
	}
	s.tried = true
	return s.honours, nil
}
