package store

import (
	"bytes"
	"io/fs"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/lakehouse/pool"
)

// A file that can be read after it has left the disk is one that is kept.
func TestRecentKeepsOnlySmallWholeFilesWithinItsRoom(t *testing.T) {
	dir := t.TempDir() + "/"
	files := withRecent{New(t.Context(), Settings{}, "").At(dir), NewRecent(3 * smallBytes)}
	contentOf := func(name string) []byte { return bytes.Repeat([]byte(name[:1]), smallBytes*3/4) }
	create := func(name string, pieces int) Writer {
		w, err := files.Create(dir + name)
		require.NoError(t, err)
		for range pieces {
			_, err = w.Write(contentOf(name))
			require.NoError(t, err)
		}
		require.NoError(t, w.Close())
		return w
	}
	create("used", 1)
	require.NoError(t, files.WriteFile(dir+"oldest", contentOf("oldest")))
	create("large", 2)
	create("aborted", 1).Abort()
	create("removed", 1)
	require.NoError(t, RemoveAll(files, []string{dir + "removed", dir + "missing"}, pool.Pool{}))
	require.NoError(t, files.WriteFile(dir+"written", contentOf("written")))
	_, err := ReadFile(files, dir+"used")
	require.NoError(t, err)
	create("newest", 1)
	require.NoError(t, os.RemoveAll(dir))

	for _, name := range []string{"used", "written", "newest"} {
		content, err := ReadFile(files, dir+name)
		require.NoError(t, err)
		assert.Equal(t, contentOf(name), content)
	}
	for _, name := range []string{"oldest", "large", "aborted", "removed"} {
		_, err := files.OpenSized(dir+name, 0)
		assert.ErrorIs(t, err, fs.ErrNotExist, name)
	}
}
