package logminer

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"

	"lakesync/cdc"
)

// scn is a system change number. Records and commits may share one.
type scn int64

// position has the transactions that committed up to and including its SCN.
type position struct {
	Database string `json:"database"`
	SCN      scn    `json:"scn"`
	// Resume is where mining has to begin so as to see the whole of every later transaction.
	Resume scn `json:"resume"`
	// Last is the latest that was delivered. LogMiner cannot start there; it tells people which file that was in.
	Last commit `json:"last,omitzero"`
	// turn counts from 1 among the transactions that committed at the SCN. It is 0 in a boundary, which has them all.
	turn int
}

// commit is where in the log a transaction ended.
type commit struct {
	SCN    scn    `json:"scn"`
	XID    string `json:"xid"`
	Thread int    `json:"thread"`
	// RBA is the file's sequence number, the block and the byte.
	RBA [3]int64 `json:"rba"`
}

// Covers implements cdc.Position.
func (p position) Covers(other cdc.Position) bool {
	o, ok := other.(position)
	return ok && o.Database == p.Database && o.SCN <= p.SCN
}

// Compare implements cdc.OrderedCommit.
func (p position) Compare(other cdc.Position) int {
	o := other.(position)
	const afterAll = math.MaxInt
	return cmp.Or(cmp.Compare(p.SCN, o.SCN), cmp.Compare(cmp.Or(p.turn, afterAll), cmp.Or(o.turn, afterAll)))
}

func (p position) String() string {
	if p.turn > 1 {
		return fmt.Sprintf("SCN %d, commit %d", p.SCN, p.turn)
	}
	return fmt.Sprintf("SCN %d", p.SCN)
}

// RestorePosition implements cdc.Source.
func (s *Source) RestorePosition(stored json.RawMessage) (cdc.Position, error) {
	return cdc.DecodePosition[position](stored)
}
