package postgres

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"lakesync/cdc"
)

const (
	heartbeat = time.Second
	// silence is how long a server may say nothing, as it does while it sorts out a large transaction.
	silence = 5 * time.Minute
)

// stream is a connection that reads a slot. It goes on answering the server while nothing is taken from it.
type stream struct {
	conn *pgconn.PgConn
	// messages is closed with failure.
	messages chan message
	failure  error
	// received is how far the server has read, and confirmed what it was last told to let go of.
	received  atomic.Uint64
	confirmed pglogrepl.LSN

	end     context.CancelFunc
	running sync.WaitGroup
}

// message is one of pgoutput, or else tells that the server has sent all that was committed before reached.
type message struct {
	data    []byte
	reached pglogrepl.LSN
}

// openStream reads a slot, or with side a copy of it.
func (s *Source) openStream(ctx context.Context, slot string, side bool, from pglogrepl.LSN) (*stream, error) {
	conn, err := s.connectForReplication(ctx)
	if err != nil {
		return nil, err
	}
	if side {
		slot, err = copySlot(ctx, conn, slot)
	}
	if err == nil {
		err = classify(pglogrepl.StartReplication(ctx, conn, quote(slot), from, pglogrepl.StartReplicationOptions{
			Mode: pglogrepl.LogicalReplication, PluginArgs: []string{"proto_version '1'", "publication_names '" + strings.ReplaceAll(quote(s.cfg.Publication), "'", "''") + "'"},
		}))
	}
	if err != nil {
		hangUp(conn)
		return nil, err
	}
	t := &stream{conn: conn, messages: make(chan message, 16)}
	ctx, t.end = context.WithCancel(ctx)
	t.running.Go(func() {
		defer close(t.messages)
		t.failure = t.receive(ctx)
		if ctx.Err() != nil {
			t.failure = context.Cause(ctx)
		}
	})
	t.running.Go(func() {
		for beats := time.Tick(heartbeat); ; {
			select {
			case <-beats:
				_ = t.report(0, true) // receive meets the same failure
			case <-ctx.Done():
				_ = conn.Conn().SetReadDeadline(time.Now())
				return
			}
		}
	})
	return t, nil
}

func (t *stream) receive(ctx context.Context) error {
	for extended := (time.Time{}); ctx.Err() == nil; {
		if time.Since(extended) > heartbeat {
			extended = time.Now()
			if err := t.conn.Conn().SetReadDeadline(extended.Add(silence)); err != nil || ctx.Err() != nil {
				return classify(err)
			}
		}
		received, err := t.conn.Frontend().Receive()
		if err != nil {
			return classify(err)
		}
		var m message
		switch received := received.(type) {
		case *pgproto3.ErrorResponse:
			err := classify(pgconn.ErrorResponseToPgError(received))
			if received.Code == undefinedFile {
				return fmt.Errorf("%w; the slot was copied here without its log, so drop it with pg_drop_replication_slot, and run once with --recopy '.*'", err)
			}
			return err
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			return fmt.Errorf("%w: the server is shutting down", cdc.ErrUnavailable)
		case *pgproto3.CopyData:
			if m, err = t.unwrap(received.Data); err != nil {
				return err
			}
		default:
			continue
		}
		select {
		case t.messages <- m:
		case <-ctx.Done():
		}
	}
	return nil
}

func (t *stream) unwrap(data []byte) (message, error) {
	switch {
	case bytes.HasPrefix(data, []byte{pglogrepl.XLogDataByteID}):
		wrapped, err := pglogrepl.ParseXLogData(data[1:])
		return message{data: bytes.Clone(wrapped.WALData)}, err
	case bytes.HasPrefix(data, []byte{pglogrepl.PrimaryKeepaliveMessageByteID}):
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(data[1:])
		if err == nil && (t.received.Swap(uint64(keepalive.ServerWALEnd)) != uint64(keepalive.ServerWALEnd) || keepalive.ReplyRequested) {
			err = t.report(0, false)
		}
		return message{reached: keepalive.ServerWALEnd}, err
	}
	return message{}, errors.New("the server has sent something other than the log")
}

// report is not pglogrepl's, which would confirm all that is received. With nothing to confirm it names
// no flushed position at all, since a server that is shutting down would wait for that to catch up.
func (t *stream) report(flushed pglogrepl.LSN, wantsReply bool) error {
	const epoch2000 = 946_684_800_000_000
	status := []byte{pglogrepl.StandbyStatusUpdateByteID}
	for _, field := range []uint64{t.received.Load(), uint64(flushed), uint64(flushed), uint64(time.Now().UnixMicro() - epoch2000)} {
		status = binary.BigEndian.AppendUint64(status, field)
	}
	status = append(status, 0)
	if wantsReply {
		status[len(status)-1] = 1
	}
	encoded, err := (&pgproto3.CopyData{Data: status}).Encode(nil)
	if err == nil {
		_, err = t.conn.Conn().Write(encoded) // one write is safe beside others, and beside a read
	}
	return classify(err)
}

func (t *stream) confirm(before pglogrepl.LSN) error {
	if before <= t.confirmed {
		return nil
	}
	t.confirmed = before
	return t.report(before, false)
}

func (t *stream) close() {
	t.end()
	_ = t.conn.Conn().SetWriteDeadline(time.Now().Add(heartbeat))
	t.running.Wait()
	hangUp(t.conn)
}

func hangUp(conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.Background(), heartbeat)
	defer cancel()
	_ = conn.Close(ctx) // the server cleans up either way
}
