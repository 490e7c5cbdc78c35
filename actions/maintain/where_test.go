package maintain

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/lakehouse"
)

func TestWhere(t *testing.T) {
	partition := lakehouse.Partition{Values: map[string]*string{"n": new("10"), "day": new("2031-05-09"), "o k": new("it's")}}
	for condition, want := range map[string]bool{
		"n = 10": true, "n = 10.0": true, "n > 9": true, "n <= -1": false, "n <> 10": false, "n in (1, 10)": true,
		"day >= '2031-05-10'": false, "`o k` = 'it''s'": true,
		"void IS NULL": true, "void is not null": false, "void != 1": false,
		"n = 10 OR n = 1 AND n = 2": true, "(n = 10 OR n = 1) AND n = 2": false,
	} {
		choose, err := Where(condition)
		require.NoError(t, err, condition)
		accepts, err := choose([]string{"n", "day", "o k", "void"})
		require.NoError(t, err, condition)
		assert.Equal(t, want, accepts(partition), condition)
	}
	for _, condition := range []string{"", "n", "n =", "n LIKE 'a'", "(n = 1", "n = 1)", "n IN 1", "n IS 1", "n = 1 AND", "day = 2031-05-09"} {
		_, err := Where(condition)
		assert.ErrorContains(t, err, "cannot read", condition)
	}
}
