package erase

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"lakesync/lakehouse"
	"lakesync/lakehouse/keyindex"
)

// keyNote has the keys of an erasure under way, in the target's directory. Once the versions that meet
// the condition are gone from one table, nothing else would lead a second run to the others.
type keyNote struct {
	target *lakehouse.Table
	name   string
	// isStored is set if the lake has it.
	isStored bool
}

// readKeyNote adds the keys of an unfinished erasure by the same condition, if there is one.
func readKeyNote(target *lakehouse.Table, s *subject) (*keyNote, error) {
	identity := fmt.Append(nil, s.condition.Digest)
	for _, place := range s.key {
		identity = fmt.Append(identity, s.columns[place].ID)
	}
	n := &keyNote{target: target, name: fmt.Sprintf("erasure-%.8x.keys", sha256.Sum256(identity))}
	content, err := target.ReadNote(n.name)
	if err != nil || content == nil {
		return n, err
	}
	n.isStored = true
	keys := make([]keyindex.Key, len(content)/binary.Size(keyindex.Key{}))
	_, err = binary.Decode(content, binary.BigEndian, keys)
	for _, key := range keys {
		s.keys[key] = struct{}{}
	}
	return n, err
}

func (n *keyNote) write(s *subject) error {
	content, err := binary.Append([]byte{}, binary.BigEndian, slices.Collect(maps.Keys(s.keys)))
	if err == nil {
		err = n.target.WriteNote(n.name, content)
	}
	n.isStored = n.isStored || err == nil
	return err
}

func (n *keyNote) remove() error { return n.target.RemoveNote(n.name) }
