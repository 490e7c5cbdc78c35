package actions

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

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
	return MemoryShares{Changes: limit / 4, Indexes: limit / 16, RowGroup: min(limit/8/int64(workers), limit/32, 128<<20), Sort: limit / 32, RecentFiles: limit / 32}
}

// limitMemory has the garbage collector keep the process within a limit, and well below it while little is live.
func limitMemory(limit int64) {
	debug.SetGCPercent(400)
	followLiveHeap(limit)
}

// followLiveHeap sets the runtime's own limit, and calls itself after the next collection.
//
// Most of the heap is batches, which have no pointers and cost a collection next to nothing. So the room for garbage does
// not follow the heap's size, as it would with GOGC, but only that of its part with pointers.
func followLiveHeap(limit int64) {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/total:bytes"}}
	metrics.Read(samples)
	live, withPointers := int64(samples[0].Value.Uint64()), int64(samples[1].Value.Uint64())

	// The binary and the mapped indexes are outside Go's count. They have this and the last three eighths.
	const ofTheBinary = 16 << 20
	usual := min(max(live+2*withPointers+limit/16, limit*5/16), limit*5/8-ofTheBinary)
	// Many thousands of tables can fill that by themselves. A limit below the live heap would free nothing, and have the collector run without pause.
	debug.SetMemoryLimit(max(usual, live+withPointers/3))
	runtime.AddCleanup(new(*byte), followLiveHeap, limit)
}
