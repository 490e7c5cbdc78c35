package store

import (
	"sync"
	"syscall"
)

// OpenFileLimit returns how many files and sockets the process may have open. Go has raised that as far as it can.
var OpenFileLimit = sync.OnceValue(func() int {
	const plenty = 1 << 20
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return plenty
	}
	return int(min(limit.Cur, plenty))
})

// MaxRequests returns how many requests to a server may run at once, each on a socket of its own.
func MaxRequests() int { return min(OpenFileLimit()/8, 64) }
