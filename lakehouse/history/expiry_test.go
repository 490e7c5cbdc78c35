package history

import (
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/assert"
)

// line returns a main branch of snapshots with these ages, numbered from 1.
func line(ages ...time.Duration) *History {
	h := &History{snapshots: map[int64]*table.Snapshot{}, archives: map[string]int64{}, refs: map[string]table.SnapshotRef{
		table.MainBranch: {SnapshotID: int64(len(ages)), SnapshotRefType: table.BranchRef},
	}}
	for i, age := range ages {
		id := int64(i + 1)
		h.snapshots[id] = &table.Snapshot{SnapshotID: id, ParentSnapshotID: new(id - 1), SequenceNumber: id, TimestampMs: time.Now().Add(-age).UnixMilli()}
	}
	return h
}

// every returns the ages of so many snapshots, of which the last is new.
func every(interval time.Duration, count int) (ages []time.Duration) {
	for i := range count {
		ages = append(ages, time.Duration(count-1-i)*interval)
	}
	return ages
}

func ids(snapshots []*table.Snapshot) (all []int64) {
	for _, s := range snapshots {
		all = append(all, s.SnapshotID)
	}
	return all
}

var byDefault = iceberg.Properties{}

func TestTheTimeCountsFromWhenASnapshotStoppedBeingCurrent(t *testing.T) {
	const day = 24 * time.Hour
	h := line(3*day, 2*day, time.Minute)
	h.Expire(RetentionOf(byDefault, time.Time{}), 0)
	assert.Equal(t, []int64{1}, ids(h.Removed))

	h = line(3*day, 2*day, 61*time.Minute)
	h.Expire(RetentionOf(byDefault, time.Time{}), 0)
	assert.Equal(t, []int64{1, 2}, ids(h.Removed))

	// The main branch was moved back to the first a minute ago.
	h = line(3*day, 2*day, day)
	h.SetBranch(table.MainBranch, h.Snapshot(1))
	h.log = []table.SnapshotLogEntry{{SnapshotID: 3, TimestampMs: h.Snapshot(3).TimestampMs}, {SnapshotID: 1, TimestampMs: time.Now().Add(-time.Minute).UnixMilli()}}
	h.Expire(RetentionOf(byDefault, time.Time{}), 0)
	assert.Equal(t, []int64{2}, ids(h.Removed))

	// A time that the user gives is one of creation.
	h = line(3*day, 2*day, time.Minute)
	h.Expire(RetentionOf(byDefault, time.Now().Add(-time.Hour)), 0)
	assert.Equal(t, []int64{1, 2}, ids(h.Removed))
}

func TestTheListHoldsAnHourAtTheDefaultInterval(t *testing.T) {
	h := line(every(5*time.Second, 720)...) // each commit has a second snapshot, for a compaction
	h.Expire(RetentionOf(byDefault, time.Time{}), 0)
	assert.Empty(t, h.Removed)
}

func TestTheListIsBoundedUnlessTheUserSaysOtherwise(t *testing.T) {
	for name, c := range map[string]struct {
		properties       iceberg.Properties
		retired, expired int
	}{
		"default":     {byDefault, 200, 0},
		"least":       {iceberg.Properties{table.MinSnapshotsToKeepKey: "1000"}, 0, 0},
		"time":        {iceberg.Properties{table.MaxSnapshotAgeMsKey: "3600000"}, 0, 0},
		"time, list":  {iceberg.Properties{table.MaxSnapshotAgeMsKey: "3600000", MaxListedKey: "10"}, 990, 0},
		"most, above": {iceberg.Properties{MaxSnapshotsKey: "5000"}, 0, 0},
		"most, below": {iceberg.Properties{MaxSnapshotsKey: "990"}, 0, 10},
		"limit":       {iceberg.Properties{MaxSnapshotsKey: "3"}, 0, 50},
	} {
		h := line(every(time.Second, 1000)...)
		h.Expire(RetentionOf(c.properties, time.Time{}), 0)
		assert.Len(t, h.retired, c.retired, name)
		assert.Len(t, h.Garbage().Snapshots, c.expired, name)
	}
}

func TestAListThatHasOverflowedStaysShortWhileCommitsAreFast(t *testing.T) {
	for interval, listed := range map[time.Duration]int{time.Second: shortListed, 10 * time.Second: 300} {
		h := line(every(interval, 300)...)
		h.archives["earlier"] = time.Now().UnixMilli()
		h.Expire(RetentionOf(byDefault, time.Time{}), 0)
		assert.Len(t, h.Snapshots(), listed)
		assert.True(t, h.Garbage().IsEmpty())
	}
}

func TestAnArchiveIsReleasedOnceItsTimeIsUp(t *testing.T) {
	archives := func() *History {
		h := line(0)
		h.archives = map[string]int64{"old": time.Now().Add(-61 * time.Minute).UnixMilli(), "young": time.Now().Add(-59 * time.Minute).UnixMilli()}
		return h
	}
	h := archives()
	h.Expire(RetentionOf(byDefault, time.Time{}), 0)
	assert.Equal(t, []string{"old"}, h.Garbage().Archives)
	h = archives()
	h.Expire(RetentionOf(iceberg.Properties{MaxSnapshotsKey: "5"}, time.Time{}), 0)
	assert.Equal(t, []string{"old", "young"}, h.Garbage().Archives)

	assert.Empty(t, archivesOf(iceberg.Properties{archivePrefix + "../../other/file": "1"}))
}

func TestReferencesHaveTheRetentionThatIcebergGivesThem(t *testing.T) {
	h := line(every(time.Second, 1010)[:1000]...)
	h.refAge, h.refs = 1000, map[string]table.SnapshotRef{
		table.MainBranch: {SnapshotID: 1000, SnapshotRefType: table.BranchRef, MaxSnapshotAgeMs: new(time.Hour.Milliseconds())},
		StagingRef:       {SnapshotID: 1000, SnapshotRefType: table.BranchRef},
		"trial":          {SnapshotID: 1000, SnapshotRefType: table.BranchRef},
		"own":            {SnapshotID: 1000, SnapshotRefType: table.BranchRef, MaxRefAgeMs: new(time.Hour.Milliseconds())},
	}
	h.ExpireRefs(table.BranchRef)
	assert.Equal(t, []string{"trial"}, h.RemovedRefs)
	h.Expire(RetentionOf(byDefault, time.Time{}), 0)
	assert.Empty(t, h.Removed)
	h.Expire(RetentionOf(iceberg.Properties{MaxSnapshotsKey: "980"}, time.Time{}), 0)
	assert.Len(t, h.Removed, 20)
}
