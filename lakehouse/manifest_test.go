package lakehouse

import (
	"bytes"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/lakehouse/stats"
)

// Manifests are written by iceberg-go, and then corrected. Each test here shows one thing that the library
// gets wrong. Once such a test fails, the library has been mended, and the correction can go.

// libraryManifest has the library alone write a manifest of one file, which is partitioned by a column.
func libraryManifest(column iceberg.NestedField, value any, name func(iceberg.PartitionSpec) iceberg.PartitionSpec) ([]byte, iceberg.ManifestFile, error) {
	const partitionID = 1000
	column.ID = 1
	spec := name(iceberg.NewPartitionSpec(iceberg.PartitionField{SourceIDs: []int{1}, FieldID: partitionID, Name: column.Name, Transform: iceberg.IdentityTransform{}}))
	file, err := iceberg.NewDataFileBuilder(spec, iceberg.EntryContentData, "data.parquet", iceberg.ParquetFile, map[int]any{partitionID: value}, nil, nil, 1, 1)
	if err != nil {
		return nil, nil, err
	}
	var out bytes.Buffer
	entry := iceberg.NewManifestEntry(iceberg.EntryStatusADDED, new(int64(1)), nil, nil, file.Build())
	listed, err := iceberg.WriteManifest("manifest.avro", &out, 2, spec, iceberg.NewSchema(0, column), 1, []iceberg.ManifestEntry{entry})
	return out.Bytes(), listed, err
}

func asItIs(spec iceberg.PartitionSpec) iceberg.PartitionSpec { return spec }

func TestTheLibraryLeavesOutDefaultsAndAScaleOfZero(t *testing.T) {
	written, _, err := libraryManifest(iceberg.NestedField{Name: "n", Type: iceberg.DecimalTypeOf(9, 0)}, nil, asItIs)
	require.NoError(t, err)
	completed, err := withCompleteSchema(written)
	require.NoError(t, err)
	assert.Greater(t, bytes.Count(completed, []byte(`"default":null`)), bytes.Count(written, []byte(`"default":null`)))
	assert.NotContains(t, string(written), `"scale":0`)
	assert.Contains(t, string(completed), `"scale":0`)
}

func TestTheLibraryLosesAnEmptyPartitionBound(t *testing.T) {
	column := iceberg.NestedField{ID: 1000, Name: "s", Type: iceberg.PrimitiveTypes.String}
	_, listed, err := libraryManifest(column, "", asItIs)
	require.NoError(t, err)
	lowerBound := func(m iceberg.ManifestFile) *[]byte {
		var list bytes.Buffer
		require.NoError(t, iceberg.WriteManifestList(2, &list, 1, nil, new(int64(1)), 0, []iceberg.ManifestFile{m}))
		read, err := iceberg.ReadManifestList(&list)
		require.NoError(t, err)
		return read[0].Partitions()[0].LowerBound
	}
	assert.Nil(t, lowerBound(listed))
	summaries, err := stats.Summarize([]iceberg.NestedField{column}, []map[int]any{{column.ID: ""}})
	require.NoError(t, err)
	assert.NotNil(t, lowerBound(withSummaries(listed, summaries)))
}

func TestTheLibraryRefusesAPartitionNameThatAvroCannotSpell(t *testing.T) {
	column := iceberg.NestedField{Name: "order date", Type: iceberg.PrimitiveTypes.Int32}
	_, _, err := libraryManifest(column, int32(1), asItIs)
	require.Error(t, err)
	_, _, err = libraryManifest(column, int32(1), withAvroNames)
	require.NoError(t, err)
}
