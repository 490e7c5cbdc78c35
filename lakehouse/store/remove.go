package store

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"lakesync/lakehouse/pool"
)

// batchRemover is a Store that may remove many files in one request.
type batchRemover interface {
	// removeBatch fails with errors.ErrUnsupported if the files have to go one by one.
	removeBatch(paths []string) error
}

// RemoveAll removes files in no particular order. A missing one is no failure.
func RemoveAll(from Store, paths []string, workers pool.Pool) error {
	for batch := range slices.Chunk(paths, PageSize) {
		// Any other refusal may be of the request's kind, and the single requests tell what it is about.
		if err := removeBatch(from, batch); err == nil {
			continue
		} else if errors.Is(err, ErrUnavailable) {
			return err
		}
		err := workers.Each(len(batch), func(i int) error {
			if err := from.Remove(batch[i]); !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func removeBatch(from Store, paths []string) error {
	if remover, can := from.(batchRemover); can && len(paths) > 1 {
		return remover.removeBatch(paths)
	}
	return errors.ErrUnsupported
}

func (o objects) removeBatch(paths []string) error {
	first := parse(paths[0])
	keys := make([]string, len(paths))
	for i, path := range paths {
		l := parse(path)
		// The request is XML, which cannot spell every key.
		if l.root() != first.root() || l.kind() != S3 || slices.ContainsFunc([]rune(path), isUnfitForXML) {
			return errors.ErrUnsupported
		}
		keys[i] = l.key()
	}
	return o.request("remove", paths[0], func(ctx context.Context, b bucket, _ string) error { return b.(*s3Bucket).removeAll(ctx, keys) })
}

func isUnfitForXML(r rune) bool { return r < ' ' || r >= 0xFFFD && r <= 0xFFFF }
