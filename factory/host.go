package factory

import (
	"log/slog"
	"math"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/dustin/go-humanize"

	"lakesync/lakehouse/store"
)

// leastMemory is the lowest --memory_limit.
const leastMemory = 128 << 20

// containerMemory returns the limit of the process's control group, or an error if it has none. Tests replace it.
var containerMemory = memlimit.FromCgroup

// fitMemory lowers a memory limit to the container's, beyond which the process would be killed.
func fitMemory(limit int64, log *slog.Logger) int64 {
	allowed, err := containerMemory()
	if err != nil || allowed >= uint64(limit) {
		return limit
	}
	if allowed < leastMemory {
		log.Warn("the container has too little memory, and may be killed", "memory", humanize.IBytes(allowed), "fix", "give it at least "+humanize.IBytes(leastMemory))
		return leastMemory
	}
	log.Info("keeping within the container's memory, which is below --memory_limit", "memory", humanize.IBytes(allowed))
	return int64(allowed)
}

// warnOfFileLimit tells the remedy for a limit that even one worker may reach.
func warnOfFileLimit(log *slog.Logger) {
	const least = 64
	if store.OpenFileLimit() < least {
		log.Warn("the limit on open files may be too low", "limit", store.OpenFileLimit(), "fix", "raise it with ulimit -n 1024, or LimitNOFILE in a systemd unit")
	}
}

// The limit on open files is shared out: a quarter for the data files that writers keep open,
// an eighth for idle sockets, and about a quarter each for the workers and the tables that wait for a server.

// workersWithinFileLimit allows each worker a connection, a file, and the parts of an upload.
func workersWithinFileLimit() int { return max(store.OpenFileLimit()/32, 1) }

// ioConcurrencyWithinFileLimit allows for each such table having as many of its own, each with a file and a socket.
func ioConcurrencyWithinFileLimit() int { return int(math.Sqrt(float64(store.OpenFileLimit()) / 8)) }
