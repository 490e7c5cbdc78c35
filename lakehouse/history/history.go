// Package history edits the snapshots, tags and branches of an Iceberg table,
// and works out which files they need. It commits nothing.
package history

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apache/iceberg-go/table"
)

// ErrNoSnapshot means that a snapshot is not, or no longer, in the table.
var ErrNoSnapshot = errors.New("no such snapshot")

// History is a table's snapshots and references, as they will be once Updates are committed.
type History struct {
	snapshots map[int64]*table.Snapshot
	refs      map[string]table.SnapshotRef
	// refAge is the table's retention for a reference without its own, in milliseconds.
	refAge int64
	log    []table.SnapshotLogEntry
	// archives has the end of each archive of retired snapshots, by the name of its file in directory.
	archives  map[string]int64
	directory string
	// kept has, by a snapshot's id, until when it stays without a tag.
	kept map[int64]int64

	Updates []table.Update
	// RemovedRefs and Removed are what the updates take out.
	RemovedRefs []string
	Removed     []*table.Snapshot
	// retired is the part of Removed whose files stay, and retiredEnd when the last of them stopped being current.
	retired    []*table.Snapshot
	retiredEnd int64
	// released has the paths of the archives that the updates give up.
	released []string
}

// Of returns a table's history, as yet unchanged.
func Of(metadata table.Metadata) *History {
	h := &History{snapshots: map[int64]*table.Snapshot{}, refs: map[string]table.SnapshotRef{}}
	h.refAge = metadata.Properties().GetInt64(table.MaxRefAgeMsKey, math.MaxInt64)
	snapshots := metadata.Snapshots()
	for i := range snapshots {
		h.snapshots[snapshots[i].SnapshotID] = &snapshots[i]
	}
	maps.Insert(h.refs, metadata.Refs())
	h.log = slices.Collect(metadata.SnapshotLogs())
	h.archives, h.directory = archivesOf(metadata.Properties()), strings.TrimSuffix(metadata.Location(), "/")+"/metadata/"
	h.kept = keptOf(metadata.Properties())
	return h
}

// Seal lets go of the snapshots that stay. Only the Updates and the Garbage are of use afterwards.
func (h *History) Seal() { h.snapshots, h.log = nil, nil }

func bySequence(a, b *table.Snapshot) int { return cmp.Compare(a.SequenceNumber, b.SequenceNumber) }

// Snapshots returns all of them, oldest first.
func (h *History) Snapshots() []*table.Snapshot {
	return slices.SortedFunc(maps.Values(h.snapshots), bySequence)
}

// Snapshot returns nil if there is none with that id.
func (h *History) Snapshot(id int64) *table.Snapshot { return h.snapshots[id] }

// Head returns the snapshot of a tag or branch, or nil.
func (h *History) Head(name string) *table.Snapshot {
	if ref, exists := h.refs[name]; exists {
		return h.snapshots[ref.SnapshotID]
	}
	return nil
}

// Refs returns the names of the tags, or of the branches, in order.
func (h *History) Refs(kind table.RefType) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(h.refs)), func(name string) bool { return h.refs[name].SnapshotRefType != kind })
}

// Is reports whether there is a reference of that name and kind.
func (h *History) Is(name string, kind table.RefType) bool {
	return h.refs[name].SnapshotRefType == kind
}

func (h *History) parent(s *table.Snapshot) *table.Snapshot {
	if s.ParentSnapshotID == nil {
		return nil
	}
	return h.snapshots[*s.ParentSnapshotID]
}

// Ancestry yields a reference's snapshot and then its ancestors, as far as they are kept.
func (h *History) Ancestry(name string) iter.Seq[*table.Snapshot] {
	return func(yield func(*table.Snapshot) bool) {
		for s := h.Head(name); s != nil && yield(s); {
			s = h.parent(s)
		}
	}
}

// Find resolves a snapshot's id, else its sequence number, or a tag.
func (h *History) Find(version string) (*table.Snapshot, error) {
	number, err := strconv.ParseInt(version, 10, 64)
	if err != nil && h.Is(version, table.TagRef) {
		return h.Head(version), nil
	} else if err != nil {
		return nil, fmt.Errorf("there is no tag %s", version)
	}
	if s := h.snapshots[number]; s != nil {
		return s, nil
	}
	for _, s := range h.snapshots {
		if s.SequenceNumber == number {
			return s, nil
		}
	}
	return nil, fmt.Errorf("%w: none has the id or sequence number %d", ErrNoSnapshot, number)
}

