package lakehouse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path"
	"regexp"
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
	return &scribe{catalog: l.catalog, id: fmt.Sprintf("%s%08x", cmp.Or(l.cfg.Writer, Sync), rand.Uint32())}
}

// apart returns a scribe of the same writer, for files that have a fate of their own.
func (s *scribe) apart() *scribe { return &scribe{catalog: s.catalog, id: s.id} }

// Writer is a kind of process that writes to a lake.
type Writer string

const (
	// Sync commits only onto the table that it read, so once anyone else has
	// committed, its files are orphans.
	Sync Writer = "sync"
	// Action may commit its files onto a later version.
	Action Writer = "action"
)

var scribedName = regexp.MustCompile(`^[a-z]+-((sync|action)[0-9a-f]{8})-[0-9a-f-]{36}\.[a-z]+$`)

// writerOf tells who wrote a file, if lakesync did.
func writerOf(file string) (kind Writer, id string) {
	name := path.Base(file)
	if match := scribedName.FindStringSubmatch(name); match != nil {
		return Writer(match[2]), match[1]
	} else if catalog.IsTemporary(name) {
		return Action, ""
	}
	return "", ""
}

// newPath returns the path for a file that is about to be written.
func (s *scribe) newPath(directory, kind, extension string) string {
	file := fmt.Sprintf("%s/%s-%s-%s.%s", directory, kind, s.id, uuid.New(), extension)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fresh = append(s.fresh, file)
	return file
}

// writeMetadata writes a manifest or a manifest list.
func (s *scribe) writeMetadata(of table.Metadata, kind string, content []byte) (file string, err error) {
	file = s.newPath(catalog.LocalPath(of.Location())+"/metadata", kind, "avro")
	return file, s.catalog.Files().WriteFile(file, content)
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
	for _, file := range s.takeFresh() {
		_ = s.catalog.Files().Remove(file) // left over, it only takes up room
	}
}
