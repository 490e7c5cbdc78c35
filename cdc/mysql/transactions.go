package mysql

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/google/uuid"

	"lakesync/cdc"
	"lakesync/cdc/mysql/ddl"
	"lakesync/cdc/mysql/wire"
	"lakesync/schema"
)

// transaction is a committed transaction, or a statement that stands alone.
type transaction struct {
	work
	gtid gtid
	// domainGTID is MariaDB's.
	domainGTID mysql.MariadbGTID
	micros     int64 // of its commit
	end        place
	// unseenXA names an XA transaction that was prepared before the reading began, or whose work was incomplete.
	unseenXA string
	// transactional means that an engine with transactions has committed it.
	transactional bool

	open       bool // until a commit ends it, not its first statement
	ignored    bool // the announcement or the undoing of a statement
	xid        string
	savepoints map[string]int64
}

// work is what a transaction did.
type work struct {
	// spool holds the table maps and row events of selected tables, and all but the inserts of ancestors.
	spool      *cdc.Spool
	statements []statement
	prepared   int64 // when, in seconds, if it is XA's
	// incomplete means that the spool may lack the rows of a table that has since become an ancestor.
	incomplete bool
}

// transactionReader holds events back until they are known to be committed.
// The binlog also has rows that a savepoint, a rollback or an XA ROLLBACK undoes.
type transactionReader struct {
	source *Source
	events *eventStream
	// position is the boundary after the last transaction that was passed.
	position position
	// placedFrom is set after a failover of MariaDB. Before that place the server leaves out
	// what the job has had from the other server, so no place says what has been read.
	placedFrom *place
	// idleAt is when the server last said that it had nothing more.
	idleAt time.Time

	current  transaction
	begun    bool
	prepared map[string]work // XA transactions that await their outcome
	// oldest, if set, is told when the first of those was prepared.
	oldest *atomic.Int64
	tables map[string]tableRef
	// mapsAll has the spool take the table maps of unselected tables too, without their rows.
	mapsAll bool
	// rowless has it take nothing.
	rowless bool
	// ancestors has the folded names of the tables whose changes may cascade to followed ones.
	ancestors map[schema.Name]bool
	// mapped has those of the current statement's tables whose rows are spooled.
	mapped []mappedID
}

type mappedID struct {
	id       uint64
	selected bool
}

type tableRef struct {
	name     schema.Name
	selected bool
	ancestor bool
}

func (s *Source) readTransactions(ctx context.Context, from position, replica uint32) (*transactionReader, error) {
	purged, err := s.purgedGTIDs(ctx)
	if err != nil {
		return nil, err
	}
	from, placedFrom, err := s.prepareDomains(ctx, from, replica)
	if err != nil {
		return nil, err
	}
	events, err := s.openEvents(ctx, from, replica)
	if err != nil {
		return nil, err
	}
	r := &transactionReader{source: s, events: events, position: from.clone(), placedFrom: placedFrom, prepared: map[string]work{}, tables: map[string]tableRef{}}
	r.ancestors = map[schema.Name]bool{}
	r.current.spool = s.spill.NewSpool()
	// The place is still in the log, so none of those transactions comes after it. See takePreviousGTIDs.
	if events.expected.File != "" && r.position.gtids != nil {
		if err := r.position.gtids.Update(purged); err != nil {
			r.close()
			return nil, err
		}
	}
	return r, nil
}

// purgedGTIDs returns those that the server has executed, and has in no binlog file.
func (s *Source) purgedGTIDs(ctx context.Context) (string, error) {
	if !s.on("gtid_mode") {
		return "", nil
	}
	rows, err := s.pool.Query(ctx, "SELECT @@global.gtid_purged")
	if err != nil {
		return "", err
	}
	return strings.Join(strings.Fields(rows[0][0]), ""), nil
}

func (r *transactionReader) close() {
	r.events.close()
	r.current.spool.Reset()
	for _, w := range r.prepared {
		w.spool.Reset()
	}
}

// addAncestor has the spool take the deletes and updates of a table from now on.
func (r *transactionReader) addAncestor(folded schema.Name) {
	if r.ancestors[folded] {
		return
	}
	r.ancestors[folded] = true
	clear(r.tables)
	for xid, w := range r.prepared {
		w.incomplete = true
		r.prepared[xid] = w
	}
}

func (r *transactionReader) noteOldest() {
	var oldest int64
	for _, w := range r.prepared {
		oldest = min(cmp.Or(oldest, w.prepared), w.prepared)
	}
	if r.oldest != nil {
		r.oldest.Store(oldest)
	}
}

// pass moves the position past the transaction that step returned.
func (r *transactionReader) pass() {
	txn := &r.current
	r.position.place = place{}
	r.moveTo(txn.end)
	r.position.domains = r.position.domains.after(txn.domainGTID)
	if txn.gtid.number == 0 {
		r.position.gtids = nil
	} else if r.position.gtids != nil {
		r.position.gtids.AddGTIDWithTag(txn.gtid.source, txn.gtid.tag, txn.gtid.number)
	}
	r.discard()
}

