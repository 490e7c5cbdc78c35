package mysql

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMariaDBPositionsCompareByGTIDOnlyAcrossServers(t *testing.T) {
	at := func(server string, offset uint64, before, after string) position {
		domains, err := domainsBetween(before, after)
		require.NoError(t, err)
		return position{place: place{Server: server, File: "binlog.000001", Offset: offset}, domains: domains}
	}
	exact := func(server string, offset uint64, gtids string) position { return at(server, offset, gtids, gtids) }
	saved := exact("a", 500, "0-1-9,7-1-2")
	for name, c := range map[string]struct {
		other             position
		covers, isCovered bool
	}{
		"later in one log, with a lower number": {exact("a", 600, "0-2-3,7-1-2"), false, true},
		"the same on another server":            {exact("b", 90, "7-1-2,0-1-9"), true, true},
		"ahead on another server":               {exact("b", 90, "0-2-10,7-1-2"), false, true},
		"ahead in one domain, behind in one":    {exact("b", 900, "0-1-12,7-1-1"), false, false},
		"without a domain":                      {exact("b", 900, "0-1-9"), true, false},
		"known only from below":                 {at("b", 90, "0-1-9,7-1-2", "0-2-11,7-1-2"), false, true},
	} {
		assert.Equal(t, c.covers, saved.Covers(c.other), name)
		assert.Equal(t, c.isCovered, c.other.Covers(saved), name)

		stored, err := json.Marshal(c.other)
		require.NoError(t, err)
		restored, err := new(Source).RestorePosition(stored)
		require.NoError(t, err)
		assert.Equal(t, c.covers, saved.Covers(restored), name)
	}
}
