package wire

import (
	"context"
	"time"
)

// largeRow is full while some connection has a row of 16 MiB or more. Such a row is in memory several times over until
// it is written, so the readers of a process take turns at them, and the memory does not grow with their number.
var largeRow = make(chan struct{}, 1)

// patienceForTurn ends the wait, since the reader whose turn it is may itself be waiting for the one that wants it.
const patienceForTurn = 30 * time.Second

// largeRowTurn is one reader's.
type largeRowTurn struct{ isTaken bool }

func (t *largeRowTurn) take(ctx context.Context) {
	select {
	case largeRow <- struct{}{}:
		t.isTaken = true
	case <-time.After(patienceForTurn):
	case <-ctx.Done(): // which closes the connection
	}
}

func (t *largeRowTurn) end() {
	if t.isTaken {
		t.isTaken = false
		<-largeRow
	}
}