func (r *transactionReader) moveTo(boundary place) {
	if r.placedFrom == nil || boundary.reaches(*r.placedFrom) {
		r.position.place = boundary
	}
}

func (r *transactionReader) discard() {
	r.current.spool.Reset()
	r.current, r.begun, r.mapped = transaction{work: work{spool: r.current.spool}}, false, r.mapped[:0]
}

// step reads one event, and returns the transaction if that completes one.
func (r *transactionReader) step() (*transaction, error) {
	e, err := r.events.next()
	if err != nil {
		return nil, err
	}
	complete, err := r.take(e)
	switch {
	case err != nil:
		return nil, fmt.Errorf("binlog event before %s: %w", position{place: r.events.at}, err)
	case complete:
		r.current.end = r.events.at
		if r.current.micros == 0 {
			r.current.micros = int64(e.seconds) * 1e6
		}
		return &r.current, nil
	case !r.begun && r.events.at.File != "":
		r.moveTo(r.events.at)
	}
	return nil, nil
}

func (r *transactionReader) take(e event) (complete bool, err error) {
	txn := &r.current
	switch e.kind {
	case replication.TABLE_MAP_EVENT:
		return false, r.takeTableMap(e)
	case replication.XID_EVENT:
		txn.transactional = true
		return true, nil
	case replication.GTID_EVENT, replication.ANONYMOUS_GTID_EVENT, replication.GTID_TAGGED_LOG_EVENT, replication.MARIADB_GTID_EVENT:
		r.discard() // of a transaction that a crash left unfinished
		r.begun = true
		err := txn.readHeader(e)
		if err == nil && r.placedFrom != nil && !r.events.at.reaches(*r.placedFrom) && !r.position.domains.isFollowedBy(txn.domainGTID) {
			txn.statements = append(txn.statements, lostChanges("after a failover, the binlog lacks some transactions before "+txn.domainGTID.String()))
		}
		return false, err
	case replication.QUERY_EVENT, replication.EXECUTE_LOAD_QUERY_EVENT, replication.MARIADB_QUERY_COMPRESSED_EVENT:
		s, err := r.source.readStatement(e)
		return err == nil && r.takeStatement(s), err
	case replication.XA_PREPARE_LOG_EVENT:
		if onePhase := len(e.body) > 0 && e.body[0] != 0; !onePhase {
			txn.prepared = int64(e.seconds)
			r.prepared[txn.xid], txn.work = txn.work, work{spool: r.source.spill.NewSpool()}
			r.noteOldest()
		}
		return true, nil
	case replication.INCIDENT_EVENT:
		txn.statements = append(txn.statements, lostChanges("the server logged an incident: changes are missing from the binlog"))
		return !txn.open, nil
	case replication.PREVIOUS_GTIDS_EVENT:
		return false, r.takePreviousGTIDs(e)
	case replication.HEARTBEAT_EVENT:
		r.idleAt = time.Now()
		return false, nil
	default:
	}
	if kind, isRows := rowEvents[e.kind]; isRows {
		id := tableID(e.body)
		if slices.ContainsFunc(r.mapped, func(m mappedID) bool { return m.id == id && (m.selected || !kind.inserts()) }) {
			err = txn.spool.Append(byte(e.kind), e.body)
		}
		return false, err
	}
	if !slices.Contains(rowlessEvents, e.kind) && e.flags&replication.LOG_EVENT_IGNORABLE_F == 0 {
		return false, fmt.Errorf("the event's type %d is unknown, and the event may change rows; a newer lakesync may know it", e.kind)
	}
	return false, nil
}

// takePreviousGTIDs takes the set that heads each file. It has more than the transactions before it once
// gtid_purged has been set, as importing a dump does. The server's later positions have those GTIDs
// too, so a position without them would never reach one.
func (r *transactionReader) takePreviousGTIDs(e event) error {
	if !r.source.on("gtid_mode") {
		return nil
	}
	previous, err := mysql.DecodeMysqlGTIDSet(e.body)
	if err != nil {
		return err
	}
	if r.position.gtids == nil {
		r.position.gtids = previous
		return nil
	}
	return r.position.gtids.Update(previous.String())
}

var rowlessEvents = []replication.EventType{
	replication.ROTATE_EVENT, replication.FORMAT_DESCRIPTION_EVENT, replication.STOP_EVENT, replication.TRANSACTION_PAYLOAD_EVENT,
	replication.ROWS_QUERY_EVENT, replication.IGNORABLE_EVENT, replication.VIEW_CHANGE_EVENT, replication.TRANSACTION_CONTEXT_EVENT,
	// These only prepare for a statement, which follows.
	replication.INTVAR_EVENT, replication.RAND_EVENT, replication.USER_VAR_EVENT,
	replication.BEGIN_LOAD_QUERY_EVENT, replication.APPEND_BLOCK_EVENT, replication.DELETE_FILE_EVENT,
	replication.MARIADB_ANNOTATE_ROWS_EVENT, replication.MARIADB_BINLOG_CHECKPOINT_EVENT,
	replication.MARIADB_GTID_LIST_EVENT, replication.MARIADB_START_ENCRYPTION_EVENT,
}

