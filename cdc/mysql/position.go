package mysql

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/google/uuid"

	"lakesync/cdc"
)

// place is a byte in one server's binlog.
type place struct {
	// Server tells this log from that of any other server.
	Server string `json:"server"`
	File   string `json:"file"`
	Offset uint64 `json:"offset"`
	// Created is the file's creation time, if known. It tells the file from
	// one of the same name after the binlog was reset.
	Created uint32 `json:"created,omitempty"`
}

// firstOffset is where the events of a binlog file begin.
const firstOffset = 4

func (p place) reaches(other place) bool { return p.Server == other.Server && p.compare(other) >= 0 }

func (p place) compare(other place) int {
	// File numbers outgrow their padding, so they do not sort as text.
	return cmp.Or(cmp.Compare(len(p.File), len(other.File)), cmp.Compare(p.File, other.File), cmp.Compare(p.Offset, other.Offset))
}

// position is a place and, where the server has GTIDs, the transactions before
// it. The set decides where both sides have one, since it holds on any replica.
type position struct {
	place
	gtids *mysql.MysqlGTIDSet
	// domains is MariaDB's counterpart. It decides only where places cannot be compared.
	domains *domainPosition
}

func (p position) sharesLog(other place) bool { return p.Server == other.Server && p.Server != "" }

type gtid struct {
	source uuid.UUID
	tag    mysql.Tag
	number int64 // zero in a transaction without one
}

func (p position) Covers(other cdc.Position) bool {
	o := other.(position)
	if p.gtids != nil && o.gtids != nil {
		return p.gtids.Contain(o.gtids)
	}
	if p.domains != nil && !p.sharesLog(o.place) {
		return o.domains.isKnown() && p.domains.hasAll(o.domains)
	}
	return p.reaches(o.place)
}

// Compare implements cdc.OrderedCommit.
func (p position) Compare(other cdc.Position) int { return p.compare(other.(position).place) }

func (p position) includes(txn *transaction) bool {
	if p.domains != nil && !p.sharesLog(txn.end) {
		return p.domains.has(txn.domainGTID)
	}
	if p.gtids == nil || txn.gtid.number == 0 {
		return p.reaches(txn.end)
	}
	return (*p.gtids)[txn.gtid.source][txn.gtid.tag].Contain(mysql.IntervalSlice{{Start: txn.gtid.number, Stop: txn.gtid.number + 1}})
}

// commit returns the position of just this transaction.
func (txn *transaction) commit() position {
	p := position{place: txn.end}
	if txn.gtid.number != 0 {
		p.gtids = new(mysql.NewMysqlGTIDSet())
		p.gtids.AddGTIDWithTag(txn.gtid.source, txn.gtid.tag, txn.gtid.number)
	}
	if txn.domainGTID.SequenceNumber != 0 {
		p.domains = (&domainPosition{}).after(txn.domainGTID)
	}
	return p
}

func (p position) clone() position {
	if p.gtids != nil {
		p.gtids = p.gtids.Clone().(*mysql.MysqlGTIDSet)
	}
	return p
}

func (p position) String() string {
	if p.gtids != nil && !p.gtids.IsEmpty() {
		return p.gtids.String()
	}
	if p.File == "" && p.domains != nil {
		return p.domains.String()
	}
	return p.File + ":" + strconv.FormatUint(p.Offset, 10)
}

type storedPosition struct {
	place
	GTIDs   *string `json:"gtids,omitempty"`
	Domains *string `json:"domains,omitempty"`
}

func (p position) MarshalJSON() ([]byte, error) {
	stored := storedPosition{place: p.place}
	if p.gtids != nil {
		stored.GTIDs = new(p.gtids.String())
	}
	if p.domains.isKnown() {
		stored.Domains = new(p.domains.String())
	}
	return json.Marshal(stored)
}

// RestorePosition implements cdc.Source.
func (*Source) RestorePosition(data json.RawMessage) (cdc.Position, error) {
	var stored storedPosition
	err := json.Unmarshal(data, &stored)
	p := position{place: stored.place}
	if err == nil && stored.GTIDs != nil {
		p.gtids, err = ParseGTIDs(*stored.GTIDs)
	}
	if err == nil && stored.Domains != nil {
		p.domains, err = parseDomains(*stored.Domains)
	}
	if err != nil {
		return nil, fmt.Errorf("read the saved position: %w", err)
	}
	return p, nil
}

// ParseGTIDs reads a GTID set as the server prints it.
func ParseGTIDs(text string) (*mysql.MysqlGTIDSet, error) {
	set, err := mysql.ParseMysqlGTIDSet(strings.Join(strings.Fields(text), ""))
	if err != nil {
		return nil, fmt.Errorf("%q is not a GTID set: %w", text, err)
	}
	return set.(*mysql.MysqlGTIDSet), nil
}
