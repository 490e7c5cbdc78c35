package commit

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"

	"lakesync/lakehouse"
)

func TestEveryIdleTargetGetsItsTurn(t *testing.T) {
	for count, each := range map[int]int{0: 0, 1: 1, 7: 1, 60: 1, 61: 2, 200: 4} {
		targets := make([]Target, count)
		for i := range targets {
			targets[i].Name = strconv.Itoa(i)
		}
		looks := idleLooks{takeTurns: true}
		for range 2 {
			seen := map[string]bool{}
			for range min(count, turnsAtMost) {
				chosen := looks.next(targets)
				assert.Len(t, chosen, each)
				for _, target := range chosen {
					seen[target.Name] = true
				}
			}
			assert.Len(t, seen, count)
		}
		assert.Len(t, new(idleLooks).next(targets), count)
	}
	looks := idleLooks{takeTurns: true}
	assert.Empty(t, looks.next([]Target{{Name: "committed", Stamp: &lakehouse.Stamp{}}}))
}
