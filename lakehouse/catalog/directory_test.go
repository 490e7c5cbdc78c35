package catalog

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/lakehouse/store"
)

// writer is one process with a table t.
type writer struct {
	*Directory
	t *testing.T
}

// newWriter has before called ahead of each storage call.
func newWriter(t *testing.T, warehouse string, before func()) writer {
	d, err := openDirectory(store.WithInterceptor(t.Context(), func(op store.Op, _ string, call func() error) error {
		before()
		if op == store.OpSync {
			return nil // to spare the wait
		}
		return call()
	}), Config{Warehouse: warehouse}, "ods", false)
	require.NoError(t, err)
	return writer{d, t}
}

func (w writer) load() error {
	_, err := w.Load(w.t.Context(), "t")
	return err
}

func (w writer) create() error {
	columns := iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "k", Type: iceberg.PrimitiveTypes.Int64})
	_, err := w.Create(w.t.Context(), "t", columns, iceberg.UnpartitionedSpec,
		iceberg.Properties{table.MetadataDeleteAfterCommitEnabledKey: "true", table.MetadataPreviousVersionsMaxKey: "2"})
	return err
}

func (w writer) commit(property string) error {
	base, err := w.Load(w.t.Context(), "t")
	if err == nil {
		_, err = w.Commit(w.t.Context(), Change{Name: "t", Base: base, Updates: []table.Update{table.NewSetPropertiesUpdate(iceberg.Properties{property: "set"})}})
	}
	return err
}

// A writer is suspended before each of its storage calls in turn, while another commits: once,
// or so often that the versions which the first one knows of are removed.
func TestASuspendedWriterLosesNoCommitAndMisleadsNoReader(t *testing.T) {
	for name, c := range map[string]struct{ before, suspended func(writer) error }{
		"create": {func(writer) error { return nil }, writer.create},
		"commit": {writer.create, func(w writer) error { return w.commit("suspended") }},
		"load":   {writer.create, writer.load},
		"load without a hint": {func(w writer) error {
			return errors.Join(w.create(), os.Remove(w.metadataPath("t", hintFile)))
		}, writer.load},
	} {
		for _, commits := range []int{1, 6} {
			for at, reached := 1, true; reached; at++ {
				t.Run(fmt.Sprintf("%s, with %d commits at call %d", name, commits, at), func(t *testing.T) {
					warehouse, calls := t.TempDir(), 0
					other := newWriter(t, warehouse, func() {})
					require.NoError(t, c.before(other))
					reached = false
					err := c.suspended(newWriter(t, warehouse, func() {
						calls++
						if calls != at {
							return
						}
						reached = true
						if errors.Is(other.load(), ErrNoTable) {
							require.NoError(t, other.create())
						}
						require.NoError(t, other.files.WriteFile(other.location("t")+"/data/rows.parquet", nil))
						for i := range commits {
							require.NoError(t, other.commit(strconv.Itoa(i)))
						}
					}))
					if !reached || !errors.Is(err, ErrConflict) && !errors.Is(err, ErrOvertaken) && !errors.Is(err, os.ErrNotExist) {
						require.NoError(t, err)
					}

					newest, failure := other.Directory.load("t")
					require.NoError(t, failure)
					assert.Equal(t, newest.number, other.readHint("t"), "the hint")
					assert.Equal(t, reached, newest.metadata.Properties()[strconv.Itoa(commits-1)] != "", "the other's last commit")
					if name == "commit" && err == nil {
						assert.Contains(t, newest.metadata.Properties(), "suspended")
					}
				})
			}
		}
	}
}
