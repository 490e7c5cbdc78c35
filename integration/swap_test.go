package integration

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
	"lakesync/lakehouse/catalog"
	"lakesync/lakehouse/store"
)

const bucketWarehouse = "s3://" + rig.Bucket + "/writers"

// bucketWriter is one process with a directory catalog in S3, and a table t there.
type bucketWriter struct {
	catalog.Catalog
	t        *testing.T
	database string
}

func newBucketWriter(t *testing.T, endpoint, database string) bucketWriter {
	cfg := catalog.Config{Warehouse: bucketWarehouse}
	cfg.Storage.S3.AWSSettings = store.AWSSettings{Endpoint: endpoint, Region: rig.Region, AccessKey: rig.AccessKey, SecretKey: rig.SecretKey}
	w := bucketWriter{must(catalog.Open(t.Context(), cfg, database, false)), t, database}
	t.Cleanup(w.Close)
	return w
}

func newBucketDatabase() string { return fmt.Sprint("db", databases.Add(1)) }

func (w bucketWriter) files() store.Store { return w.Files("t", nil) }

func (w bucketWriter) path(file string) string {
	return bucketWarehouse + "/" + w.database + "/t/metadata/" + file
}

func (w bucketWriter) load() error {
	_, err := w.Load(w.t.Context(), "t")
	return err
}

func (w bucketWriter) create() error {
	columns := iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "k", Type: iceberg.PrimitiveTypes.Int64})
	_, err := w.Create(w.t.Context(), "t", columns, iceberg.UnpartitionedSpec,
		iceberg.Properties{table.MetadataDeleteAfterCommitEnabledKey: "true", table.MetadataPreviousVersionsMaxKey: "2"})
	return err
}

func setting(property string) []table.Update {
	return []table.Update{table.NewSetPropertiesUpdate(iceberg.Properties{property: "set"})}
}

func (w bucketWriter) commit(property string) error {
	base, err := w.Load(w.t.Context(), "t")
	if err == nil {
		_, err = w.Commit(w.t.Context(), catalog.Change{Name: "t", Base: base, Updates: setting(property)})
	}
	return err
}

