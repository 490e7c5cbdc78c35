package history

import (
	"math"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/assert"
)

func TestTheDefaultCapYieldsToWhatTheUserSays(t *testing.T) {
	assert.Equal(t, 100, RetentionOf(nil, time.Time{}).Max)
	assert.Equal(t, 1000, RetentionOf(iceberg.Properties{table.MinSnapshotsToKeepKey: "1000"}, time.Time{}).Max)
	assert.Equal(t, math.MaxInt32, RetentionOf(iceberg.Properties{table.MaxSnapshotAgeMsKey: "1"}, time.Time{}).Max)
	assert.Equal(t, math.MaxInt32, RetentionOf(nil, time.Now()).Max)
	assert.Equal(t, 3, RetentionOf(iceberg.Properties{MaxSnapshotsKey: "3"}, time.Now()).Min)
}
