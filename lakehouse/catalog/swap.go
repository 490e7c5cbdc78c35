package catalog

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"time"

	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse/pool"
	"lakesync/lakehouse/store"
)

// In S3 every request is paid for, so a Directory takes a shorter way there. One listing shows a table's versions and its hint.
// A commit publishes the next version, and then swaps the hint on condition that it is still the one that named the base.
//
// That condition stands for all the checks of the long way. A writer moves the hint before it removes any version, so while
// the hint has not moved, the new version's number cannot have been taken and freed. Nor can the swap undo a later commit's hint.

// sighting is what is known around a version since a listing has shown it to be the newest, or this process has committed it.
type sighting struct {
	// at is by the wall clock, which goes on while a machine is suspended.
	at time.Time
	// hintTag is the tag of the hint that names the version, or "".
	hintTag string
	// older has the numbers of the earlier versions that are not compressed.
	older []int
}

// A commit relies on a sighting for so long. No condition keeps it from publishing into a table that another engine
// has just dropped, so the time is short unless the table is private. The longer covers the default interval between two writes of a job's record.
const trustTime, privateTrustTime = 10 * time.Second, 2 * time.Minute

// vouchesFor reports whether a commit needs no other look at its table.
func (s sighting) vouchesFor(change Change) bool { return s.hintTag != "" && s.isRecent(change) }

func (s sighting) isRecent(change Change) bool {
	if change.Private {
		return time.Since(s.at) < privateTrustTime
	}
	return time.Since(s.at) < trustTime
}

// removalBatch is how many old versions gather before one request removes them.
const removalBatch = 10

// isListable is false for a table that keeps so many versions that listing them would take several requests.
func (d *Directory) isListable(name string) bool {
	_, isCrowded := d.crowded.Load(name)
	return d.swapper != nil && !isCrowded
}

// currentByListing is current.
func (d *Directory) currentByListing(name string) (v version, hint int, err error) {
	seen := sighting{at: time.Now().Round(0)}
	files, err := d.swapper.List(d.location(name)+"/metadata", "v") // as the hint's name begins too
	if err != nil {
		return v, 0, err
	}
	if len(files) >= store.PageSize {
		d.crowded.Store(name, true)
	}
	v = newestAmong(files)
	if v.number == 0 {
		return v, 0, ErrNoTable
	}
	for _, file := range files {
		if number := numberOf(file.Path); number > 0 && number < v.number && file.Path == d.versionPath(name, number, "") {
			seen.older = append(seen.older, number)
		} else if path.Base(file.Path) == hintFile {
			seen.hintTag = file.Tag
		}
	}

	known := d.remembered(name)
	isKnown := known.file.Path == v.file.Path && known.file.Tag == v.file.Tag
	if isKnown {
		v.metadata = known.metadata
	} else if v, err = d.read(name, v); err != nil {
		return v, 0, err
	}
	hint = v.number
	if !isKnown || seen.hintTag == "" || seen.hintTag != known.seen.hintTag {
		hint = d.readHint(name)
	}
	if hint != v.number {
		seen.hintTag = ""
	}
	v.seen = seen
	d.latest.Store(name, v)
	return v, hint, nil
}

// canSwap reports whether a table's hint is to be written by swapHint.
func (d *Directory) canSwap(name string) (bool, error) {
	if d.swapper == nil {
		return false, nil
	}
	return d.swapper.IsHonoured(d.metadataPath(name, hintFile))
}

// confirmBySwap is confirm, and takes the long way only if the swap cannot stand for it.
func (d *Directory) confirmBySwap(change Change, base, v version) (_ version, err error) {
	name := change.Name
	v.seen = sighting{at: time.Now().Round(0), older: slices.Clone(base.seen.older)}
	if base.file.Path == d.versionPath(name, base.number, "") {
		v.seen.older = append(v.seen.older, base.number)
	}
	if v.file.Tag != "" && (base.seen.vouchesFor(change) || base.number == 0 && base.seen.isRecent(change)) {
		v.seen.hintTag, err = d.swapper.Swap(d.metadataPath(name, hintFile), []byte(strconv.Itoa(v.number)), base.seen.hintTag)
		if err == nil {
			d.latest.Store(name, v)
		}
		if !errors.Is(err, fs.ErrExist) {
			return v, err
		}
	}
	return d.confirm(name, base, v)
}

// yieldToTwin takes a version back if another engine has committed a compressed one
// under the same number since the sighting of its base. Ours would hide that commit from the engine.
func (d *Directory) yieldToTwin(name string, v version) error {
	if d.swapper == nil {
		return nil
	}
	_, err := d.files.Stat(d.versionPath(name, v.number, ".gz"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err == nil {
		err = d.files.Remove(v.file.Path)
	}
	return errors.Join(ErrOvertaken, err)
}

// swapHint is writeHint. It takes the hint's tag before it looks for the newest version, so it never moves the hint back.
func (d *Directory) swapHint(name string) (err error) {
	const tries = 10
	path := d.metadataPath(name, hintFile)
	for range tries {
		hint, err := d.files.Stat(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		v, _, err := d.current(name)
		if err != nil {
			return err
		}
		_, err = d.swapper.Swap(path, []byte(strconv.Itoa(v.number)), hint.Tag)
		if !errors.Is(err, fs.ErrExist) {
			return err
		}
		if d.readHint(name) >= v.number {
			return nil
		}
	}
	return fmt.Errorf("write %s: %w", path, ErrOvertaken)
}

// removeInBatches is removeOldVersions for a version that has been sighted. It goes by the listing, so a restart forgets none.
func (d *Directory) removeInBatches(name string, base table.Metadata, v version) {
	if !removesOldVersions(v.metadata) {
		return
	}
	for _, file := range droppedVersions(base, v.metadata) {
		if !store.Same(file, d.versionPath(name, numberOf(file), "")) { // so it is not among the older
			_ = d.files.Remove(file) // left over, it only takes up room
		}
	}
	oldestLogged := v.number - 1
	for previous := range v.metadata.PreviousFiles() {
		if number := numberOf(previous.MetadataFile); number > 0 {
			oldestLogged = min(oldestLogged, number)
		}
	}
	older := slices.Sorted(slices.Values(v.seen.older))
	due, _ := slices.BinarySearch(older, oldestLogged)
	if due < removalBatch {
		return
	}
	files := make([]string, due)
	for i := range files {
		files[i] = d.versionPath(name, older[i], "")
	}
	_ = store.RemoveAll(d.files, files, pool.Pool{}) // the next listing shows any that is left over
	v.seen.older = older[due:]
	d.latest.Store(name, v)
}
