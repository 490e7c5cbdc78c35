package actions

import "runtime/debug"

// MemoryShares divides a memory limit. What is left is for the batches in
// flight, and for the garbage collector to work in.
type MemoryShares struct {
	Changes, Indexes, RowGroup, Sort int64
	// RecentFiles is used only with an object store.
	RecentFiles int64
}

// MemoryPerWorker is the least that a memory limit must have for each worker.
const MemoryPerWorker = 16 << 20

// IOConcurrency returns how many tables or files may wait for a server at once, within a limit.
func IOConcurrency(limit int64) int { return int(min(limit/(2*MemoryPerWorker), 32)) }

// ShareMemory divides limit for a job with that many workers.
func ShareMemory(limit int64, workers int) MemoryShares {
	return MemoryShares{Changes: limit / 4, Indexes: limit / 16, RowGroup: min(limit/8/int64(workers), 128<<20), Sort: limit / 32, RecentFiles: limit / 32}
}

// Most memory is short-lived batches, so collecting only near the limit saves
// much work. The binary itself and mapped indexes are outside Go's count.
func limitMemory(limit int64) {
	const ofTheBinary = 16 << 20 // the rest of it fits in the last three eighths
	debug.SetMemoryLimit(limit*5/8 - ofTheBinary)
	debug.SetGCPercent(400)
}
