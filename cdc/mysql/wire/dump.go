package wire

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/google/uuid"

	"lakesync/cdc"
)

// DumpRequest says where to read the binlog from.
type DumpRequest struct {
	// ServerID is ours as a replica. With zero, the dump ends at the log's end.
	ServerID uint32
	// GTIDs, if set, asks for all other transactions; else File and Offset apply.
	GTIDs *mysql.MysqlGTIDSet
	// Domains, if set, is MariaDB's GTID position, and applies in place of File.
	Domains   *string
	File      string
	Offset    uint32
	Heartbeat time.Duration
	// Brief asks for frequent heartbeats. Only by sending one does the server learn that a
	// dump has been closed, and until then the connection counts against the account's limit.
	Brief bool
}

// Dump is a stream of binlog events, which never reconnects. It reads them in place, where go-mysql's BinlogSyncer copies
// each and passes it through a channel. That takes several times the processor time: see BenchmarkBinlog in package integration.
type Dump struct {
	conn    *Conn
	ctx     context.Context // a dump is one long request
	release func() bool
}

// OpenDump starts a dump, which ends with ctx. Its connection leaves the pool for good.
func (p *Pool) OpenDump(ctx context.Context, request DumpRequest) (*Dump, error) {
	conn, err := p.borrow(ctx, shortLoan)
	if err != nil {
		return nil, err
	}
	p.endLoan(shortLoan, nil)
	d := &Dump{conn: conn, ctx: ctx, release: conn.closeOn(ctx)}
	conn.beforeSplit = eventPacketSize
	heartbeat := request.Heartbeat
	if request.Brief {
		heartbeat = min(heartbeat, 200*time.Millisecond)
	}
	// Any checksum setting tells the server that we can take checksums. With a
	// UUID of our own, MySQL ends no other reader that has our server id.
	_, err = conn.Query(ctx, fmt.Sprintf(`SET @master_binlog_checksum = 'NONE', @source_binlog_checksum = 'NONE',
		@master_heartbeat_period = %d, @source_heartbeat_period = %[1]d,
		@slave_uuid = '%s', @replica_uuid = '%[2]s', @mariadb_slave_capability = 4`, heartbeat, uuid.New()))
	if err == nil && request.Domains != nil {
		_, err = conn.Query(ctx, "SET @slave_connect_state = "+Literal(*request.Domains))
	}
	if err == nil && request.ServerID != 0 {
		err = requireSecondConnection(ctx, conn)
	}
	if err == nil {
		if err = conn.command(request.encode()); err != nil {
			err = classify(ctx, err)
		}
	}
	if err != nil {
		d.Close()
		return nil, err
	}
	if request.Heartbeat > 0 {
		conn.socket.timeout = max(3*request.Heartbeat, time.Second)
	}
	return d, nil
}

// eventPacketSize returns the size of a packet that has an event, by the event's header.
func eventPacketSize(start []byte) int {
	const statusSize, sizeOffset, largestEvent = 1, 9, 1 << 30
	return statusSize + int(min(binary.LittleEndian.Uint32(start[statusSize+sizeOffset:]), largestEvent))
}

// requireSecondConnection fails if a dump would take the only connection that the account may have.
func requireSecondConnection(ctx context.Context, conn *Conn) error {
	limit, err := conn.Query(ctx, "SELECT @@max_user_connections")
	if err == nil && limit[0][0] == "1" {
		return fmt.Errorf("the user may have only one connection; %s: %s", connectionsNeeded, raiseUserLimit)
	}
	return err
}

func (r DumpRequest) encode() (command byte, arguments []byte) {
	const stopAtEnd, firstOffset = 1, 4
	le := binary.LittleEndian
	var flags uint16
	if r.ServerID == 0 {
		flags = stopAtEnd
	}
	if r.GTIDs == nil {
		arguments = le.AppendUint32(le.AppendUint16(le.AppendUint32(nil, r.Offset), flags), r.ServerID)
		return mysql.COM_BINLOG_DUMP, append(arguments, r.File...)
	}
	const noFileName = 0
	set := r.GTIDs.Encode()
	arguments = le.AppendUint32(le.AppendUint32(le.AppendUint16(nil, flags), r.ServerID), noFileName)
	arguments = le.AppendUint32(le.AppendUint64(arguments, firstOffset), uint32(len(set)))
	return mysql.COM_BINLOG_DUMP_GTID, append(arguments, set...)
}

// Event returns the next event, which is valid until the next call, or io.EOF.
func (d *Dump) Event() ([]byte, error) {
	packet, err := d.conn.packet()
	switch {
	case errors.Is(err, io.EOF):
		// Not to be mistaken for the orderly end below.
		return nil, classify(d.ctx, io.ErrUnexpectedEOF)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, fmt.Errorf("%w: no event or heartbeat for %s", cdc.ErrUnavailable, d.conn.socket.timeout)
	case err != nil:
		return nil, classify(d.ctx, err)
	case packet[0] == mysql.EOF_HEADER:
		return nil, io.EOF
	}
	return packet[1:], nil
}

// Ready reports whether Event has something to return before the deadline.
func (d *Dump) Ready(deadline time.Time) bool {
	if d.conn.packets.Buffered() > 0 {
		return true
	}
	socket := d.conn.socket
	defer func(usual time.Duration) { socket.timeout = usual }(socket.timeout)
	socket.timeout = time.Until(deadline)
	_, err := d.conn.packets.Peek(1)
	return !errors.Is(err, os.ErrDeadlineExceeded)
}

// Close ends the dump.
func (d *Dump) Close() {
	d.release()
	d.conn.Close()
}
