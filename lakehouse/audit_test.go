package lakehouse

import (
	"encoding/binary"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/lakehouse/stats"
	"lakesync/schema"
)

func audit(t *testing.T, target *Table) []MetadataFault {
	t.Helper()
	faults, err := target.AuditManifests()
	require.NoError(t, err)
	parts, err := target.Parts()
	require.NoError(t, err)
	for _, part := range parts {
		fault, err := part.Audit(t.Context(), func([]arrow.Array) error { return nil })
		require.NoError(t, err)
		if fault != nil {
			faults = append(faults, *fault)
		}
	}
	return faults
}

func TestAuditFindsAndRepairMendsWrongMetadata(t *testing.T) {
	long := func(n uint64) []byte { return binary.LittleEndian.AppendUint64(nil, n) }
	changeMetrics := func(change func(*stats.Metrics)) func(*testing.T, *Branch) {
		return func(t *testing.T, b *Branch) {
			metrics := stats.Of(b.files.data[0].entry.file)
			change(metrics)
			require.NoError(t, b.setMetrics(b.files.data[0], metrics))
		}
	}
	// misplace gives an entry the partition of the second file.
	misplace := func(t *testing.T, b *Branch, e *entry) {
		var err error
		e.file, err = b.describeAgain(e.file, b.files.data[1].entry.file, nil, nil)
		require.NoError(t, err)
		b.files.rewriteManifests()
	}
	for name, c := range map[string]struct {
		transform, reason string
		damage            func(*testing.T, *Branch)
		keepsFiles        bool
	}{
		"lower bound": {"identity", "bounds of the column k", changeMetrics(func(m *stats.Metrics) { m.Lower[1] = long(100) }), true},
		"upper bound": {"identity", "bounds of the column k", changeMetrics(func(m *stats.Metrics) { m.Upper[1] = long(0) }), true},
		"short bound": {"identity", "bounds of the column k", changeMetrics(func(m *stats.Metrics) { m.Upper[1] = []byte{0x7f} }), true},
		"NULLs":       {"identity", "count of NULLs of the column v is 2, and not 0", changeMetrics(func(m *stats.Metrics) { m.Nulls[2] = 2 }), true},
		"identity":    {"identity", "value of the partition field v", func(t *testing.T, b *Branch) { misplace(t, b, b.files.data[0].entry) }, false},
		"bucket":      {"bucket[1000]", "value of the partition field v_bucket", func(t *testing.T, b *Branch) { misplace(t, b, b.files.data[0].entry) }, false},
		"deletes":     {"identity", "a delete file has another value", func(t *testing.T, b *Branch) { misplace(t, b, b.files.data[0].deletes[0]) }, false},
		"summary": {"identity", "summary of the partition field v", func(_ *testing.T, b *Branch) {
			m := b.files.data[0].entry.manifest
			m.file = withSummaries(m.file, []iceberg.FieldSummary{{LowerBound: new(long(8)), UpperBound: new(long(8))}})
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			lake := testLake(t)
			target := open(t, lake, pairs(schema.Partition{Column: "v", Transform: c.transform}))
			target.Main().Apply(longs([]int64{1, 2, 3, 4, 5, 6}, []int64{7, 7, 7, 8, 8, 8}), make([]bool, 6), nil)
			commitNow(t, target)
			target.Main().Apply(longs([]int64{2, 5}, []int64{7, 8}), []bool{true, true}, nil)
			commitNow(t, target)
			require.Empty(t, audit(t, open(t, lake, nil)))

			c.damage(t, target.main)
			commitNow(t, target)
			damaged := open(t, lake.asAction(), nil)
			faults := audit(t, damaged)
			require.Len(t, faults, 1)
			assert.Contains(t, faults[0].String(), c.reason)

			require.NoError(t, damaged.RepairMetadata(t.Context(), faults))
			repaired := open(t, lake, nil)
			assert.Empty(t, audit(t, repaired))
			assert.NoError(t, repaired.CheckUntouched())
			assert.Equal(t, c.keepsFiles, repaired.main.head.Summary.Properties["added-data-files"] == "")
			for value, rows := range map[int64]map[int64]int64{7: {1: 7, 3: 7}, 8: {4: 8, 6: 8}} {
				filter := iceberg.NewAnd(iceberg.EqualTo(iceberg.Reference("v"), value), iceberg.LessThan(iceberg.Reference("k"), int64(50)))
				assert.Equal(t, rows, scan(t, repaired.metadata, table.WithRowFilter(filter)))
			}
		})
	}
}
