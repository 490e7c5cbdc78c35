package store

import (
	"fmt"
	"io"

	"lakesync/lakehouse/cache"

	icebergio "github.com/apache/iceberg-go/io"
	"golang.org/x/sync/errgroup"
)

// Fetching returns a store whose OpenSized first copies the file to the cache directory, unless that turns out to be full.
func Fetching(from Store, cacheDir string) Store { return fetching{from, cacheDir} }

type fetching struct {
	Store
	cacheDir string
}

func (f fetching) OpenSized(path string, size int64) (icebergio.File, error) {
	remote, err := f.Store.OpenSized(path, size)
	if err != nil {
		return nil, err
	}
	local, err := f.download(remote, size)
	if cache.IsFull(err) {
		return remote, nil
	}
	_ = remote.Close() // it was only read
	return local, err
}

func (f fetching) download(remote io.ReaderAt, size int64) (icebergio.File, error) {
	local, err := cache.Unnamed(f.cacheDir)
	if err != nil {
		return nil, fmt.Errorf("check --cache_dir: %w", err)
	}
	// Each reader takes every so many ranges, through one buffer.
	const readers, rangeBytes = 8, 1 << 20
	var group errgroup.Group
	for first := int64(0); first < min(size, readers*rangeBytes); first += rangeBytes {
		group.Go(func() (err error) {
			buffer := make([]byte, min(size, rangeBytes))
			for offset := first; offset < size && err == nil; offset += readers * rangeBytes {
				part := buffer[:min(rangeBytes, size-offset)]
				_, err = io.ReadFull(io.NewSectionReader(remote, offset, rangeBytes), part)
				if err == nil {
					_, err = local.WriteAt(part, offset)
				}
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		_ = local.Close()
		return nil, err
	}
	return local, nil
}
