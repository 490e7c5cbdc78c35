package kafka

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/testseed"
)

func TestDealingIsEvenAndMovesLittle(t *testing.T) {
	random := testseed.Rand(t, 0)
	for range 300 {
		topics := make([]string, random.IntN(40))
		for i := range topics {
			topics[i] = fmt.Sprintf("t%02d", i)
		}
		before := deal(topics, make([]subscription, 1+random.IntN(6)))
		wishes := make([]subscription, len(before)+1)
		for i, hand := range before {
			wishes[i].Topics = hand
		}
		after := deal(topics, wishes)
		require.ElementsMatch(t, topics, slices.Concat(after...))
		for i, hand := range after {
			require.InDelta(t, float64(len(topics))/float64(len(after)), len(hand), 0.999)
			if i < len(before) {
				require.Subset(t, before[i], hand, "only the newcomer gains")
			}
		}
	}
}

func TestTiedTopicsStayTogether(t *testing.T) {
	wishes := []subscription{{Topics: []string{"a", "b"}, Ties: [][]string{{"a", "gone", "c"}}}, {Topics: []string{"c", "d", "e"}, Ties: [][]string{{"e", "gone"}}}}
	assert.Equal(t, [][]string{{"a", "c", "e", "b"}, {"d"}}, deal([]string{"a", "b", "c", "d", "e"}, wishes))
}
