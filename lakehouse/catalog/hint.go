package catalog

import (
	"strconv"
	"strings"

	"lakesync/lakehouse/store"
)

// hintFile is how readers without a catalog find the newest version. Java looks
// on from there, but PyIceberg and DuckDB take it at its word.
const hintFile = "version-hint.text"

// readHint returns zero if there is no hint to be had.
func (d *Directory) readHint(name string) int {
	hint, _ := store.ReadFile(d.files, d.metadataPath(name, hintFile))
	number, _ := strconv.Atoi(strings.TrimSpace(string(hint)))
	return number
}

// writeHint looks again after a write that has no condition, since that may have undone the hint of a later commit.
func (d *Directory) writeHint(name string, v version) error {
	if swaps, err := d.canSwap(name); err != nil {
		return err
	} else if swaps {
		return d.swapHint(name)
	}
	for {
		err := d.files.Replace(d.metadataPath(name, hintFile), []byte(strconv.Itoa(v.number)))
		if err != nil || d.all(d.newestChecks(name, v)...) {
			return err
		}
		written := v.number
		v, err = d.load(name)
		if err != nil || v.number == written || d.readHint(name) >= v.number {
			return err
		}
	}
}
