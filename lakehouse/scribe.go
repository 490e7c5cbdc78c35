package lakehouse

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"

	"lakesync/lakehouse/catalog"
)

// scribe names the files of one open table, and knows which of them no commit
// can refer to yet. It is safe for concurrent use.
type scribe struct {
	catalog catalog.Catalog
	// id is in the name of each file, and tells it from those of other writers.
	id string

	mu    sync.Mutex
	fresh []string
}

func (l *Lake) newScribe() *scribe {
	return &scribe{catalog: l.catalog, id: fmt.Sprintf("sync%08x", rand.Uint32())}
}

// newPath returns the path for a file that is about to be written.
func (s *scribe) newPath(directory, kind, extension string) string {
	path := fmt.Sprintf("%s/%s-%s-%s.%s", directory, kind, s.id, uuid.New(), extension)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fresh = append(s.fresh, path)
	return path
}

// writeMetadata writes a manifest or a manifest list.
func (s *scribe) writeMetadata(of table.Metadata, kind string, content []byte) (path string, err error) {
	path = s.newPath(catalog.LocalPath(of.Location())+"/metadata", kind, "avro")
	return path, s.catalog.Files().WriteFile(path, content)
}

func (s *scribe) takeFresh() (fresh []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fresh, s.fresh = s.fresh, nil
	return fresh
}

// commit is the catalog's. A commit that fails may still have happened, so
// only after a conflict are its files known to be of no use.
func (s *scribe) commit(ctx context.Context, name string, base table.Metadata, updates []table.Update) (table.Metadata, error) {
	named := s.takeFresh()
	next, err := s.catalog.Commit(ctx, name, base, updates)
	if errors.Is(err, catalog.ErrConflict) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.fresh = append(s.fresh, named...)
	}
	return next, err
}

// discard removes the files that were never committed, so that retries do not
// fill a disk that is nearly full.
func (s *scribe) discard() {
	for _, path := range s.takeFresh() {
		_ = s.catalog.Files().Remove(path) // left over, it only takes up room
	}
}
