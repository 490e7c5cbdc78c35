package cache

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"lakesync/integration/testseed"
)

const mebibyte = 1 << 20

// smallDisk has the indexes of a directory, the scratch files, and so many bytes of other files.
type smallDisk struct {
	*testing.T
	dir          string
	size, others int64
	scratch      map[*os.File]int64
	log          bytes.Buffer
}

func newSmallDisk(t *testing.T, size int64) *smallDisk {
	t.Helper()
	d := &smallDisk{T: t, dir: t.TempDir(), size: size, scratch: map[*os.File]int64{}}
	t.Cleanup(func() { statfs, writeAt = unix.Statfs, (*os.File).WriteAt })
	statfs = func(_ string, disk *unix.Statfs_t) error {
		disk.Bsize, disk.Blocks, disk.Bavail = 1, uint64(d.size), uint64(d.free())
		return nil
	}
	writeAt = func(file *os.File, p []byte, offset int64) (int, error) {
		fits := min(int64(len(p)), max(d.scratch[file]+d.free()-offset, 0))
		n, err := file.WriteAt(p[:fits], offset)
		if n > 0 {
			d.scratch[file] = max(d.scratch[file], offset+int64(n))
		}
		if err == nil && n < len(p) {
			err = syscall.ENOSPC
		}
		return n, err
	}
	return d
}

func (d *smallDisk) free() int64 {
	used := d.others + listIndexes(d.dir).bytes()
	for _, size := range d.scratch {
		used += size
	}
	return max(d.size-used, 0)
}

func (d *smallDisk) space(limit int64) *Space {
	return NewSpace(d.dir, limit, slog.New(slog.NewTextHandler(&d.log, nil)))
}

var tableDir = "keys/" + strings.Repeat("0", 32)

