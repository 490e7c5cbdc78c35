package postgres

import (
	"maps"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgtype"

	"lakesync/cdc"
	"lakesync/schema"
)

// definition is a table as definitions.sql describes it. It is stored, and immutable.
type definition struct {
	OID      uint32   `json:"oid"`
	Comment  string   `json:"comment,omitempty"`
	Identity identity `json:"identity"`
	Columns  []column `json:"columns"`
	// Width counts the columns that it has ever had.
	Width int `json:"width"`
	// Primary and Replica have the column numbers of the primary key, and of the index that is the replica identity.
	Primary     []int `json:"primary,omitempty"`
	Replica     []int `json:"replica,omitempty"`
	Partitioned bool  `json:"partitioned,omitempty"`
	// Parts hold the rows: the table itself, or its partitions. They are by OID.
	Parts map[uint32]part `json:"parts"`
	// Member is the OID of what has it in the publication, and so changes with any gap; zero for nothing, or inPart.
	Member int64 `json:"member"`
	// Implicit means that it is published as one of all tables, or of its schema's. Such a table can be unlogged for a while.
	Implicit bool `json:"implicit,omitempty"`
	// PublicationStamp changes with the publication's options, which may have left out some kinds of change meanwhile.
	PublicationStamp string `json:"publication_stamp,omitempty"`
	// Unaddable means that the publication lacks it, and that the job cannot change that.
	Unaddable bool `json:"unaddable,omitempty"`
}

const inPart = -1

// identity says what the log has of an old row.
type identity string

const (
	primaryKey identity = "d"
	index      identity = "i"
	wholeRow   identity = "f"
)

type part struct {
	// File changes when all rows are written anew.
	File     uint32   `json:"file"`
	Identity identity `json:"identity"`
	Unlogged bool     `json:"unlogged,omitempty"`
	// Attached means that it may have had rows before it was a partition.
	Attached bool `json:"attached,omitempty"`
	// Link changes when it is detached and attached again.
	Link string `json:"link,omitempty"`
}

type column struct {
	Number    int    `json:"number"`
	Name      string `json:"name"`
	Type      uint32 `json:"type"`
	Modifier  int32  `json:"modifier"`
	Collation uint32 `json:"collation,omitempty"`
	// Base is the type of a single value, within domains and so many Arrays.
	Base         uint32 `json:"base"`
	BaseModifier int32  `json:"base_modifier"`
	Arrays       int    `json:"arrays,omitempty"`
	// AsText marks an array that is declared with several dimensions, or has had a value that no list holds.
	AsText bool `json:"as_text,omitempty"`
	// Members has what else decides how a value is printed: an enum's labels, or a composite's fields.
	Members map[string]string `json:"members,omitempty"`
	Comment string            `json:"comment,omitempty"`
	// A Generated column may be Virtual, and is in the log only if it is Logged.
	Generated bool `json:"generated,omitempty"`
	Virtual   bool `json:"virtual,omitempty"`
	Logged    bool `json:"logged,omitempty"`
	// Formula is a digest of its expression, and Inputs has the numbers of the columns in that.
	// The first release stored neither, and left generated columns out.
	Formula string `json:"formula,omitempty"`
	Inputs  []int  `json:"inputs,omitempty"`
	// Stamp changes with any DDL on the column.
	Stamp string `json:"stamp"`
	// Filled is its value in the rows that are older than it.
	Filled *string `json:"filled,omitempty"`
}

func (c column) isLogged() bool { return !c.Generated || c.Logged }

func (d *definition) column(number int) (column, bool) {
	i := slices.IndexFunc(d.Columns, func(c column) bool { return c.Number == number })
	if i < 0 {
		return column{}, false
	}
	return d.Columns[i], true
}

// logged returns the columns of a row in the log.
func (d *definition) logged() []column {
	return slices.DeleteFunc(slices.Clone(d.Columns), func(c column) bool { return !c.isLogged() })
}

func (d *definition) everyPart(holds func(part) bool) bool {
	return !slices.ContainsFunc(slices.Collect(maps.Values(d.Parts)), func(p part) bool { return !holds(p) })
}

// lacking returns those of some partitions that it does not have.
func (d *definition) lacking(partitions []uint32) []uint32 {
	return slices.DeleteFunc(slices.Clone(partitions), func(oid uint32) bool { return d.Parts[oid] != part{} })
}