// versions returns the numbers of those that are stored, in order.
func (w bucketWriter) versions() (numbers []int) {
	for _, file := range must(w.files().ReadDir(strings.TrimSuffix(w.path(""), "/"))) {
		var number int
		if _, err := fmt.Sscanf(path.Base(file.Path), "v%d.", &number); err == nil {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers
}

// hinted returns the table as a reader finds it, and requires that to be the newest version.
func (w bucketWriter) hinted() table.Metadata {
	hint := string(must(store.ReadFile(w.files(), w.path("version-hint.text"))))
	require.Equal(w.t, strconv.Itoa(slices.Max(w.versions())), hint, "the hint")
	return must(table.ParseMetadataBytes(must(store.ReadFile(w.files(), w.path("v"+hint+".metadata.json")))))
}

// A writer is suspended before each of its requests in turn, while another commits: once, or so often that the versions which the first one knows of are removed.
func TestInteropMinIOSuspendedWriterLosesNoCommitAndMisleadsNoReader(t *testing.T) {
	t.Parallel()
	server := use(t, minio)
	for name, c := range map[string]struct{ before, suspended func(bucketWriter) error }{
		"create": {func(bucketWriter) error { return nil }, bucketWriter.create},
		"commit": {bucketWriter.create, func(w bucketWriter) error { return w.commit("suspended") }},
		"load without a hint": {func(w bucketWriter) error {
			return errors.Join(w.create(), w.files().Remove(w.path("version-hint.text")))
		}, bucketWriter.load},
	} {
		for _, commits := range []int{1, 14} {
			for at, reached := int64(1), true; reached; at++ {
				t.Run(fmt.Sprintf("%s, with %d commits at request %d", name, commits, at), func(t *testing.T) {
					reached = false
					other := newBucketWriter(t, server.URL(), newBucketDatabase())
					require.NoError(t, c.before(other))
					var calls atomic.Int64
					var otherCreated atomic.Bool
					relay := startRelay(t, server, func(w http.ResponseWriter, r *http.Request, pass http.Handler) {
						isAboutTable := strings.Contains(r.URL.Query().Get("prefix"), "/t/") || strings.HasPrefix(path.Base(r.URL.Path), "v")
						if isAboutTable && calls.Add(1) == at {
							if errors.Is(other.load(), catalog.ErrNoTable) {
								assert.NoError(t, other.create())
								otherCreated.Store(true)
							}
							for i := range commits {
								assert.NoError(t, other.commit(strconv.Itoa(i)))
							}
							assert.Equal(t, commits > 1, other.versions()[0] > 2, "the first versions are gone")
						}
						pass.ServeHTTP(w, r)
					})
					err := c.suspended(newBucketWriter(t, relay.URL, other.database))
					reached = calls.Load() >= at
					if !reached || !errors.Is(err, catalog.ErrConflict) && !errors.Is(err, catalog.ErrOvertaken) && !errors.Is(err, fs.ErrNotExist) {
						require.NoError(t, err)
					}

					properties := other.hinted().Properties()
					assert.Equal(t, reached, properties[strconv.Itoa(commits-1)] != "", "the other's last commit")
					if name == "commit" && err == nil {
						assert.Contains(t, properties, "suspended")
					}
					if name == "create" && err == nil {
						assert.False(t, otherCreated.Load(), "both have created the table")
					}
				})
			}
		}
	}
}

// Java's writers name the file otherwise if it is compressed, so the conditional write of ours does not meet it.
func TestInteropMinIOCommitYieldsToACompressedOne(t *testing.T) {
	t.Parallel()
	w := newBucketWriter(t, use(t, minio).URL(), newBucketDatabase())
	require.NoError(t, w.create())
	base := must(w.Load(t.Context(), "t"))

	var content bytes.Buffer
	compressor := gzip.NewWriter(&content)
	require.NoError(t, json.NewEncoder(compressor).Encode(must(table.UpdateTableMetadata(base, setting("theirs"), ""))))
	require.NoError(t, compressor.Close())
	require.NoError(t, w.files().Publish(w.path("v2.gz.metadata.json"), content.Bytes()))
	require.NoError(t, w.files().Replace(w.path("version-hint.text"), []byte("2")))

	_, err := w.Commit(t.Context(), catalog.Change{Name: "t", Base: base, Updates: setting("lost")})
	require.True(t, errors.Is(err, catalog.ErrOvertaken) || errors.Is(err, catalog.ErrConflict), "%v", err)
	assert.Equal(t, []int{1, 2}, w.versions())
	require.NoError(t, w.commit("ours"))
	assert.Subset(t, w.hinted().Properties(), iceberg.Properties{"theirs": "set", "ours": "set"})
	assert.NotContains(t, w.hinted().Properties(), "lost")
}

// Whatever a store lacks, and however often the writer starts anew, the old versions go.
func TestInteropMinIOWithoutSwapsOrBatches(t *testing.T) {
	t.Parallel()
	for name, meddle := range map[string]rig.Meddler{
		"all is there": func(w http.ResponseWriter, r *http.Request, pass http.Handler) { pass.ServeHTTP(w, r) },
		"the condition is ignored": func(w http.ResponseWriter, r *http.Request, pass http.Handler) {
			if r.Header.Get("If-Match") == "" { // the others succeed, and a hint among them would not move
				pass.ServeHTTP(w, r)
			}
		},
		"the condition is refused": refusing(func(r *http.Request) bool { return r.Header.Get("If-Match") != "" }),
		"a batch is refused":       refusing(func(r *http.Request) bool { return r.URL.Query().Has("delete") }),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			relay, database := startRelay(t, use(t, minio), meddle), newBucketDatabase()
			w := newBucketWriter(t, relay.URL, database)
			require.NoError(t, w.create())
			for i := range 30 {
				if i%7 == 0 {
					w = newBucketWriter(t, relay.URL, database)
				}
				require.NoError(t, w.commit(strconv.Itoa(i)))
				assert.Contains(t, w.hinted().Properties(), strconv.Itoa(i))
				assert.Less(t, len(w.versions()), 1+2+10, "the current, the logged, and a batch")
			}
		})
	}
}

func refusing(isRefused func(*http.Request) bool) rig.Meddler {
	return func(w http.ResponseWriter, r *http.Request, pass http.Handler) {
		if isRefused(r) {
			http.Error(w, "<Error><Code>NotImplemented</Code></Error>", http.StatusNotImplemented)
			return
		}
		pass.ServeHTTP(w, r)
	}
}

func TestInteropMinIOTableWithManyVersionsIsListedOnce(t *testing.T) {
	t.Parallel()
	var requests rig.Requests
	first := newBucketWriter(t, use(t, minio).URL(), newBucketDatabase())
	require.NoError(t, first.create())
	content := must(store.ReadFile(first.files(), first.path("v1.metadata.json")))
	var writers sync.WaitGroup
	for writer := range 4 {
		writers.Go(func() {
			for number := 2 + writer; number <= store.PageSize+10; number += 4 {
				assert.NoError(t, first.files().WriteFile(first.path(fmt.Sprintf("v%d.metadata.json", number)), content))
			}
		})
	}
	writers.Wait()

	w := newBucketWriter(t, startRelay(t, use(t, minio), requests.Count).URL, first.database)
	require.NoError(t, w.load())
	before := requests.Since(nil)
	require.NoError(t, errors.Join(w.commit("a"), w.commit("b")))
	assert.Zero(t, requests.Since(before)["LIST"])
	assert.Contains(t, first.hinted().Properties(), "b")
}