// readHeader takes the event that begins a transaction.
func (txn *transaction) readHeader(e event) error {
	if e.kind == replication.MARIADB_GTID_EVENT {
		txn.readMariaDBHeader(e)
		return nil
	}
	var header replication.GtidTaggedLogEvent
	decode := header.GTIDEvent.Decode
	if e.kind == replication.GTID_TAGGED_LOG_EVENT {
		decode = header.Decode
	}
	if err := decode(e.body); err != nil {
		return err
	}
	txn.gtid = gtid{source: uuid.UUID(header.SID), tag: header.Tag, number: header.GNO}
	txn.micros = int64(header.ImmediateCommitTimestamp)
	return nil
}

func (txn *transaction) readMariaDBHeader(e event) {
	const standalone, hasCommitID = 1, 2
	const startsAlter, undoesAlter = 2, 8 // with binlog_alter_two_phase
	const isXA = 64 | 128
	in := wire.Cursor{Rest: e.body}
	txn.domainGTID = mysql.MariadbGTID{SequenceNumber: in.Uint(8), DomainID: uint32(in.Uint(4)), ServerID: e.origin}
	flags := in.Uint(1)
	if flags&hasCommitID != 0 {
		in.Bytes(8)
	}
	txn.open = flags&standalone == 0
	txn.ignored = flags&isXA == 0 && in.Uint(1)&(startsAlter|undoesAlter) != 0
}

func (r *transactionReader) takeTableMap(e event) error {
	ref, _, err := r.mappedTable(e.body)
	id := tableID(e.body)
	r.mapped = slices.DeleteFunc(r.mapped, func(m mappedID) bool { return m.id == id })
	wanted := ref.selected || ref.ancestor
	if err != nil || r.rowless || !wanted && !r.mapsAll {
		return err
	}
	if wanted {
		r.mapped = append(r.mapped, mappedID{id, ref.selected})
	}
	return r.current.spool.Append(byte(e.kind), e.body)
}

func tableID(body []byte) uint64 { return (&wire.Cursor{Rest: body}).Uint(6) }

// mappedTable returns the table that a table map names, and the rest of the map.
func (r *transactionReader) mappedTable(body []byte) (ref tableRef, columns []byte, err error) {
	in := wire.Cursor{Rest: body}
	in.Bytes(8)
	names := in.Rest
	database := in.Bytes(int(in.Uint(1)) + 1) // each ends with a zero byte
	table := in.Bytes(int(in.Uint(1)) + 1)
	if in.Err() != nil {
		return ref, nil, in.Err()
	}
	key := names[:len(names)-len(in.Rest)]
	ref, known := r.tables[string(key)]
	if !known {
		ref.name = schema.Name{Database: string(database[:len(database)-1]), Table: string(table[:len(table)-1])}
		ref.ancestor = r.ancestors[r.source.fold(ref.name)]
		ref.selected, err = r.source.selects(ref.name)
		ref.selected = ref.selected || ddl.IsWorking(r.source.fold(ref.name).Table) // its original may be
		if len(r.tables) >= maxRememberedTables {
			clear(r.tables)
		}
		r.tables[string(key)] = ref
	}
	return ref, in.Rest, err
}

// maxRememberedTables bounds the memory on a server that makes tables without end.
const maxRememberedTables = 100_000

func (r *transactionReader) takeStatement(s statement) (complete bool) {
	txn := &r.current
	r.begun = true
	switch s.Kind {
	case ddl.Begin:
		txn.open = true
	case ddl.Commit:
		return true
	case ddl.Rollback:
		// Rows of engines that cannot roll back are logged apart, as committed.
		txn.spool.Truncate(0)
		return true
	case ddl.Savepoint:
		if txn.savepoints == nil {
			txn.savepoints = map[string]int64{}
		}
		txn.savepoints[s.Name] = txn.spool.Len()
	case ddl.RollbackTo:
		// A savepoint from before the first write is not logged, and is at zero.
		txn.spool.Truncate(min(txn.savepoints[s.Name], txn.spool.Len()))
	case ddl.XAEnd:
		txn.xid = s.Name
	case ddl.XACommit, ddl.XARollback:
		w, seen := r.prepared[s.Name]
		delete(r.prepared, s.Name)
		r.noteOldest()
		if seen && s.Kind == ddl.XACommit && !w.incomplete {
			txn.work = w
			return true
		}
		if seen {
			w.spool.Reset()
		}
		if s.Kind == ddl.XACommit {
			txn.unseenXA = s.Name
		}
		return true
	case ddl.Harmless:
	default:
		if !txn.ignored && !slices.ContainsFunc(txn.statements, s.repeats) {
			txn.statements = append(txn.statements, s)
		}
	}
	return !txn.open
}
