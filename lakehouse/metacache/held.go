package metacache

import (
	"fmt"
	"iter"
	"maps"
	"sync"
	"weak"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"
)

// held is a table.Metadata. Its fields answer all that a round asks of an idle table, and any other question has it parsed again if need be.
type held struct {
	cache  *Cache
	packed *packed

	version     int
	id          uuid.UUID
	location    string
	lastUpdated int64
	lastColumn  int
	properties  iceberg.Properties
	refs        []namedRef

	mu sync.Mutex
	// parsed is weak, so that it lasts for as long as the cache keeps it, and then until the next garbage collection.
	parsed weak.Pointer[parsed]
}

type namedRef struct {
	name string
	ref  table.SnapshotRef
}

// adopt takes the parsed form of so many bytes of JSON.
func (h *held) adopt(metadata table.Metadata, encodedBytes int) *parsed {
	const parsedPerEncoded = 2 // mostly for the maps of the snapshots' summaries
	p := &parsed{metadata, parsedPerEncoded * int64(encodedBytes)}
	h.parsed = weak.Make(p)
	return p
}

// whole returns the parsed metadata.
//
// The methods of table.Metadata cannot fail, and a wrong answer, such as no snapshots, could have live files removed. So a
// scratch file that cannot be read back ends the process, as a mapped index on a failing disk does. A restart loses nothing.
func (h *held) whole() table.Metadata {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := h.parsed.Value()
	if p == nil {
		var metadata table.Metadata
		encoded, err := h.cache.packer.unpack(h.packed)
		if err == nil {
			metadata, err = table.ParseMetadataBytes(encoded)
		}
		if err != nil {
			panic(fmt.Errorf("read back the metadata of %s; check the disk of --cache_dir: %w", h.location, err))
		}
		p = h.adopt(metadata, len(encoded))
	}
	h.cache.use(p)
	return p.Metadata
}

func (h *held) Version() int                   { return h.version }
func (h *held) TableUUID() uuid.UUID           { return h.id }
func (h *held) Location() string               { return h.location }
func (h *held) LastUpdatedMillis() int64       { return h.lastUpdated }
func (h *held) LastColumnID() int              { return h.lastColumn }
func (h *held) Properties() iceberg.Properties { return maps.Clone(h.properties) }

func (h *held) Refs() iter.Seq2[string, table.SnapshotRef] {
	return func(yield func(string, table.SnapshotRef) bool) {
		for _, r := range h.refs {
			if !yield(r.name, r.ref) {
				return
			}
		}
	}
}

// Equals takes any other metadata. The library's own is never equal to one that is held.
func (h *held) Equals(other table.Metadata) bool {
	if o, isHeld := other.(*held); isHeld {
		other = o.whole()
	}
	return h.whole().Equals(other)
}

// MarshalJSON returns the JSON that was held.
func (h *held) MarshalJSON() ([]byte, error) { return h.cache.packer.unpack(h.packed) }

func (h *held) Schemas() []*iceberg.Schema { return h.whole().Schemas() }

func (h *held) CurrentSchema() *iceberg.Schema { return h.whole().CurrentSchema() }

func (h *held) PartitionSpecs() []iceberg.PartitionSpec { return h.whole().PartitionSpecs() }

func (h *held) PartitionSpec() iceberg.PartitionSpec { return h.whole().PartitionSpec() }

func (h *held) DefaultPartitionSpec() int { return h.whole().DefaultPartitionSpec() }

func (h *held) LastPartitionSpecID() *int { return h.whole().LastPartitionSpecID() }

func (h *held) Snapshots() []table.Snapshot { return h.whole().Snapshots() }

func (h *held) SnapshotByID(id int64) *table.Snapshot { return h.whole().SnapshotByID(id) }

func (h *held) SnapshotByName(name string) *table.Snapshot { return h.whole().SnapshotByName(name) }

func (h *held) CurrentSnapshot() *table.Snapshot { return h.whole().CurrentSnapshot() }

func (h *held) Ref() table.SnapshotRef { return h.whole().Ref() }

func (h *held) SortOrder() table.SortOrder { return h.whole().SortOrder() }

func (h *held) SortOrders() []table.SortOrder { return h.whole().SortOrders() }

func (h *held) DefaultSortOrder() int { return h.whole().DefaultSortOrder() }

func (h *held) NameMapping() iceberg.NameMapping { return h.whole().NameMapping() }

func (h *held) LastSequenceNumber() int64 { return h.whole().LastSequenceNumber() }

func (h *held) NextRowID() int64 { return h.whole().NextRowID() }

func (h *held) PartitionSpecByID(id int) *iceberg.PartitionSpec {
	return h.whole().PartitionSpecByID(id)
}

func (h *held) SnapshotLogs() iter.Seq[table.SnapshotLogEntry] { return h.whole().SnapshotLogs() }

func (h *held) PreviousFiles() iter.Seq[table.MetadataLogEntry] { return h.whole().PreviousFiles() }

func (h *held) Statistics() iter.Seq[table.StatisticsFile] { return h.whole().Statistics() }

func (h *held) PartitionStatistics() iter.Seq[table.PartitionStatisticsFile] {
	return h.whole().PartitionStatistics()
}

func (h *held) EncryptionKeys() iter.Seq[table.EncryptionKey] { return h.whole().EncryptionKeys() }
