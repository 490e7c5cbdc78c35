package logminer

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"lakesync/cdc"
	"lakesync/schema"
)

// miner goes through the log window by window, and reassembles the transactions of the followed tables.
type miner struct {
	source *Source
	watch
	ctx    context.Context
	isMain bool

	tables map[schema.Name]*followed
	// folded has their names in upper case, and followed all that ever were.
	folded   map[string]schema.Name
	followed []*followed
	// known is the catalog as of the window.
	known  catalog
	events []cdc.Event

	// reached is the last boundary that was delivered. With stale, mining has to begin again from its Resume.
	reached position
	stale   bool
	// mined is the SCN up to which every record was taken, and last the latest commit that mattered. turn is its place among those at its SCN.
	mined scn
	last  commit
	turn  int
	open  transactions
	// openTransactions is the earliest that the mining has not passed, if any. redone is the SCN up to which the latest rewind has records taken again.
	census *openTransactions
	redone scn

	window *window
	// began is where the mining of the latest window started.
	began scn
	// held is a record that was read, and is not yet taken.
	held *record
	// isCurrent means that the last window ended where the log did.
	isCurrent bool
}

// committed is a transaction to deliver.
type committed struct {
	txn *transaction
	scn scn
	// turn is as in position.
	turn int
	time time.Time
	keys keyHolders
}

func (s *Source) newMiner(ctx context.Context, from position) *miner {
	return &miner{
		source: s, ctx: ctx, tables: map[schema.Name]*followed{}, folded: map[string]schema.Name{}, reached: from, last: from.Last, stale: true,
		open: transactions{spill: &s.spill, byID: map[string]*transaction{}, bare: map[string]start{}},
	}
}

func fold(name schema.Name) string { return strings.ToUpper(name.String()) }

// follow mines again what is open, since none of it was kept for this table.
func (m *miner) follow(f *followed) {
	f.place, m.followed = int32(len(m.followed)), append(m.followed, f)
	m.tables[f.schema.Name], m.folded[fold(f.schema.Name)] = f, f.schema.Name
	m.reached.Resume, m.stale = min(m.reached.Resume, f.since.Resume), true
}

// tell ends the batch with an event, after which only a truncated table is still followed.
func (m *miner) tell(kind cdc.EventKind, name schema.Name, cause string) *cdc.Event {
	m.events = slices.DeleteFunc(m.events, func(e cdc.Event) bool { return e.Table == name })
	m.events = append(m.events, cdc.Event{Kind: kind, Table: name, Cause: cause})
	if kind != cdc.Truncated && m.tables[name] != nil {
		delete(m.tables, name)
		delete(m.folded, fold(name))
		m.stale = true
	}
	return &m.events[len(m.events)-1]
}

func (m *miner) rewind() {
	if m.window != nil {
		m.window.close()
	}
	m.open.clear()
	m.redone = m.reached.SCN
	m.window, m.held, m.mined, m.stale, m.isCurrent = nil, nil, min(m.reached.Resume-1, m.reached.SCN), false, false
}

// isAtBoundary is false between two commits that may share an SCN.
func (m *miner) isAtBoundary() bool { return m.last.SCN <= max(m.mined, m.reached.SCN) }

// boundary returns how far the log is delivered.
func (m *miner) boundary() position {
	if m.mined > m.reached.SCN {
		resume := m.mined + 1
		// A record may come later than its SCN has it, or have been passed over since an event.
		if m.window != nil || m.stale {
			resume = m.began
		}
		m.reached = position{Database: m.source.identity, SCN: m.mined, Resume: m.open.earliest(resume), Last: m.last}
	}
	return m.reached
}

