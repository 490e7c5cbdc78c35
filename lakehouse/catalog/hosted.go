package catalog

import (
	"errors"
	"strings"

	"github.com/apache/iceberg-go/catalog/rest"
)

// Limits are what a hosted catalog lacks, or does itself, beside one that just keeps Iceberg's tables.
type Limits struct {
	// OwnsFiles means that the service removes the files that no snapshot needs, and a writer removes none.
	OwnsFiles bool
	// OwnsSnapshots means that the service expires snapshots, and a writer removes none unasked.
	OwnsSnapshots bool
	// NoTags means that a tag is refused, or does harm.
	NoTags bool
	// NoBranches means that a table has only its main branch.
	NoBranches bool
	// NoPositionDeletes means that the service's own engine does not apply the delete files of format version 2.
	NoPositionDeletes bool
	// NoIdentifierFields means that a schema which names its key is refused.
	NoIdentifierFields bool
}

// Limits recognises a service by how it is addressed.
func (c Config) Limits() Limits {
	switch {
	case c.Kind != REST:
		return Limits{}
	case isTableBucket(c.Warehouse):
		// The service's expiry fails while a table has a tag or a branch. A new copy gets its branch
		// nonetheless, since the service removes the files that nothing refers to within days.
		return Limits{OwnsFiles: true, NoTags: true}
	case strings.Contains(c.URI, "/unity-catalog/iceberg-rest"): // Databricks' Unity Catalog
		return Limits{OwnsFiles: true, OwnsSnapshots: true, NoTags: true, NoBranches: true, NoPositionDeletes: true, NoIdentifierFields: true}
	default:
		return Limits{}
	}
}

// IsRefusal reports whether a commit has failed as one does whose updates a REST catalog does not know.
func IsRefusal(err error) bool {
	_, isUnexplained := errors.AsType[unexplainedConflict](err)
	return isUnexplained || errors.Is(err, rest.ErrBadRequest)
}

// isTableBucket reports whether a warehouse is of Amazon S3 Tables, as its own endpoint or Glue's names one.
func isTableBucket(warehouse string) bool {
	return strings.HasPrefix(warehouse, "arn:") && strings.Contains(warehouse, ":s3tables:") || strings.Contains(warehouse, "s3tablescatalog/")
}
