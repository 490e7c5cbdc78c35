package history

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"strings"

	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse/store"
)

// doubtful holds the files that may be of no more use, by their store.Path.
type doubtful map[string]doubt

type doubt struct {
	path string
	// since is a sequence number below which no snapshot can have the file.
	since int64
}

// reader visits each manifest once.
type reader struct {
	files icebergio.IO
	seen  map[string]bool
}

// visit reports a snapshot's list, its manifests, and their live files.
func (r reader) visit(ctx context.Context, snapshot *table.Snapshot, found func(path string, since int64)) error {
	found(snapshot.ManifestList, snapshot.SequenceNumber)
	manifests, err := snapshot.Manifests(r.files)
	if err != nil {
		return fmt.Errorf("read snapshot %d: %w", snapshot.SnapshotID, err)
	}
	for _, manifest := range manifests {
		if r.seen[manifest.FilePath()] {
			continue
		}
		r.seen[strings.Clone(manifest.FilePath())] = true // which would pin its decoder's buffer
		found(manifest.FilePath(), manifest.SequenceNum())
		for entry, err := range manifest.Entries(r.files, true) {
			if err != nil {
				return fmt.Errorf("read %s: %w", manifest.FilePath(), err)
			}
			found(entry.DataFile().FilePath(), orZero(entry.FileSequenceNum()))
		}
	}
	return context.Cause(ctx)
}

// clear returns the files that none of the snapshots needs. Those come oldest first.
func (d doubtful) clear(ctx context.Context, files icebergio.IO, snapshots []*table.Snapshot) ([]string, error) {
	r := reader{files, map[string]bool{}}
	oldest := int64(math.MaxInt64)
	for _, file := range d {
		oldest = min(oldest, file.since)
	}
	for _, snapshot := range slices.Backward(snapshots) {
		if len(d) == 0 || snapshot.SequenceNumber < oldest {
			break
		}
		if err := r.visit(ctx, snapshot, func(path string, _ int64) { delete(d, store.Path(path)) }); err != nil {
			return nil, err
		}
	}
	var paths []string
	for _, file := range d {
		paths = append(paths, file.path)
	}
	slices.Sort(paths)
	return paths, nil
}

// Unreachable returns those of the paths that no snapshot needs, listed or retired.
func (h *History) Unreachable(ctx context.Context, files store.Store, paths []string) ([]string, error) {
	d := doubtful{}
	for _, path := range paths {
		d[store.Path(path)] = doubt{path: path}
	}
	for name := range h.archives {
		delete(d, store.Path(h.directory+name))
	}
	if len(d) == 0 {
		return nil, nil
	}
	needed, err := h.withRetired(files)
	if err != nil {
		return nil, err
	}
	return d.clear(ctx, files, needed.Snapshots())
}

// Garbage is what commits have given up: snapshots, and the paths of archives of them.
type Garbage struct {
	Snapshots []*table.Snapshot
	Archives  []string
}

// IsEmpty reports whether there is nothing to remove.
func (g Garbage) IsEmpty() bool { return len(g.Snapshots)+len(g.Archives) == 0 }

// Garbage returns what the updates give up.
func (h *History) Garbage() Garbage {
	isRetired := func(s *table.Snapshot) bool { return slices.Contains(h.retired, s) }
	return Garbage{Snapshots: slices.DeleteFunc(slices.Clone(h.Removed), isRetired), Archives: h.released}
}

// Freed returns the files of some garbage that no remaining snapshot needs, listed or retired.
//
// A file passes from parent to child until it is dropped, so it is enough to
// look where a line of remaining snapshots begins, and at those that are older
// than a removed one. Only a head or a cherry-pick can have been given it anew.
func (h *History) Freed(ctx context.Context, files store.Store, garbage Garbage) ([]string, error) {
	if garbage.IsEmpty() {
		return nil, nil
	}
	released, err := readArchives(files, garbage.Archives)
	if err != nil {
		return nil, err
	}
	d, r := doubtful{}, reader{files, map[string]bool{}}
	for _, path := range garbage.Archives {
		d[store.Path(path)] = doubt{path, math.MaxInt64}
	}
	var newest int64
	for _, snapshot := range slices.Concat(released, garbage.Snapshots) {
		newest = max(newest, snapshot.SequenceNumber)
		err := r.visit(ctx, snapshot, func(path string, since int64) {
			if known, found := d[store.Path(path)]; !found || since < known.since {
				path = strings.Clone(path)
				d[store.Path(path)] = doubt{path, since}
			}
		})
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // someone else has cleared it
			return nil, err
		}
	}
	heads := map[int64]bool{}
	for _, ref := range h.refs {
		heads[ref.SnapshotID] = true
	}
	needed, err := h.withRetired(files)
	if err != nil {
		return nil, err
	}
	return d.clear(ctx, files, slices.DeleteFunc(needed.Snapshots(), func(s *table.Snapshot) bool {
		return s.SequenceNumber > newest && needed.parent(s) != nil && !heads[s.SnapshotID] && !isPicked(s)
	}))
}

func isPicked(s *table.Snapshot) bool {
	return s.Summary != nil && (s.Summary.Properties["source-snapshot-id"] != "" || s.Summary.Properties[AdoptsKey] != "")
}

// remains is what it takes to find a removed snapshot's files.
func remains(s table.Snapshot) *table.Snapshot {
	if !isPicked(&s) {
		s.Summary = nil
	}
	return &s
}

// AdoptsKey marks the summary of a snapshot that adds files of another branch.
const AdoptsKey = "lakesync.adopts-staged-files"