// step does the least that moves the log on.
func (m *miner) step() (c *committed, windowEnded bool, err error) {
	if m.stale && len(m.events) == 0 {
		m.rewind()
	}
	if m.window == nil {
		err := m.openNext()
		return nil, m.window == nil, err
	}
	if m.held == nil {
		if m.held, err = m.window.next(); err != nil {
			return nil, false, err
		}
	}
	switch r := m.held; {
	case r == nil:
		m.window.close()
		m.mined, m.window = m.window.through, nil
		m.betweenWindows()
		return nil, true, nil
	case r.SCN-1 > m.mined: // records come in the order of their SCNs
		m.mined = r.SCN - 1
	default:
		m.held = nil
		c, err = m.take(r)
	}
	return c, false, err
}

// betweenWindows lets go of the transactions that the list of open transactions has shown to be over.
func (m *miner) betweenWindows() {
	m.passed(m.mined)
	if m.census == nil || m.census.SCN > m.mined {
		return
	}
	maps.DeleteFunc(m.open.bare, func(xid string, s start) bool { return m.census.hasEnded(xid, s.first) })
	for xid, t := range m.open.byID {
		if m.census.hasEnded(xid, t.first) {
			m.abandon(xid)
		}
	}
	m.census = nil
}

// abandon drops a transaction whose end is not in the log, and has the tables copied again that may lack it.
func (m *miner) abandon(xid string) {
	t := m.open.end(xid)
	t.drop()
	for f := range t.tables {
		// One that began before a position's Resume had ended by that position.
		isPast := t.first < f.since.Resume || !t.isWhole && t.last <= max(f.since.SCN, m.redone)
		if !isPast && m.tables[f.schema.Name] == f {
			m.tell(cdc.Unreadable, f.schema.Name, "the log does not tell how the transaction "+xid+" has ended")
		}
	}
}

// openNext opens the next window, unless there is nothing to mine.
func (m *miner) openNext() error {
	if m.isCurrent && cdc.Sleep(m.ctx, m.source.cfg.Poll) != nil {
		return context.Cause(m.ctx)
	}
	if err := m.observe(); err != nil {
		return err
	}
	for name, f := range m.tables {
		if m.isMain && f.outdated != "" {
			m.tell(cdc.Unreadable, name, f.outdated)
		}
	}
	if m.census == nil {
		census, err := m.source.takeCensus(m.ctx)
		if err != nil {
			return err
		}
		m.census = census
	}
	threads, err := m.source.listThreads(m.ctx)
	if err != nil {
		return err
	}
	scns := span{m.mined, threads.minable()}
	m.isCurrent = true
	if scns.through <= scns.after {
		m.betweenWindows()
		return nil
	}
	from := m.open.earliest(m.mined + 1)
	files, err := m.source.listFiles(m.ctx, from-1)
	if err != nil {
		return err
	}
	if end := windowEnd(files, m.mined); end < scns.through {
		scns.through, m.isCurrent = end, false
	}
	owners := map[string]bool{}
	for name := range m.tables {
		owners[name.Database] = true
	}
	condition, args := fmt.Sprintf("OPERATION_CODE IN (%d, %d, %d, %d, %d)", opDDL, opStart, opCommit, opRollback, opGlobalCommit), []any{}
	for _, owner := range slices.Sorted(maps.Keys(owners)) {
		condition, args = condition+" OR UPPER(SEG_OWNER) = UPPER(?)", append(args, owner)
	}
	if m.window, err = m.source.openWindow(m.ctx, threads, from, scns, condition, args...); err != nil {
		return err
	}
	m.began = from
	return m.checkCatalog()
}

// checkCatalog keeps a table from getting the records of another, which has its name by now, and tells of new ones.
func (m *miner) checkCatalog() error {
	_, present, err := m.source.look(m.ctx)
	if err != nil {
		return err
	}
	for name, o := range present {
		if m.isMain && m.tables[name] == nil && m.known[name] != o {
			if selected, _ := m.source.cfg.Selection.Match(name); selected {
				m.tell(cdc.Replaced, name, "it is new, or has changed")
			}
		}
	}
	for name, f := range m.tables {
		if present[name].ID != f.def.ID {
			m.tell(cdc.Replaced, name, "it was dropped or renamed")
		}
	}
	m.known = present
	return nil
}

