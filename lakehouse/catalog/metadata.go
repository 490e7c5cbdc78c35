package catalog

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"

	"lakesync/lakehouse/metacache"
	"lakesync/lakehouse/store"
)

// newMetadata keeps the ids of the fields. table.NewMetadata would number them anew,
// and otherwise than Java and we do once there is a list.
func newMetadata(schema *iceberg.Schema, spec *iceberg.PartitionSpec, location string, properties iceberg.Properties) (table.Metadata, error) {
	b, err := table.NewMetadataBuilder(properties.GetInt(table.PropertyFormatVersion, 2))
	if err != nil {
		return nil, err
	}
	properties = maps.Clone(properties)
	delete(properties, table.PropertyFormatVersion)
	// The builder has a schema make its indexes, and the caller keeps its own for as long as the table is open.
	schema = iceberg.NewSchemaWithIdentifiers(schema.ID, schema.IdentifierFieldIDs, schema.Fields()...)
	const lastAdded = -1
	err = errors.Join(b.SetUUID(uuid.New()), b.SetLoc(location), b.SetProperties(properties), b.AddSchema(schema), b.SetCurrentSchemaID(lastAdded),
		b.AddSortOrder(new(table.UnsortedSortOrder)), b.SetDefaultSortOrderID(lastAdded), b.AddPartitionSpec(spec, true), b.SetDefaultSpecID(lastAdded))
	if err != nil {
		return nil, err
	}
	return b.Build()
}

func readMetadata(into *metacache.Cache, files store.Store, path string) (table.Metadata, error) {
	content, err := store.ReadFile(files, path)
	if err != nil {
		return nil, err
	}
	if strings.HasSuffix(path, ".gz.metadata.json") || strings.HasSuffix(path, ".gz") {
		content, err = gunzip(content)
	}
	var metadata table.Metadata
	if err == nil {
		metadata, err = table.ParseMetadataBytes(content)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	return into.Hold(metadata, content)
}

func gunzip(content []byte) ([]byte, error) {
	r, err := gzip.NewReader(bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(r)
}

// encodeInto returns the content of a metadata file, and the metadata as a cache holds it.
func encodeInto(cache *metacache.Cache, metadata table.Metadata) (content []byte, held table.Metadata, err error) {
	if content, err = metadata.(json.Marshaler).MarshalJSON(); err != nil { // which spares the second scan that json.Marshal would make
		return nil, nil, err
	}
	held, err = cache.Hold(metadata, content)
	return content, held, err
}

// removeOldVersions removes the metadata files that a commit has dropped from the table's log.
func removeOldVersions(files store.Store, base, next table.Metadata) {
	if !removesOldVersions(next) {
		return
	}
	for _, file := range droppedVersions(base, next) {
		_ = files.Remove(file) // left over, it only takes up room
	}
}

func removesOldVersions(metadata table.Metadata) bool {
	return metadata.Properties().GetBool(table.MetadataDeleteAfterCommitEnabledKey, false)
}

func droppedVersions(base, next table.Metadata) (dropped []string) {
	kept := slices.Collect(next.PreviousFiles())
	for old := range base.PreviousFiles() {
		if !slices.Contains(kept, old) {
			dropped = append(dropped, old.MetadataFile)
		}
	}
	return dropped
}

// metadataDir returns the directory of a table's metadata files and manifests.
func metadataDir(metadata table.Metadata) string {
	return strings.TrimSuffix(metadata.Location(), "/") + "/metadata"
}

// isVacant tells the remains of an interrupted Create from another's files.
func isVacant(files store.Store, location string) (bool, error) {
	top, err := files.ReadDir(location)
	return !slices.ContainsFunc(top, func(e store.Entry) bool { return e.Path != location+"/metadata" }), err
}

// SameSchema takes the identifier fields as the set that they are, which a Java catalog returns in any order.
func SameSchema(a, b *iceberg.Schema) bool {
	sorted := func(s *iceberg.Schema) *iceberg.Schema {
		return iceberg.NewSchemaWithIdentifiers(0, slices.Sorted(slices.Values(s.IdentifierFieldIDs)), s.Fields()...)
	}
	return sorted(a).Equals(sorted(b))
}
