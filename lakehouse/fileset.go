package lakehouse

import (
	"fmt"
	"slices"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse/pool"
	"lakesync/lakehouse/store"
	"lakesync/schema"
)

// fileSet is the files of a branch: those of its head, with what was added and removed since.
type fileSet struct {
	// loaded is false until the manifests are needed, so those of an idle table are never read.
	loaded bool
	// usedAt is when they were last needed, and charged what they count in the lake's fileListBudget.
	usedAt  time.Time
	charged int64
	// due is set by Table.Rest.
	due       dueMerges
	manifests []*manifest
	data      []*dataFile
	// sharedDeletes are other engines' delete files that cover several data files.
	sharedDeletes []*entry
	// added has the files that no manifest lists yet.
	added []*entry
	// dirty is set from any change until the next snapshot is written.
	dirty bool
}

// read takes the files of a snapshot. key is the first field of the branch's key.
func (s *fileSet) read(head *table.Snapshot, from store.Store, key schema.Field, workers pool.Pool) error {
	listed, err := head.Manifests(from)
	if err != nil {
		return err
	}
	manifests := make([]*manifest, len(listed))
	err = workers.Each(len(listed), func(i int) error {
		m := &manifest{file: listed[i]}
		for committed, err := range m.file.Entries(from, true) {
			if err != nil {
				return err
			}
			m.entries = append(m.entries, &entry{file: committed.DataFile(), committed: committed, manifest: m, firstRow: committed.DataFile().FirstRowID()})
		}
		manifests[i] = m
		return nil
	})
	if err != nil {
		return err
	}
	s.manifests = manifests
	byPath := map[string]*dataFile{}
	var deletes []*entry
	for _, m := range manifests {
		for _, e := range m.entries {
			if e.file.ContentType() != iceberg.EntryContentData {
				deletes = append(deletes, e)
				continue
			}
			f := newDataFile(e, key)
			s.data = append(s.data, f)
			byPath[e.file.FilePath()] = f
		}
	}
	for _, e := range deletes {
		path := coveredFile(e.file)
		switch f := byPath[path]; {
		case path == "":
			s.sharedDeletes = append(s.sharedDeletes, e)
		case f != nil:
			f.deletes = append(f.deletes, e)
		default: // its data file was compacted away
			e.removed, e.manifest.stale = true, true
		}
	}
	return nil
}

func (s *fileSet) addEntry(file iceberg.DataFile) *entry {
	e := &entry{file: file}
	s.added = append(s.added, e)
	s.dirty = true
	return e
}

func (s *fileSet) removeEntry(e *entry) {
	e.removed, s.dirty = true, true
	if e.manifest != nil {
		e.manifest.stale = true
	}
}

// remove takes out the data files that match, with their delete files.
func (s *fileSet) remove(match func(*dataFile) bool) {
	s.data = slices.DeleteFunc(s.data, func(f *dataFile) bool {
		if !match(f) {
			return false
		}
		for _, e := range f.deletes {
			s.removeEntry(e)
		}
		s.removeEntry(f.entry)
		f.dropIndex()
		return true
	})
}

func (s *fileSet) removeSharedDeletes() {
	for _, e := range s.sharedDeletes {
		s.removeEntry(e)
	}
	s.sharedDeletes = nil
}

func (s *fileSet) changed() bool {
	return s.dirty || slices.ContainsFunc(s.data, func(f *dataFile) bool { return f.deadChanged })
}

// partitions returns the files that a rewrite could take, by partition.
func (s *fileSet) partitions(take func(*dataFile) bool) [][]*dataFile {
	return s.byPartition(func(f *dataFile) bool {
		return !f.rewriting && f.entry.committed != nil && f.entry.file.FileFormat() == iceberg.ParquetFile && take(f)
	})
}

func (s *fileSet) byPartition(take func(*dataFile) bool) [][]*dataFile {
	var partitions [][]*dataFile
	places := map[string]int{}
	for _, f := range s.data {
		if !take(f) {
			continue
		}
		id := fmt.Sprintf("%s %d %#v", f.kindWhenMerged(), f.entry.file.SpecID(), f.entry.file.Partition())
		if _, known := places[id]; !known {
			places[id] = len(partitions)
			partitions = append(partitions, nil)
		}
		partitions[places[id]] = append(partitions[places[id]], f)
	}
	return partitions
}

// rewriteManifests has the next snapshot write all manifests anew.
func (s *fileSet) rewriteManifests() {
	for _, m := range s.manifests {
		m.stale = true
	}
}

func (s *fileSet) hasEqualityDeletes(f *dataFile) bool {
	return slices.ContainsFunc(slices.Concat(f.deletes, s.sharedDeletes), func(e *entry) bool {
		return e.file.ContentType() == iceberg.EntryContentEqDeletes
	})
}