// take returns the transaction that a record commits, if that is to be delivered.
func (m *miner) take(r *record) (*committed, error) {
	switch r.code {
	case opMissing:
		return nil, fmt.Errorf("%w: LogMiner lacks the log at SCN %d: %s", cdc.ErrPositionLost, r.SCN, r.info)
	case opStart:
		m.open.begin(r, m.timeOf(r))
		return nil, nil
	case opCommit, opGlobalCommit:
		return m.commit(r)
	case opRollback:
		// Dameng also logs one for a rollback to a savepoint.
		if !m.source.flagsUndone || r.undoes && strings.TrimSpace(r.info) == "-1" {
			if t := m.open.end(r.XID); t != nil {
				t.drop()
			}
		}
		return nil, nil
	default:
		return nil, m.keep(r)
	}
}

func (m *miner) keep(r *record) error {
	if r.code == opDDL {
		if err := m.keepForOthers(r); err != nil {
			return err
		}
	}
	f := m.tables[r.table]
	if f == nil {
		name, isAlike := m.folded[fold(r.table)]
		if _, exists := m.known[r.table]; isAlike && !exists {
			return &cdc.TableError{Table: name, Err: fmt.Errorf("the log has changes to %s, which the catalog spells %s; "+
				"rename the table so that the two agree, and run once with --recopy", r.table, name)}
		}
		return nil
	}
	isLocator := r.code == opLocator || r.code == opLongString
	if m.source.flagsUndone && r.undoes || isLocator && f.fetchedFor == "" || r.code == opDDL && strings.HasPrefix(r.info, "INTERNAL DDL") {
		return nil
	}
	return m.open.add(r, f, m.timeOf(r))
}

// keepForOthers has DDL count for each table that it may have changed, beside the one under which it is logged.
func (m *miner) keepForOthers(r *record) error {
	others, err := m.source.reachedBy(m.ctx, r.sql)
	if err != nil {
		return err
	}
	partner := exchange.FindSubmatch(r.sql)
	for name, f := range m.tables {
		if others[name] || partner != nil && strings.EqualFold(name.Table, string(partner[1])) {
			if err := m.open.add(r, f, m.timeOf(r)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *miner) commit(r *record) (*committed, error) {
	t := m.open.end(r.XID)
	switch {
	case t == nil:
		return nil, nil
	case r.SCN <= m.reached.SCN && r.SCN > m.mined:
		t.drop()
		return nil, nil
	case r.SCN <= m.mined:
		t.drop()
		return nil, fmt.Errorf("LogMiner shows the commit at SCN %d after records at %d; lakesync cannot follow this server's log", r.SCN, m.mined+1)
	case m.source.flagsUndone && t.first <= m.window.after:
		t.drop()
		if err := m.mineAgain(r.XID, span{t.first - 1, r.SCN}); err != nil {
			return nil, err
		} else {
			t = m.open.end(r.XID)
			if t == nil {
				return nil, nil
			}
		}
	}
	if r.SCN != m.last.SCN {
		m.turn = 0
	}
	m.last, m.turn, m.time = r.commit, m.turn+1, m.timeOf(r)
	return &committed{t, r.SCN, m.turn, m.time, keyHolders{}}, nil
}

// mineAgain reads a transaction in one window. Only there are all its undone records marked.
func (m *miner) mineAgain(xid string, scns span) error {
	w, err := m.source.openWindow(m.ctx, threads{{last: scns.through}}, scns.after+1, scns, "UPPER(RAWTOHEX(XID)) = UPPER(?)", xid)
	if err != nil {
		return err
	}
	defer w.close()
	for {
		r, err := w.next()
		if r == nil {
			return err
		}
		if r.code == opMissing {
			_, err = m.take(r)
		} else {
			err = m.keep(r)
		}
		if err != nil {
			return err
		}
	}
}
