package schema

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSpacesDoNotChangePartitions(t *testing.T) {
	want := []Partition{{Column: "region", Transform: "identity"}, {Column: "at", Transform: "day"}, {Column: "id", Transform: "bucket[16]"}}
	for _, space := range []string{"", " ", "\t", "\u00a0", "\u3000"} {
		got, err := ParsePartitions(strings.ReplaceAll(" region , days ( at ) , bucket ( 16 , id ) ", " ", space))
		require.NoError(t, err)
		assert.Equal(t, want, got, "%q", space)
	}
}