// logsOldRows reports whether the log has all their columns.
func (d *definition) logsOldRows() bool {
	return d.Identity == wholeRow && d.everyPart(func(p part) bool { return p.Identity == wholeRow })
}

// key returns the numbers of the columns by which the log tells a row.
func (d *definition) key() []int {
	key := d.Primary
	if d.Identity == index && !d.Partitioned {
		key = d.Replica
	}
	if slices.ContainsFunc(d.Columns, func(c column) bool { return !c.isLogged() && slices.Contains(key, c.Number) }) {
		return nil
	}
	return key
}

// staysPublished reports whether the publication has had all of the table's changes up to a later definition.
func (d *definition) staysPublished(next *definition) bool {
	return d.Member == next.Member && (d.PublicationStamp == "" || d.PublicationStamp == next.PublicationStamp)
}

// matches reports whether the log's rows have this shape.
func (d *definition) matches(name schema.Name, r *pglogrepl.RelationMessage) bool {
	identifying := map[identity][]int{primaryKey: d.Primary, index: d.Replica}[d.Identity]
	return r.RelationID == d.OID && r.Namespace == name.Database && r.RelationName == name.Table && identity(r.ReplicaIdentity) == d.Identity &&
		slices.EqualFunc(d.logged(), r.Columns, func(c column, sent *pglogrepl.RelationMessageColumn) bool {
			return c.Name == sent.Name && c.Type == sent.DataType && c.Modifier == sent.TypeModifier &&
				(sent.Flags == 1) == (d.Identity == wholeRow || slices.Contains(identifying, c.Number))
		})
}

// effectOf works out what any DDL that leads to next may have done to the rows. Those of the attached partitions are in question too.
// The caller adds the values that the catalog has for new columns.
func (d *definition) effectOf(next *definition) (effect cdc.Effect, attached []uint32) {
	var rewritten, touched bool
	for oid, p := range d.Parts {
		now, stays := next.Parts[oid]
		rewritten, effect.RowsRemoved = rewritten || stays && now.File != p.File, effect.RowsRemoved || !stays
		effect.ValuesRewritten = effect.ValuesRewritten || stays && now.Link != p.Link
	}
	for oid, p := range next.Parts {
		if _, known := d.Parts[oid]; !known && p.Attached {
			attached = append(attached, oid)
		} else if !known && p.File != oid { // a relation's first file has its number
			rewritten = true
		}
	}
	effect.Origins, effect.Defaults = map[string]string{}, map[string]arrow.Array{}
	var added, kept int
	for _, c := range next.Columns {
		old, known := d.column(c.Number)
		switch {
		case !known:
			added++
		case old.Name != c.Name:
			effect.Origins[c.Name] = old.Name
			fallthrough
		default:
			kept, touched, effect.ValuesRewritten = kept+1, touched || old.Stamp != c.Stamp, effect.ValuesRewritten || !old.printsAs(c)
		}
		if known {
			continue
		}
		effect.Origins[c.Name] = ""
		if rewritten || c.Generated || c.Filled != nil && next.Partitioned {
			effect.Defaults[c.Name] = nil
		}
	}
	// The log tells columns by their names alone, so one that is gone could pass for a new one.
	ambiguous := added > 0 && (kept < len(d.Columns) || added != next.Width-d.Width)
	effect.ValuesRewritten = effect.ValuesRewritten || ambiguous || rewritten && touched || d.logsOldRows() && !next.logsOldRows()
	// Neither a truncation of one partition is logged, nor what happens between SET UNLOGGED and SET LOGGED. Both leave the same trace as VACUUM FULL.
	effect.RowsRemoved = effect.RowsRemoved || rewritten && (d.Partitioned || next.Implicit)
	return effect, attached
}

// printsAs reports whether a stored value reads the same under a later definition.
func (c column) printsAs(next column) bool {
	isText := func(c column) bool { return c.Base == pgtype.TextOID || c.Base == pgtype.VarcharOID }
	for member, text := range c.Members {
		if next.Members[member] != text {
			return false
		}
	}
	return (c.Base == next.Base || isText(c) && isText(next)) && c.Arrays == next.Arrays && c.Generated == next.Generated && c.Formula == next.Formula
}
