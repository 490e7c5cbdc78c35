package cdc

import "time"

const (
	// A read holds a metadata lock, behind which an ALTER, and then every
	// writer, can queue. So it is brief.
	readTime = 2 * time.Second
	// Where one read gives less Parquet than leastFileBytes, a chunk takes up to mostReads.
	leastFileBytes, mostReads = 8 << 20, 15
	// firstChunkBytes is by the source's measure, chunkBytes in Parquet.
	firstChunkBytes = 64 << 20
	chunkBytes      = 128 << 20
	// Below this it is not worth sharing a table's last rows among workers.
	minSharedRows = 50_000
	// selectsPerChunk turns a small chunk.size into brief reads, not tiny files.
	selectsPerChunk = 64
)

// Pace is how hard a source may be read.
type Pace struct {
	// Parallelism is how many chunks are read at once.
	Parallelism int
	// SelectRows, if set, is the most rows that one read of the source takes.
	SelectRows    int64
	RowsPerSecond int
}

// Sizer chooses the rows of a table's next chunk.
type Sizer struct {
	rows    int64
	most    int64
	workers int64
	left    int64 // by the source's estimate
	// step is the rows that one read gets in time, or zero until that is known.
	step       int64
	makesFiles bool
}

// NewSizer takes a table's Estimate, and the rows of it that have been read.
func (p Pace) NewSizer(rows, bytes, done int64) Sizer {
	const smallestRow = 128
	s := Sizer{most: 1 << 23, workers: int64(p.Parallelism), left: max(rows-done, 0)}
	s.rows = 1 + firstChunkBytes/max(bytes/max(rows, 1), smallestRow)
	if p.SelectRows > 0 {
		s.most = min(s.most, p.SelectRows*selectsPerChunk)
	}
	if p.RowsPerSecond > 0 {
		s.most = min(s.most, 1+int64(p.RowsPerSecond)/s.workers)
	}
	return s
}

// AtMost returns the sizer with a limit on the rows of a chunk, unless that is zero.
func (s Sizer) AtMost(rows int64) Sizer {
	if rows > 0 {
		s.most = min(s.most, rows)
	}
	return s
}

// ForFiles returns the sizer for chunks that each make a data file, and so should not be small however slow the source is.
func (s Sizer) ForFiles() Sizer {
	s.makesFiles = true
	return s
}

// Step returns the most rows that one read of the next chunk may take, or zero if one read will do.
func (s *Sizer) Step() int64 {
	if s.Next() <= s.step {
		return 0
	}
	return s.step
}

// Left estimates the rows that are yet to be read.
func (s *Sizer) Left() int64 { return s.left }

// Next returns the rows of the next chunk.
func (s *Sizer) Next() int64 {
	rows := min(s.rows, s.most)
	if s.left > 0 {
		rows = min(rows, max(s.left/s.workers, minSharedRows))
	}
	return rows
}

// Learn adapts to what a chunk took, growing at most twofold.
func (s *Sizer) Learn(rows, bytes int64, elapsed time.Duration) {
	s.left = max(s.left-rows, 0)
	if rows == 0 {
		return
	}
	scaled := func(factor float64) int64 {
		return max(int64(min(float64(rows)*factor, float64(2*min(s.rows, s.most)))), 1)
	}
	inTime := readTime.Seconds() / elapsed.Seconds()
	factor := inTime
	if s.makesFiles {
		factor = min(max(inTime, leastFileBytes/float64(bytes+1)), mostReads*inTime)
	}
	s.step, s.rows = scaled(inTime), scaled(min(factor, chunkBytes/float64(bytes+1)))
}
