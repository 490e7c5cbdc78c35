package cache

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// Tests replace these, to have a small disk without mounting one.
var (
	statfs  = unix.Statfs
	writeAt = (*os.File).WriteAt
)

// IsFull reports whether an error means that a disk, a quota or a limit on the size of files leaves no room.
func IsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, syscall.EFBIG)
}

// mostHeadroom holds a few data files of the usual size.
const mostHeadroom = 512 << 20

// missingOnDisk returns how much has to be freed so that the disk takes some bytes and still has its headroom.
// That is a tenth of a small disk, and is for the files that cannot be evicted, ours or not.
func missingOnDisk(dir string, bytes int64) int64 {
	var disk unix.Statfs_t
	err := statfs(dir, &disk)
	for errors.Is(err, fs.ErrNotExist) && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
		err = statfs(dir, &disk)
	}
	if err != nil || disk.Blocks == 0 { // a write will tell
		return 0
	}
	size, free := disk.Blocks*uint64(disk.Bsize), disk.Bavail*uint64(disk.Bsize)
	needed := uint64(bytes) + min(size/10, mostHeadroom)
	return int64(needed - min(free, needed))
}

// wholeBlocks returns the room that a file takes on most file systems.
func wholeBlocks(bytes int64) int64 {
	const block = 4 << 10
	return (bytes + block - 1) / block * block
}

// insist repeats a write in the cache directory that has found no room, for as long as indexes can be evicted for it.
func insist(dir string, write func() error) error {
	for {
		err := write()
		if !IsFull(err) || errors.Is(err, syscall.EFBIG) {
			return err
		}
		const least = 16 << 20 // two parts of an upload
		if listIndexes(dir).evict(max(missingOnDisk(dir, 0), least)) == 0 {
			return err
		}
	}
}

// Unnamed returns a file in the cache directory without a name, so that a crash leaves nothing behind.
func Unnamed(dir string) (*os.File, error) {
	err := os.MkdirAll(dir, 0o700)
	if err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(dir, "scratch-")
	if err != nil {
		return nil, err
	}
	_ = os.Remove(file.Name()) // someone may have cleared the cache
	return file, nil
}
