package cdc

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"lakesync/integration/testseed"
)

func TestSpoolReturnsWhatWasKept(t *testing.T) {
	var files []*os.File
	s := (&Spill{Scratch: func() (ScratchFile, error) {
		file, err := os.CreateTemp(t.TempDir(), "")
		files = append(files, file)
		return file, err
	}}).NewSpool()
	for round := range uint64(20) {
		random := testseed.Rand(t, round)
		var want [][]byte
		var sizes []int64
		for i := range 40 {
			if len(want) > 0 && random.IntN(8) == 0 {
				keep := random.IntN(len(want))
				s.Truncate(sizes[keep])
				want, sizes = want[:keep], sizes[:keep]
			}
			record := bytes.Repeat([]byte{byte(i)}, random.IntN(2<<random.IntN(22)))
			want, sizes = append(want, record), append(sizes, s.Len())
			require.NoError(t, s.Append(byte(len(record)), record))
		}
		for _, record := range want {
			require.False(t, s.Drained())
			tag, got, err := s.Next()
			require.NoError(t, err)
			require.True(t, tag == byte(len(record)) && bytes.Equal(record, got), "round %d", round)
		}
		require.True(t, s.Drained())
		s.Reset()
	}
	require.NotEmpty(t, files)
	for _, file := range files {
		require.ErrorIs(t, file.Close(), os.ErrClosed)
	}
}
