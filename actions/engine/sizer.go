package engine

import "time"

const (
	// A read holds a metadata lock, behind which an ALTER, and then every
	// writer, can queue. So it is brief, even if that makes its file smaller.
	chunkTime = 2 * time.Second
	// firstChunkBytes is by the source's measure, chunkBytes in Parquet.
	firstChunkBytes = 64 << 20
	chunkBytes      = 128 << 20
	// Below this it is not worth sharing a table's last rows among workers.
	minSharedRows = 50_000
	// selectsPerChunk turns a small chunk.size into brief reads, not tiny files.
	selectsPerChunk = 64
)

// sizer chooses the rows of a table's next chunk.
type sizer struct {
	rows    int64
	most    int64
	workers int64
	left    int64 // by the source's estimate
}

func (r *run) newSizer(rows, bytes, copied int64) sizer {
	const smallestRow = 128
	s := sizer{most: 1 << 23, workers: int64(r.Parallelism), left: max(rows-copied, 0)}
	s.rows = 1 + firstChunkBytes/max(bytes/max(rows, 1), smallestRow)
	if r.SelectRows > 0 {
		s.most = min(s.most, r.SelectRows*selectsPerChunk)
	}
	if r.RowsPerSecond > 0 {
		s.most = min(s.most, 1+int64(r.RowsPerSecond)/s.workers)
	}
	return s
}

func (s *sizer) next() int64 {
	rows := min(s.rows, s.most)
	if s.left > 0 {
		rows = min(rows, max(s.left/s.workers, minSharedRows))
	}
	return rows
}

// learn adapts to what a chunk took, growing at most twofold.
func (s *sizer) learn(rows, bytes int64, elapsed time.Duration) {
	s.left = max(s.left-rows, 0)
	factor := min(chunkTime.Seconds()/elapsed.Seconds(), chunkBytes/float64(bytes+1))
	if rows > 0 {
		s.rows = max(int64(min(float64(rows)*factor, float64(2*min(s.rows, s.most)))), 1)
	}
}
