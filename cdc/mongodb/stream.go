package mongodb

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"lakesync/cdc"
)

// awaitTime is how long the server waits for an event before it says that there is none. Only that shows the last transaction to be complete.
const awaitTime = 100 * time.Millisecond

// outlinesAtOnce is the batch of a scan, which often ends at its first event.
const outlinesAtOnce = 256

// stream is the database's change stream. It opens its cursor when it needs one.
type stream struct {
	source *Source
	// at is where a new cursor begins: after its token, or without one at its time.
	at position
	// filter is a $match for the events.
	filter bson.D
	// withOldDocuments asks for the pre-images.
	withOldDocuments bool
	// outline, unless it is nil, asks for events without documents, and is a $project of what they are to have besides their kind, time and collections.
	outline bson.D

	cursor *mongo.ChangeStream
	// provenCursor is the id of the last cursor that was opened, or has moved the token on. The driver opens another unasked after a failover.
	provenCursor int64
	// complete is a time up to which next has returned all events, as far as an empty batch has shown.
	complete clusterTime
}

func (s *stream) open(ctx context.Context) (err error) {
	// An update would have its values twice, and the two may not fit in one event.
	shape := command("$unset", "updateDescription")
	choices := options.ChangeStream().SetShowExpandedEvents(true).SetMaxAwaitTime(awaitTime)
	if s.outline != nil {
		shape = command("$project", append(command("operationType", 1, "clusterTime", 1, "ns", 1, "to", 1), s.outline...))
		choices.SetBatchSize(outlinesAtOnce)
	} else {
		// With updateLookup, the server would give the document as it is now, also from a later collection of the name.
		choices.SetFullDocument(options.WhenAvailable)
	}
	if s.withOldDocuments {
		choices.SetFullDocumentBeforeChange(options.WhenAvailable)
	}
	if s.at.Token != "" {
		choices.SetStartAfter(s.at.Token.document()) // unlike resumeAfter, it gets past a dropped database
	} else {
		choices.SetStartAtOperationTime(new(s.at.Time.timestamp()))
	}
	pipeline, err := s.pipeline(shape)
	if err != nil {
		return err
	}
	if s.cursor, err = s.source.database.Watch(ctx, pipeline, choices); err != nil {
		return s.source.classify(err)
	}
	s.provenCursor = s.cursor.ID()
	return nil
}

func (s *stream) pipeline(shape bson.D) (bson.A, error) {
	pipeline, filter := bson.A{shape, command("$changeStreamSplitLargeEvent", bson.D{})}, s.filter
	if len(filter) == 0 {
		return pipeline, nil
	}
	// The server has to see the token's own event, which an earlier run's filter may have let through.
	if s.at.Token != "" {
		resumed, err := s.at.Token.time()
		if err != nil {
			return nil, err
		}
		filter = command("$or", bson.A{filter, command("clusterTime", resumed.timestamp())})
	}
	return append(bson.A{command("$match", filter)}, pipeline...), nil
}

// next returns the next event, or nil if the server has none for now.
func (s *stream) next(ctx context.Context) (*event, error) {
	if s.cursor == nil {
		if err := s.open(ctx); err != nil {
			return nil, err
		}
	}
	e := &event{}
	for isComplete := false; !isComplete; {
		switch {
		case s.cursor.TryNext(ctx):
			isComplete = e.read(bytes.Clone(s.cursor.Current), s.source.cfg.Database)
		case s.cursor.Err() != nil:
			return nil, s.source.classify(s.cursor.Err())
		case s.cursor.ID() == 0:
			return nil, fmt.Errorf("%w: the server has ended the change stream", cdc.ErrUnavailable)
		case e.token == "":
			return nil, s.noteEmptyBatch()
		}
	}
	s.at.Token, s.provenCursor = e.token, s.cursor.ID()
	if e.operation == "invalidate" { // the database has been dropped, which ends the cursor
		s.close()
	}
	return e, nil
}

func (s *stream) noteEmptyBatch() error {
	token, _ := s.cursor.ResumeToken().Lookup("_data").StringValueOK()
	reached, err := resumeToken(token).time()
	if err != nil {
		return err
	}
	if resumeToken(token) != s.at.Token {
		s.provenCursor = s.cursor.ID()
	}
	// A replica set has read its oplog to the end. But a router may still be waiting for a shard's events of that very time,
	// and a member that has taken the stream over may have yet to get there.
	if s.source.isSharded || s.provenCursor != s.cursor.ID() {
		reached--
	}
	s.at.Token, s.complete = resumeToken(token), max(s.complete, reached)
	return nil
}

// scan visits the events through some time, and closes the stream.
func (s *stream) scan(ctx context.Context, through clusterTime, visit func(*event) (more bool)) error {
	defer s.close()
	for s.complete < through {
		e, err := s.next(ctx)
		if err != nil || e != nil && (e.time > through || !visit(e)) {
			return err
		}
	}
	return nil
}

func (s *stream) close() {
	if s.cursor != nil {
		hangUp(s.cursor.Close)
		s.cursor = nil
	}
}
