package sidetable

import (
	"encoding/json"

	"lakesync/actions/engine/transform"
	"lakesync/cdc"
)

// Spool holds dead letters until they may be written: in memory while they are few, then on disk.
type Spool struct{ records *cdc.Spool }

// The kinds of dead letters in a spool.
const (
	rejectedTag byte = iota
	nulledTag
)

// NewSpool returns an empty one, which any one goroutine may use.
func (s *Set) NewSpool() Spool { return Spool{s.spill.NewSpool()} }

// Add keeps the dead letters of some copied rows.
func (s Spool) Add(out transform.Output) error {
	if err := s.add(rejectedTag, out.Rejected); err != nil {
		return err
	}
	return s.add(nulledTag, out.Nulled)
}

// Discard empties the spool.
func (s Spool) Discard() { s.records.Reset() }

func (s Spool) add(tag byte, letters []transform.DeadLetter) error {
	if len(letters) == 0 {
		return nil
	}
	encoded, err := json.Marshal(letters)
	if err != nil {
		return err
	}
	return s.records.Append(tag, encoded)
}

func (s Spool) drain(visit func(tag byte, letters []transform.DeadLetter) error) error {
	defer s.Discard()
	for !s.records.Drained() {
		tag, encoded, err := s.records.Next()
		if err != nil {
			return err
		}
		var letters []transform.DeadLetter
		if err := json.Unmarshal(encoded, &letters); err != nil {
			return err
		}
		if err := visit(tag, letters); err != nil {
			return err
		}
	}
	return nil
}
