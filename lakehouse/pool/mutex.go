package pool

// Mutex is a lock that may be held while waiting for a server. It is a channel because
// testing/synctest, which the simulation runs in, lets no time pass while a goroutine waits for a sync.Mutex.
type Mutex chan struct{}

// NewMutex returns an unlocked Mutex.
func NewMutex() Mutex { return make(Mutex, 1) }

// Lock waits until the mutex is free, and takes it.
func (m Mutex) Lock() { m <- struct{}{} }

// Unlock frees the mutex.
func (m Mutex) Unlock() { <-m }
