package mongodb

import (
	"context"
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"lakesync/cdc"
)

// change is an event of a followed table's document.
type change struct {
	*follower
	op cdc.Op
	*event
}

// commitSkew is how far apart the shards are taken to log one transaction. Each gives its events the time of its own commit,
// and no event tells how many shards took part.
const commitSkew = 5 * time.Second

// flush completes the page's changes, and moves them to the spool.
func (s *gathering) flush(ctx context.Context) error {
	page := s.page
	s.page, s.pageBytes = nil, 0
	return s.spoolChanges(ctx, page)
}

func (s *gathering) spoolChanges(ctx context.Context, changes []change) error {
	found, err := s.lookUp(ctx, changes)
	if errors.Is(err, errTooMuch) {
		if err := s.spoolChanges(ctx, changes[:len(changes)/2]); err != nil {
			return err
		}
		return s.spoolChanges(ctx, changes[len(changes)/2:])
	}
	for i := 0; i < len(changes) && err == nil; i++ {
		c := changes[i]
		if s.source.isSharded && (c.isInTransaction || c.lacksDocument()) {
			s.markAhead(c.follower, max(c.time, s.source.openedAt).add(commitSkew))
		}
		if !c.lacksDocument() {
			err = s.spoolChange(c)
			continue
		}
		for _, completed := range c.completedBy(found[c.event]) {
			err = errors.Join(err, s.spoolChange(completed))
		}
	}
	return err
}

// markAhead notes that a table's rows are at no boundary until the log has got to some time.
func (s *gathering) markAhead(f *follower, until clusterTime) {
	s.ahead = max(s.ahead, until)
	s.out.ahead[f.collection()] = s.source.at(s.ahead)
}

func (s *gathering) spoolChange(c change) error {
	maker := s.makers[c.follower]
	if maker == nil {
		maker = c.newRowMaker()
		s.makers[c.follower] = maker
	}
	maker.noteID(c.key)
	for _, document := range []bson.Raw{c.before, c.after} {
		if document != nil {
			maker.look(document)
		}
	}
	return s.out.add(c)
}
