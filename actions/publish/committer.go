package publish

import (
	"bytes"
	"context"
	"encoding/json"
	"time"

	"lakesync/actions/engine/state"
	"lakesync/actions/engine/status"
	"lakesync/schema"
)

// committer commits the producer's transactions, each with the state that goes with its messages.
type committer struct {
	carry     *carryover
	tables    *tables
	inspector *inspector
	// accepted are the names of the state that the attempt began with.
	accepted schema.AcceptedNames
	// saved is the position of the last commit, and savedAt its time.
	saved   json.RawMessage
	savedAt time.Time
}

// inspectAndCommit is for a log that stands at a boundary, with all its cascades sent.
func (c *committer) inspectAndCommit(ctx context.Context, force bool) error {
	if err := c.inspector.beforeCommit(ctx, len(c.tables.copying) > 0); err != nil {
		return err
	}
	return c.commit(force)
}

// commit saves an idle job's position once a minute, or if it is forced to.
func (c *committer) commit(force bool) error {
	all := c.tables
	changed := map[string]json.RawMessage{}
	for _, key := range all.removed {
		changed[key] = nil
	}
	for name, t := range all.byName {
		if now := t.encode(nil); !bytes.Equal(now, t.stored) {
			changed[stateKey(name)], t.stored = t.encode(t.definition.Definition()), now
		}
	}
	position := state.Encode(all.source.Cursor.Applied())
	hasMoved := !bytes.Equal(position, c.saved) && (force || time.Since(c.savedAt) > time.Minute)
	if len(changed) > 0 || all.hasSent || hasMoved {
		if err := c.save(changed, position); err != nil {
			return err
		}
	}
	c.carry.summary.Position = all.source.Cursor.Applied().String()
	if force {
		all.summarize(&c.carry.summary)
	}
	c.report()
	return nil
}

func (c *committer) save(changed map[string]json.RawMessage, position json.RawMessage) error {
	all, began := c.tables, time.Now()
	changed[logKey], _ = json.Marshal(logState{stateVersion, position, all.names.Accepted(c.accepted), c.inspector.baseline, all.replicas.id}) // it has been marshalled before
	if err := all.producer.Commit(changed); err != nil {
		return err
	}
	if all.copied+all.changes > 0 {
		c.carry.progress.RoundCommitted(time.Since(began))
		c.carry.lastCommit = new(time.Now().UTC())
	}
	summary := &c.carry.summary
	summary.Commits++
	summary.CopiedRows += all.copied
	summary.Changes += all.changes
	c.saved, c.savedAt = position, time.Now()
	all.removed, all.copied, all.changes, all.hasSent = nil, 0, 0, false

	// Only now are the messages durable, so only now may the source discard the log that they came from.
	if slot := all.source.Slot; slot != nil {
		return slot.ConfirmFlush(all.source.Cursor.Applied())
	}
	return nil
}

// report tells how the job stands. All that was sent is committed.
func (c *committer) report() {
	all, progress := c.tables, c.carry.progress
	source := all.source
	outcome := status.Outcome{Positions: map[string]string{source.Address(): source.Cursor.Applied().String()}, Unsynced: all.skips.Unsynced()}
	note := runNote{LastCommit: c.carry.lastCommit, Topics: []topicNote{}}
	var rowsLeft int64
	chunksLeft := map[string]int64{}
	for _, t := range all.sorted() {
		phase := t.phase()
		outcome.Tables = append(outcome.Tables, status.TableSummary{Target: t.topic, Phase: phase})
		note.Topics = append(note.Topics, topicNote{t.topic, phase})
		if phase == state.Copying {
			rows, chunks := t.copy.left()
			rowsLeft += rows
			chunksLeft[t.topic] = chunks
		}
	}
	progress.Reached(source.Cursor.SourceTime())
	progress.SetOutcome(outcome)
	progress.SetCopying(len(chunksLeft), rowsLeft, chunksLeft)
	note.Notes = progress.Notes()
	note.Failure = nil // it has a note of its own
	c.carry.notes.set(note)
}
