package simulation

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

// shrink removes ever shorter runs of steps for as long as the rest still fails.
func shrink(steps []step, fails func([]step) bool) []step {
	for length := (len(steps) + 1) / 2; length > 0; length /= 2 {
		for start := 0; start < len(steps); {
			shorter := removeSteps(steps, start, min(start+length, len(steps)))
			if fails(shorter) {
				steps = shorter
			} else {
				start += length
			}
		}
	}
	return steps
}

// removeSteps leaves the other steps at their times, since most faults show only at some point of a round.
func removeSteps(steps []step, start, end int) []step {
	rest := slices.Delete(slices.Clone(steps), start, end)
	if start < len(rest) {
		for _, removed := range steps[start:end] {
			rest[start].pause += removed.pause
		}
	}
	return rest
}

func TestShrinkKeepsOnlyTheStepsThatMatter(t *testing.T) {
	var steps []step
	for seed := range uint64(100) {
		steps = append(steps, step{seed: seed, pause: 1})
	}
	has := func(steps []step, seed uint64) bool {
		return slices.ContainsFunc(steps, func(s step) bool { return s.seed == seed })
	}
	fails := func(steps []step) bool { return has(steps, 7) && has(steps, 58) }
	assert.Equal(t, []step{{seed: 7, pause: 8}, {seed: 58, pause: 51}}, shrink(steps, fails))
}