// Add makes a new snapshot the head of a branch.
func (h *History) Add(snapshot *table.Snapshot, branch string) {
	h.AddUnreferenced(snapshot)
	h.SetBranch(branch, snapshot)
}

// AddUnreferenced adds a snapshot that no reader sees until a reference is set to it.
func (h *History) AddUnreferenced(snapshot *table.Snapshot) {
	h.snapshots[snapshot.SnapshotID], h.Updates = snapshot, append(h.Updates, table.NewAddSnapshotUpdate(snapshot))
}

// SetBranch creates or moves a branch. It keeps its own retention, if it has one.
func (h *History) SetBranch(name string, head *table.Snapshot) {
	ref := h.refs[name]
	ref.SnapshotID, ref.SnapshotRefType = head.SnapshotID, table.BranchRef
	h.SetRef(name, ref)
}

// SetTag creates or moves a tag, which lasts for so long from now, or with zero for ever.
func (h *History) SetTag(name string, snapshot *table.Snapshot, retained time.Duration) {
	ref := table.SnapshotRef{SnapshotID: snapshot.SnapshotID, SnapshotRefType: table.TagRef}
	if retained > 0 { // Iceberg counts from the snapshot's time
		ref.MaxRefAgeMs = new(max(time.Now().Add(retained).UnixMilli()-snapshot.TimestampMs, 1))
	}
	h.SetRef(name, ref)
}

// Rename gives a reference another name.
func (h *History) Rename(from, to string) {
	h.SetRef(to, h.refs[from])
	h.RemoveRef(from)
}

func orZero[T any](value *T) (zero T) {
	if value != nil {
		return *value
	}
	return zero
}

// Ref returns a tag or branch.
func (h *History) Ref(name string) (ref table.SnapshotRef, exists bool) {
	ref, exists = h.refs[name]
	return ref, exists
}

// SetRef creates or replaces a tag or branch.
func (h *History) SetRef(name string, ref table.SnapshotRef) {
	h.refs[name] = ref
	h.Updates = append(h.Updates, table.NewSetSnapshotRefUpdate(name, ref.SnapshotID, ref.SnapshotRefType,
		orZero(ref.MaxRefAgeMs), orZero(ref.MaxSnapshotAgeMs), orZero(ref.MinSnapshotsToKeep)))
}

// RemoveRef removes a tag or a branch, and leaves its snapshots to expiry.
func (h *History) RemoveRef(name string) {
	delete(h.refs, name)
	h.RemovedRefs, h.Updates = append(h.RemovedRefs, name), append(h.Updates, table.NewRemoveSnapshotRefUpdate(name))
}

// Remove takes out those of the snapshots that no reference points to.
func (h *History) Remove(snapshots []*table.Snapshot) {
	referenced := map[int64]bool{}
	for _, ref := range h.refs {
		referenced[ref.SnapshotID] = true
	}
	for _, s := range snapshots {
		if !referenced[s.SnapshotID] {
			delete(h.snapshots, s.SnapshotID)
			// Older REST catalogs take one id in each update.
			h.Removed, h.Updates = append(h.Removed, remains(*s)), append(h.Updates, table.NewRemoveSnapshotsUpdate([]int64{s.SnapshotID}, false))
		}
	}
}

// StandsForKey has, in the summary of a snapshot that was made to stand for an older one, the Place of that one.
const StandsForKey = "lakesync.stands-for-sequence"

// Place returns the sequence number as of which a snapshot has the table's rows.
func Place(s *table.Snapshot) int64 {
	if s.Summary == nil {
		return s.SequenceNumber
	}
	return s.Summary.Properties.GetInt64(StandsForKey, s.SequenceNumber)
}

// RollBack returns the main branch to an earlier snapshot, and removes the later ones with their tags.
// Queries may be reading those, so they are retired if the retention keeps files.
func (h *History) RollBack(to *table.Snapshot, r Retention) {
	later := slices.DeleteFunc(h.Snapshots(), func(s *table.Snapshot) bool { return Place(s) <= Place(to) })
	h.SetBranch(table.MainBranch, to)
	for _, branch := range h.Refs(table.BranchRef) {
		for s := range h.Ancestry(branch) {
			later = slices.DeleteFunc(later, func(other *table.Snapshot) bool { return other == s })
		}
	}
	for _, tag := range h.Refs(table.TagRef) {
		if slices.Contains(later, h.Head(tag)) {
			h.RemoveRef(tag)
		}
	}
	if r.keepsFiles() && len(later) > 0 {
		h.retire(later, time.Now().UnixMilli())
	} else {
		h.Remove(later)
	}
}
