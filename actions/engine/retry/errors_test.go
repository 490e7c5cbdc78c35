package retry

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/lakehouse/catalog"
)

func TestOnlyAFailureOfTheLastCommitFailsAStoppedRun(t *testing.T) {
	for _, routine := range []error{cdc.ErrReassigned, cdc.ErrRetyped, ForTarget("t", fmt.Errorf("check t: %w", catalog.ErrConflict))} {
		assert.NoError(t, Ending(AfterLastCommit(routine), false), "%v", routine)
		assert.ErrorIs(t, Ending(AfterLastCommit(routine), true), ErrInterrupted, "%v", routine)
	}
	for _, failure := range []error{syscall.ENOSPC, cdc.ErrUnavailable, lakehouse.ErrJobHeld} {
		assert.ErrorIs(t, Ending(AfterLastCommit(failure), false), failure)
	}
}
