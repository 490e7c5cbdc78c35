package cdctest

import (
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"lakesync/cdc"
	"lakesync/schema"
)

// Position is the boundary after so many of a server's transactions.
type Position struct {
	Server string `json:"server"`
	N      int    `json:"n"`
}

// Covers implements cdc.Position.
func (p Position) Covers(other cdc.Position) bool {
	o := other.(Position)
	return p.Server == o.Server && p.N >= o.N
}

func (p Position) String() string { return p.Server + ":" + strconv.Itoa(p.N) }

// Server is a database with all its history. It is safe for concurrent use, but only one goroutine may write.
type Server struct {
	Address string

	mu sync.Mutex
	// versions has that of each position.
	versions []*Version
	// grown is closed and replaced at each commit.
	grown chan struct{}
	// confirmed is the position before which the log is discarded. hasSlot is set once a job has asked for a replication slot.
	confirmed int
	hasSlot   bool
}

// NewServer returns one without tables.
func NewServer(address string) *Server {
	return &Server{Address: address, versions: []*Version{{Tables: map[schema.Name]*Table{}}}, grown: make(chan struct{})}
}

// History returns the version at each position.
func (s *Server) History() []*Version {
	history, _ := s.watch()
	return history
}

// watch is History, with a channel that is closed once there is more.
func (s *Server) watch() ([]*Version, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clip(s.versions), s.grown
}

// Latest returns the version at the end of the log.
func (s *Server) Latest() *Version {
	history := s.History()
	return history[len(history)-1]
}

func (s *Server) at(n int) Position { return Position{s.Address, n} }

func (s *Server) head() Position { return s.at(len(s.History()) - 1) }

// visible returns the position of what a read sees now. Such a read sees all earlier transactions too.
func (s *Server) visible() Position {
	history := s.History()
	n := len(history) - 1
	for history[n].visible.After(time.Now()) {
		n--
	}
	return s.at(n)
}

func (s *Server) commit(lag time.Duration, statement *statement, do func(Tx)) {
	next := &Version{Tables: maps.Clone(s.Latest().Tables), logged: time.Now(), visible: time.Now().Add(lag), statement: statement}
	do(Tx{next})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.versions = append(s.versions, next)
	close(s.grown)
	s.grown = make(chan struct{})
}

// Transact commits changes of rows. The log has them at once, and reads see them after a lag.
func (s *Server) Transact(lag time.Duration, do func(Tx)) { s.commit(lag, nil, do) }

// statement is a transaction that the log does not show as its rows.
type statement struct {
	kind statementKind
	// to is the table's new name, after a rename.
	table, to schema.Name
	effect    cdc.Effect
}

type statementKind string

const (
	create   statementKind = "CREATE"
	drop     statementKind = "DROP"
	rename   statementKind = "RENAME"
	alter    statementKind = "ALTER"
	truncate statementKind = "TRUNCATE"
	// asText changes rows, and the log has only the statement. unlogged leaves no trace in the log.
	asText    statementKind = "UPDATE"
	unlogged  statementKind = "unlogged UPDATE"
	malformed statementKind = "malformed"
)

func (s *statement) String() string { return string(s.kind) + " " + s.table.String() }

// Create adds an empty table.
func (s *Server) Create(name schema.Name, definition Definition) {
	s.commit(0, &statement{kind: create, table: name}, func(tx Tx) { tx.next.Tables[name] = &Table{Definition: definition} })
}

// Drop removes a table.
func (s *Server) Drop(name schema.Name) {
	s.commit(0, &statement{kind: drop, table: name}, func(tx Tx) { delete(tx.next.Tables, name) })
}

// Rename gives a table a name that is free.
func (s *Server) Rename(from, to schema.Name) {
	s.commit(0, &statement{kind: rename, table: from, to: to}, func(tx Tx) {
		tx.next.Tables[to] = tx.next.Tables[from]
		delete(tx.next.Tables, from)
	})
}

// Truncate empties a table.
func (s *Server) Truncate(name schema.Name) {
	s.commit(0, &statement{kind: truncate, table: name}, func(tx Tx) {
		tx.next.Tables[name] = &Table{Definition: tx.next.Tables[name].Definition}
	})
}

// Alter gives a table other columns, and converts each row, to nil if it goes. effect is what the log says of that.
func (s *Server) Alter(name schema.Name, columns []Column, effect cdc.Effect, convert func(Row) Row) {
	s.commit(0, &statement{kind: alter, table: name, effect: effect}, func(tx Tx) {
		next := &Table{Definition: tx.next.Tables[name].Definition}
		next.Columns = columns
		for _, row := range tx.Rows(name) {
			if row := convert(row); row != nil {
				next.Rows = append(next.Rows, row)
			}
		}
		tx.next.Tables[name] = next
	})
}

// WriteAsText changes a table's rows by a statement that the log has only as text.
func (s *Server) WriteAsText(name schema.Name, do func(Tx)) {
	s.commit(0, &statement{kind: asText, table: name}, do)
}

// WriteUnlogged changes a table's rows so that only a cdc.Inspector can tell.
func (s *Server) WriteUnlogged(name schema.Name, do func(Tx)) {
	s.commit(0, &statement{kind: unlogged, table: name}, do)
}

// WriteMalformed adds a message to the stream that is no change.
func (s *Server) WriteMalformed() { s.commit(0, &statement{kind: malformed}, func(Tx) {}) }