// put makes a file of a mebibyte, which was last used so many hours ago.
func (d *smallDisk) put(name string, age int) {
	path, used := filepath.Join(d.dir, name), time.Now().Add(-time.Duration(age)*time.Hour)
	require.NoError(d, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(d, os.WriteFile(path, nil, 0o600))
	require.NoError(d, os.Truncate(path, mebibyte))
	require.NoError(d, os.Chtimes(path, used, used))
}

// putIndexes names each by its age.
func (d *smallDisk) putIndexes(count int) {
	for age := range count {
		d.put(fmt.Sprintf("%s/%02d", tableDir, age), age)
	}
}

func (d *smallDisk) indexes() (names []string) {
	for _, x := range listIndexes(d.dir) {
		names = append(names, filepath.Base(x.path))
	}
	return names
}

func TestOnlyIndexesAreEvicted(t *testing.T) {
	d := newSmallDisk(t, 1<<40)
	indexes := []string{tableDir + "/a-0", tableDir + "/" + PartialPrefix + "1", "forks/12/keys/a-0", "replicas/job/table/" + tableDir + "/a-0"}
	others := []string{"keys/id_rsa", "keys/old/id_rsa", "locks/run.lock", "forks/12/data/change-1.parquet", "replicas/job/table/replica/rows/data/copy-1.parquet"}
	for _, name := range append(indexes, others...) {
		d.put(name, 1)
	}
	d.put(tableDir+"/"+PartialPrefix+"2", 0)
	require.True(t, d.space(mebibyte).Reserve(mebibyte))
	for _, name := range indexes {
		assert.NoFileExists(t, filepath.Join(d.dir, name))
	}
	for _, name := range append(others, tableDir+"/"+PartialPrefix+"2") {
		assert.FileExists(t, filepath.Join(d.dir, name))
	}
}

func TestReservationsCountTowardTheLimit(t *testing.T) {
	d := newSmallDisk(t, 1<<40)
	d.putIndexes(4)
	space := d.space(4 * mebibyte)
	assert.False(t, space.Reserve(5*mebibyte))
	assert.Len(t, d.indexes(), 4)
	assert.True(t, space.Reserve(2*mebibyte))
	assert.Equal(t, []string{"00", "01"}, d.indexes())
	assert.False(t, space.Reserve(3*mebibyte))
	space.Release(2 * mebibyte)
	assert.True(t, space.Reserve(3*mebibyte))
	assert.Equal(t, []string{"00"}, d.indexes())
	assert.Empty(t, d.log.String(), "the limit is no fault")
}

func TestProcessesShareTheLimit(t *testing.T) {
	const limit = 32 * mebibyte
	d := newSmallDisk(t, 1<<40)
	spaces := []*Space{d.space(limit), d.space(limit)}
	for i := range 100 {
		require.True(t, spaces[i%2].Reserve(mebibyte))
		d.put(fmt.Sprint(tableDir, "/", i), 100-i)
		spaces[i%2].Store(mebibyte)
		require.LessOrEqual(t, listIndexes(d.dir).bytes(), int64(limit+2*limit/16))
	}
}

func TestIndexesLeaveHeadroomOnTheDisk(t *testing.T) {
	d := newSmallDisk(t, 20*mebibyte)
	d.putIndexes(4)
	space := d.space(math.MaxInt64)
	d.others = 14 * mebibyte
	assert.False(t, space.Reserve(5*mebibyte))
	assert.Len(t, d.indexes(), 4, "evicting them would not have helped")
	assert.Contains(t, d.log.String(), "disk is full")

	assert.True(t, space.Reserve(mebibyte))
	assert.Equal(t, []string{"00", "01", "02"}, d.indexes())
	d.others += 3 * mebibyte
	space.KeepHeadroom()
	assert.Equal(t, []string{"00"}, d.indexes())
}

func TestScratchTakesTheRoomOfIndexesAndThenMemory(t *testing.T) {
	d := newSmallDisk(t, 40*mebibyte)
	d.putIndexes(40)
	file, err := NewScratch(d.dir)
	require.NoError(t, err)
	out := io.NewOffsetWriter(file, 0)
	write := func(mebibytes int) error {
		_, err := out.Write(make([]byte, mebibytes*mebibyte))
		return err
	}
	require.NoError(t, write(1))
	assert.Len(t, d.indexes(), 24)
	assert.Equal(t, "23", d.indexes()[23])
	require.NoError(t, write(39))
	assert.Empty(t, d.indexes())
	assert.False(t, file.HasOverflowed())

	others := mostOverflowBytes() - 2*mebibyte
	overflowBytes.Add(others)
	defer overflowBytes.Add(-others)
	require.NoError(t, write(2))
	assert.True(t, file.HasOverflowed())
	err = write(1)
	assert.ErrorIs(t, err, syscall.ENOSPC)
	assert.ErrorContains(t, err, "pass another --cache_dir")

	require.NoError(t, file.Close())
	assert.Equal(t, others, overflowBytes.Load())
	left, err := os.ReadDir(d.dir)
	require.NoError(t, err)
	assert.Len(t, left, 1, "only the directory of the indexes")
}

func TestScratchReturnsWhatWasWrittenWhileRoomComesAndGoes(t *testing.T) {
	const most = 20 * blockBytes
	for round := range uint64(30) {
		d, random := newSmallDisk(t, 2*most), testseed.Rand(t, round)
		file, err := NewScratch(d.dir)
		require.NoError(t, err)
		var want []byte
		for range 40 {
			d.others = random.Int64N(3 * most)
			content, offset := make([]byte, 1+random.IntN(3*blockBytes)), random.IntN(min(len(want)+blockBytes, most))
			for i := range content {
				content[i] = byte(random.Uint32())
			}
			_, err = file.WriteAt(content, int64(offset))
			require.NoError(t, err)
			want = append(want, make([]byte, max(offset+len(content)-len(want), 0))...)
			copy(want[offset:], content)

			from := random.IntN(len(want))
			got, err := io.ReadAll(io.NewSectionReader(file, int64(from), math.MaxInt32))
			require.NoError(t, err)
			require.True(t, bytes.Equal(want[from:], got), "round %d", round)
		}
		require.NoError(t, file.Close())
	}
}
