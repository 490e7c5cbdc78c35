package faults

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"lakesync/lakehouse/store"
)

// Note is a call that was about to be made.
type Note struct {
	Op   store.Op
	Path string
	// Inode is that of the path beforehand, or zero if there was none.
	Inode uint64
	// Replaced is the content that a rename did away with.
	Replaced []byte
}

func inodeOf(path string) uint64 {
	var info syscall.Stat_t
	if syscall.Stat(path, &info) != nil {
		return 0
	}
	return info.Ino
}

func noteOf(op store.Op, path string) Note {
	note := Note{Op: op, Path: path, Inode: inodeOf(path)}
	if op == store.OpRename {
		note.Replaced, _ = os.ReadFile(path) // there may be none
	}
	return note
}

// ReadJournal returns the calls of all processes since the last power cut.
func ReadJournal(path string) (notes []Note, err error) {
	content, err := os.ReadFile(path)
	for line := range bytes.Lines(content) {
		var note Note
		if json.Unmarshal(line, &note) == nil { // a kill can cut a line short
			notes = append(notes, note)
		}
	}
	return notes, err
}

// PowerCut does to the files under root the worst that POSIX allows: of what the
// journal shows was not synced, a file may lose any tail, and a directory any new name.
func PowerCut(journal, root string, random *rand.Rand) error {
	notes, err := ReadJournal(journal)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	unsynced, names := map[uint64]bool{}, []Note{}
	for _, note := range notes {
		switch note.Op {
		case store.OpWrite:
			unsynced[note.Inode] = true
		case store.OpSync:
			delete(unsynced, note.Inode)
			names = slices.DeleteFunc(names, func(name Note) bool { return filepath.Dir(name.Path) == note.Path })
		case store.OpMkdir, store.OpCreate, store.OpLink, store.OpRename:
			if note.Inode == 0 || note.Op == store.OpRename {
				names = append(names, note)
			}
		default:
		}
	}

	var errs []error
	for _, name := range slices.Backward(names) {
		if random.IntN(4) == 0 {
			continue
		}
		errs = append(errs, os.RemoveAll(name.Path))
		if name.Replaced != nil {
			errs = append(errs, os.WriteFile(name.Path, name.Replaced, 0o600))
			delete(unsynced, inodeOf(name.Path))
		}
	}
	_ = filepath.Walk(root, func(path string, info fs.FileInfo, err error) error { // the root itself may be gone
		if err == nil && info.Mode().IsRegular() && unsynced[inodeOf(path)] {
			errs = append(errs, os.Truncate(path, random.Int64N(info.Size()+1)))
		}
		return nil
	})
	return errors.Join(append(errs, os.Remove(journal))...)
}
