package cdc

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestASlowSourceMakesLargeFilesOfBriefReads(t *testing.T) {
	const rowsPerSecond, rowBytes = 5000, 100
	settle := func(s Sizer) Sizer {
		for range 10 {
			rows := s.Next()
			s.Learn(rows, rows*rowBytes, time.Duration(rows)*time.Second/rowsPerSecond)
		}
		return s
	}
	plain := Pace{Parallelism: 2}.NewSizer(1e9, 200e9, 0)

	forFiles := settle(plain.ForFiles())
	assert.InDelta(t, leastFileBytes/rowBytes, forFiles.Next(), 2)
	assert.InDelta(t, 2*rowsPerSecond, forFiles.Step(), 2)

	plain = settle(plain)
	assert.InDelta(t, 2*rowsPerSecond, plain.Next(), 2)
	assert.Zero(t, plain.Step())
}
