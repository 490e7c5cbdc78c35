package keyindex

import (
	"errors"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/apache/arrow-go/v18/arrow"
	"golang.org/x/sys/unix"

	"lakesync/lakehouse/cache"
)

var (
	errDamaged = errors.New("a cached key index is damaged")
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// The last word of a stored index is its checksum under this format's number. A file of another format is built again.
const formatMark = 2 << 32

// mappedFile is a stored index in use.
type mappedFile struct {
	info  fs.FileInfo
	data  []byte
	words []uint64
}

// mapFile skips the checksum if the file is the one that was verified.
func mapFile(path string, verified fs.FileInfo) (*mappedFile, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if info.Size() == 0 || info.Size()%8 != 0 {
		return nil, errDamaged
	}
	data, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	words := arrow.GetData[uint64](data)
	m, mark := &mappedFile{info: info, data: data, words: words[:len(words)-1]}, words[len(words)-1]
	isVerified := verified != nil && os.SameFile(verified, info) && verified.Size() == info.Size()
	if mark>>32 != formatMark>>32 || !isVerified && uint32(mark) != crc32.Checksum(arrow.GetBytes(m.words), castagnoli) {
		m.unmap()
		return nil, errDamaged
	}
	return m, nil
}

func (m *mappedFile) unmap() { _ = unix.Munmap(m.data) } // fails only for a range that was never mapped

// fileWriter stores an index, or gives up without an error where there is no room for it.
// The file gets its name only when it is whole. It needs no sync, since a file cut short fails its checksum.
type fileWriter struct {
	path  string
	space *cache.Space

	file      *os.File
	reserved  int64
	checksum  uint32
	isRefused bool
}

func (w *fileWriter) write(words []uint64) error {
	if w.isRefused {
		return nil
	}
	content := arrow.GetBytes(words)
	if !w.space.Reserve(int64(len(content))) {
		w.discard()
		return nil
	}
	w.reserved += int64(len(content))
	w.checksum = crc32.Update(w.checksum, castagnoli, content)
	err := w.create()
	if err == nil {
		_, err = w.file.Write(content)
	}
	return w.tolerate(err)
}

func (w *fileWriter) create() (err error) {
	if w.file != nil {
		return nil
	}
	err = os.MkdirAll(filepath.Dir(w.path), 0o700)
	if err == nil {
		w.file, err = os.CreateTemp(filepath.Dir(w.path), cache.PartialPrefix)
	}
	return err
}

func (w *fileWriter) finish() error {
	err := w.write([]uint64{formatMark | uint64(w.checksum)})
	if err != nil || w.isRefused {
		return err
	}
	err = w.file.Close()
	if err == nil {
		err = os.Rename(w.file.Name(), w.path)
	}
	if err == nil {
		w.space.Store(w.reserved)
		w.file, w.reserved = nil, 0
	}
	return w.tolerate(err)
}

// tolerate gives the file up if the disk is full, or if someone has cleared the cache meanwhile.
func (w *fileWriter) tolerate(err error) error {
	if cache.IsFull(err) {
		w.space.WarnOfFullDisk()
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	w.discard()
	return nil
}

// discard removes the file, unless it is finished.
func (w *fileWriter) discard() {
	if w.file != nil {
		_ = w.file.Close()
		_ = os.Remove(w.file.Name()) // left over, it is evicted in time
	}
	w.space.Release(w.reserved)
	w.file, w.reserved, w.isRefused = nil, 0, true
}
