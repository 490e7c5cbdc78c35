package mongodb

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"lakesync/cdc"
	"lakesync/cdc/mongodb/documents"
)

// Unless its collection has post-images, an update's event lacks the document. It is then read from the collection, for many updates at once.
//
// The server can read the past, by default for five minutes. A read as of a page's last transaction is right for each document's last change in that page.
// Further back, only the present can be read. The rows are then ahead of the log, and right again once the log has got to the time of that read.
// A document that is not found is left out, since a later event deletes it or drops its collection.

// lookupBytes limits the documents of one look-up.
const lookupBytes = 16 * batchBytes

var errTooMuch = errors.New("the documents do not fit in memory together")

func (c change) lacksDocument() bool { return c.op == cdc.Update && c.after == nil }

// lookup is one read of a table's documents.
type lookup struct {
	follower *follower
	at       clusterTime
}

// namesakes are the documents with one id. Only a sharded collection can have several.
type namesakes []bson.Raw

// lookUp returns the documents for the changes that lack theirs, or errTooMuch. It has nothing for a change that is to be left out.
func (s *gathering) lookUp(ctx context.Context, changes []change) (map[*event]namesakes, error) {
	lookups, order := s.planLookups(changes)
	found, room := map[*event]namesakes{}, lookupBytes
	if len(changes) == 1 {
		room = math.MaxInt
	}
	for _, l := range order {
		byID, err := s.readDocuments(ctx, l, lookups[l], &room)
		if err != nil && !errors.Is(err, errTooMuch) && !errors.Is(err, cdc.ErrUnavailable) {
			err = &cdc.TableError{Table: l.follower.schema.Name, Err: fmt.Errorf("read the updated documents of %s: %w", l.follower.schema.Name, err)}
		}
		if err != nil {
			return nil, err
		}
		for _, e := range lookups[l] {
			if byID != nil {
				found[e] = append(namesakes{}, byID[idText(e.key)]...)
			}
		}
	}
	return found, nil
}

func idText(document []byte) string { return string(documents.AppendKey(nil, idOf(document))) }

// planLookups returns the events that each read is for. An update that a later transaction overwrites is read as of its own time, if it is wanted at all.
func (s *gathering) planLookups(changes []change) (lookups map[lookup][]*event, order []lookup) {
	if !slices.ContainsFunc(changes, change.lacksDocument) {
		return nil, nil
	}
	type row struct {
		follower *follower
		identity string
	}
	lookups, lastChanged := map[lookup][]*event{}, map[row]clusterTime{}
	for _, c := range slices.Backward(changes) {
		r := row{c.follower, c.identity(c.key, flatValue)}
		last, isChangedLater := lastChanged[r]
		if !isChangedLater {
			lastChanged[r] = c.time
		}
		l := lookup{c.follower, changes[len(changes)-1].time}
		if !c.lacksDocument() || isChangedLater && !c.keepsVersions {
			continue
		}
		if last > c.time {
			l.at = c.time
		}
		if lookups[l] == nil {
			order = append(order, l)
		}
		lookups[l] = append(lookups[l], c.event)
	}
	return lookups, order
}

// readDocuments returns those with the ids of some events, by idText, or nil if they cannot be read. It takes their bytes from some room.
func (s *gathering) readDocuments(ctx context.Context, l lookup, events []*event, room *int) (map[string]namesakes, error) {
	f := l.follower
	if f.unreadable != "" {
		return nil, nil
	}
	byID, err := f.findByID(ctx, events, command("level", "snapshot", "atClusterTime", l.at.timestamp()), room)
	if !hasCode(err, snapshotTooOld, snapshotUnavailable, invalidOptions, collectionUUIDMismatch) {
		return byID, err
	}
	if f.keepsVersions {
		f.unreadable = "the server no longer has the versions of its updated documents; to have the stream keep them, " + enableImages(f.collection())
		s.out.unreadable[f.collection()] = f.unreadable
		return nil, nil
	}
	byID, err = f.findByID(ctx, events, s.source.readConcern("majority", l.at), room)
	if hasCode(err, collectionUUIDMismatch) { // the stream will tell where the collection went
		byID, err = nil, nil
	}
	if err != nil {
		return nil, err
	}
	latest, err := s.source.latest(ctx)
	if s.source.isSharded {
		latest = latest.add(commitSkew)
	}
	s.markAhead(f, latest)
	return byID, err
}

func (t *table) findByID(ctx context.Context, events []*event, readConcern bson.D, room *int) (map[string]namesakes, error) {
	ids := make(bson.A, len(events))
	for i, e := range events {
		ids[i] = e.key.Lookup(IDColumn)
	}
	byID := map[string]namesakes{}
	find := t.find("filter", command(IDColumn, command("$in", ids)), "batchSize", len(ids)+1, "readConcern", readConcern)
	return byID, t.source.query(ctx, find, func(document bson.Raw) error {
		if *room -= len(document); *room < 0 {
			return errTooMuch
		}
		id := idText(document)
		byID[id] = append(byID[id], bytes.Clone(document))
		return nil
	})
}

// completedBy returns what an update without its document comes to, given what a look-up has found, which is nil if there was none.
func (c change) completedBy(found namesakes) (completed []change) {
	with := func(op cdc.Op, key, document bson.Raw) change {
		e := *c.event
		e.key, e.after = key, document
		return change{c.follower, op, &e}
	}
	own := c.identity(c.key, flatValue)
	for _, document := range found {
		if c.identity(document, nestedValue) == own {
			return []change{with(cdc.Update, c.key, document)}
		}
	}
	if found == nil || c.shardKey < 0 {
		return nil
	}
	// The update may have changed the shard key, and no later event will have the old one.
	completed = append(completed, with(cdc.Delete, c.key, nil))
	for _, document := range found {
		completed = append(completed, with(cdc.Insert, c.key, document))
	}
	return completed
}
