package simulation

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

// shrink removes ever shorter runs of steps for as long as the rest still fails.
func shrink[T any](steps []T, fails func([]T) bool) []T {
	for length := (len(steps) + 1) / 2; length > 0; length /= 2 {
		for start := 0; start < len(steps); {
			shorter := slices.Delete(slices.Clone(steps), start, min(start+length, len(steps)))
			if fails(shorter) {
				steps = shorter
			} else {
				start += length
			}
		}
	}
	return steps
}

func TestShrinkKeepsOnlyTheStepsThatMatter(t *testing.T) {
	steps := make([]int, 100)
	for i := range steps {
		steps[i] = i
	}
	fails := func(steps []int) bool { return slices.Contains(steps, 7) && slices.Contains(steps, 58) }
	assert.Equal(t, []int{7, 58}, shrink(steps, fails))
}
