package mongodb

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"lakesync/cdc"
	"lakesync/cdc/mongodb/documents"
	"lakesync/schema"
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
	if c.before != nil {
		maker.look(c.before)
	}
	if known := len(maker.unknown); c.after != nil {
		maker.look(c.after)
		if err := c.noteRenames(maker.unknown[known:]); err != nil {
			return &cdc.TableError{Table: c.schema.Name, Err: err}
		}
	}
	return s.out.add(c)
}

// noteRenames takes the new fields of an update's document. Under one of those, $rename may have put a field that is masked or excluded.
func (c change) noteRenames(added []string) error {
	if len(added) == 0 || c.removed == nil {
		return nil
	}
	for _, value := range documents.Fields(c.removed) {
		field := value.StringValue()
		if isExcluded, _ := c.source.excludes(c.table.collection(), field); isExcluded {
			return fmt.Errorf("the excluded field %s of %s may have been renamed to %s\nadd the new name to --excluding_columns; or, to sync it, run once with --recopy %s",
				field, c.schema.Name, schema.Enumerate(added), schema.ShellPattern(c.table.collection()))
		}
		if !slices.Contains(c.renamed, field) {
			c.renamed = append(c.renamed, field)
		}
	}
	return nil
}
