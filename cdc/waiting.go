package cdc

import (
	"context"
	"time"

	"golang.org/x/time/rate"
)

// Sleep fails if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return context.Cause(ctx)
}

// Throttle keeps the readers that share it to a number of rows a second. The zero one never waits.
type Throttle struct{ limiter *rate.Limiter }

// NewThrottle takes zero for no limit.
func NewThrottle(rowsPerSecond int) Throttle {
	if rowsPerSecond == 0 {
		return Throttle{}
	}
	return Throttle{rate.NewLimiter(rate.Limit(rowsPerSecond), max(rowsPerSecond/10, 1))}
}

// Wait waits for as long as some rows were to take.
func (t Throttle) Wait(ctx context.Context, rows int64) (err error) {
	for owed := int(rows); t.limiter != nil && owed > 0 && err == nil; owed -= t.limiter.Burst() {
		err = t.limiter.WaitN(ctx, min(owed, t.limiter.Burst()))
	}
	return err
}
