package engine

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestTagIsNamedAfterTheLastLocalPeriod(t *testing.T) {
	at := time.Date(2031, 5, 9, 0, 10, 0, 0, time.FixedZone("", 5*3600+1800))
	for want, tagging := range map[string]Tagging{
		"2031-05-08":    {Period: 24 * time.Hour, Layout: time.DateOnly},
		"2031-05-07":    {Period: 24 * time.Hour, Layout: time.DateOnly, Delay: 11 * time.Minute},
		"2031-05-08 22": {Period: 2 * time.Hour, Layout: "2006-01-02 15"},
	} {
		assert.Equal(t, want, tagging.due(at).Pending)
	}
}
