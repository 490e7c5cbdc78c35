// Package formats reads the messages that change-capture tools write to Kafka,
// and writes Debezium's.
package formats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-faster/jx"

	"lakesync/cdc"
	"lakesync/schema"
)

// The limits on a message. MaxDepth is the JSON decoder's own.
const (
	MaxBytes   = 16 << 20
	MaxDepth   = 10_000
	MaxColumns = 4096
)

// Message is what one record says. It is valid until its parser is used again.
type Message struct {
	// Table is zero if the message names none.
	Table schema.Name
	// Key names the columns that identify a row, if the message tells.
	Key []string
	// KeyIsImplied means that Key is from the key of Maxwell's record, which the first release did not read.
	KeyIsImplied bool
	// Topic is where the producer would have sent it, if a router has changed that and tells.
	Topic string
	// Unwrapped marks a row of Debezium's that has no envelope, and so may have no Table or only a part of one.
	Unwrapped bool
	// Types is nil if the message has none.
	Types *Types
	// Changes is empty for a message that is not about rows, such as a heartbeat.
	Changes  []Change
	Truncate bool
	// Statement is nil unless the message is DDL that creates, drops or renames tables.
	Statement *Statement
	// Tombstone marks a Delete that has only the fields of the record's key, and mostly no Table. A key
	// that is a single value is a field without a name, and one that cannot be read has no fields.
	Tombstone bool
	// Upsert marks an Insert that may as well be an update.
	Upsert bool
	// NullsLargeArrays means that a null may stand for an array that has not changed. Such a message has one change.
	NullsLargeArrays bool
	// Absent says what it means that the new row of an update lacks a field.
	Absent Absence
	// Millis is when the source made the change, or zero.
	Millis int64
}

// Absence is a meaning of a field that is not there.
type Absence uint8

const (
	// KeptIfAny is a value that stays as it was. The producer sends whole rows as a rule, so the column is
	// most likely one that the source did not have at the time, and no earlier row is needed.
	KeptIfAny Absence = iota
	// Kept is a value that stays as it was, from a producer that sends only what has changed.
	Kept
	// Null is how some producers write NULL.
	Null
)

// Change is an Insert, an Update or a Delete. An update may lack its Before.
type Change struct {
	Op            cdc.Op
	Before, After Row
}

// Format is a value of value.format.
type Format string

const (
	// DebeziumAvro is the format that needs a Registry.
	DebeziumAvro Format = "debezium-avro"
	// PlainJSON is the format whose every message is a row.
	PlainJSON Format = "json"
)

var parsers = map[Format]func(p *Parser, key, value []byte){
	"debezium-json": (*Parser).debezium, DebeziumAvro: (*Parser).debeziumAvro,
	"canal-json": (*Parser).canal, "maxwell-json": (*Parser).maxwell, "ogg-json": (*Parser).goldenGate,
	"aws-dms-json": (*Parser).dms, "aliyun-json": (*Parser).aliyun, PlainJSON: (*Parser).plain,
}

// All returns the formats that can be read.
func All() []Format { return slices.Sorted(maps.Keys(parsers)) }

// Config says how to read messages.
type Config struct {
	Format   Format
	Mapping  schema.TypeMapping
	Registry *Registry
	// Placeholder is empty for DefaultPlaceholder.
	Placeholder string
	// OmitsNulls tells whether the producer leaves out the fields that are NULL. It is nil for the format's default.
	OmitsNulls *bool
	// FullReplicaIdentity means that PostgreSQL logs every value of every row.
	FullReplicaIdentity bool
	// IgnoreCase takes names that differ only in case for one column's.
	IgnoreCase bool
}

// Fold returns the same text for all spellings of a column's name.
func (c Config) Fold(column string) string { return fold(column, c.IgnoreCase) }

func fold(column string, ignoreCase bool) string {
	if ignoreCase {
		return strings.ToLower(column)
	}
	return column
}

// Parser reads one message at a time.
type Parser struct {
	Config
	ctx         context.Context
	placeholder *placeholder
	message     Message
	// err is the first fault in the message. After one, every value reads as null.
	err error

	decoder jx.Decoder
	fields  []Field
	// table and key are the last message's, whose strings the next one mostly shares.
	table schema.Name
	key   []string
	// types holds those of the latest messages.
	types      map[typesKey]*Types
	typesBytes int
	// retype finds the message's types again. It is nil unless they depend on its table.
	retype func() *Types
}

// typesKey has the text that declares some types, and the table's name if --type_mapping names columns.
type typesKey struct{ table, text string }

// NewParser returns a parser whose requests to the registry last as long as ctx.
func (c Config) NewParser(ctx context.Context) *Parser {
	return &Parser{Config: c, ctx: ctx, placeholder: newPlaceholder(cmp.Or(c.Placeholder, DefaultPlaceholder)), types: map[typesKey]*Types{}}
}

// Parse reads a record. An error is the record's fault, unless it is an ErrRegistry.
func (p *Parser) Parse(key, value []byte) (*Message, error) {
	p.message, p.err, p.fields = Message{Changes: p.message.Changes[:0]}, nil, p.fields[:0]
	p.retype = nil
	switch size := len(key) + len(value); {
	case size > MaxBytes:
		p.failf("it has %d bytes, and the limit is %d MiB", size, MaxBytes>>20)
	case value == nil:
		p.tombstone(key)
	case p.Format != DebeziumAvro && !utf8.Valid(value):
		p.failf("it is not UTF-8 text")
	default:
		parsers[p.Format](p, key, value)
	}
	switch {
	case p.OmitsNulls == nil:
	case *p.OmitsNulls:
		p.message.Absent = Null
	case p.message.Absent == Null:
		p.message.Absent = Kept
	}
	return &p.message, p.err
}

// Release lets go of the records so far, each of which keeps all that was fetched with it.
func (p *Parser) Release() {
	p.message, p.fields, p.decoder, p.retype = Message{}, nil, jx.Decoder{}, nil
}

// Assign gives the last message a table that it does not name itself.
func (p *Parser) Assign(table schema.Name) {
	p.message.Table = table
	if p.retype != nil {
		p.message.Types = p.retype()
	}
}

func (p *Parser) mappingOf(column string) schema.TypeOptions {
	return p.Mapping.Of(p.message.Table, column)
}

func (p *Parser) failf(format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf(format, args...)
	}
}

// check takes an error of the decoder, which has a wrapper for each level of nesting.
func (p *Parser) check(err error) {
	if err == nil {
		return
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	if err.Error() == "depth: maximum" {
		p.failf("it is nested more than %d levels deep", MaxDepth)
	}
	p.failf("it is not a JSON object: %w", err)
}

func (p *Parser) setTable(database, schemaName, table Value) {
	if text := schemaName.Text(); string(text) != p.table.Schema {
		p.table.Schema = string(text)
	}
	if text := database.Text(); string(text) != p.table.Database {
		p.table.Database = string(text)
	}
	if text := table.Text(); string(text) != p.table.Table {
		p.table.Table = string(text)
	}
	p.message.Table = p.table
}

// setKey takes the names of some fields for those of the key.
func (p *Parser) setKey(fields Row) {
	if len(fields) == 0 {
		return
	}
	if !slices.EqualFunc(p.key, fields, func(name string, f Field) bool { return name == string(f.Name) }) {
		p.key = make([]string, len(fields))
		for i, f := range fields {
			p.key[i] = string(f.Name)
		}
	}
	p.message.Key = p.key
}

// listKey takes a list of names.
func (p *Parser) listKey(names Value) {
	var fields Row
	for _, name := range p.items(names) {
		fields = append(fields, Field{Name: name.Text()})
	}
	p.setKey(fields)
}

// add notes a change, if it has the row that it needs, which the format calls by that name.
func (p *Parser) add(op cdc.Op, before, after Row, name string) {
	if op == cdc.Delete && len(before) == 0 || op != cdc.Delete && len(after) == 0 {
		p.failf("its %s has no row", name)
	}
	if op == cdc.Insert || len(before) == 0 {
		before = nil
	} else if op == cdc.Delete {
		after = nil
	}
	p.message.Changes = append(p.message.Changes, Change{op, before, after})
}

// addUpdate takes a new row, and the old values of the fields that have changed. If the row lacks one of those, it has become NULL.
func (p *Parser) addUpdate(row, old Row, name string) {
	after := slices.Clip(row)
	for _, field := range old {
		if len(row) > 0 && row.get(string(field.Name)) == nil {
			after = append(after, Field{field.Name, Value("null")})
		}
	}
	p.add(cdc.Update, row.overlaid(old), after, name)
}

func (p *Parser) unknownOperation(name string, operation Value) {
	if operation.IsNull() {
		p.failf("it has no %s", name)
	}
	p.failf("its %s is %.40s, which is no operation of %s", name, operation, p.Format)
}

// cachedTypes returns those that text spells. read is called only for a text that is new.
func (p *Parser) cachedTypes(text Value, read func() []Column) *Types {
	const mostBytes = 4 << 20
	var table string
	if len(p.Mapping.Columns) > 0 {
		table, p.retype = p.message.Table.Table, func() *Types { return p.cachedTypes(text, read) }
	}
	if types, known := p.types[typesKey{table, string(text)}]; known || text.IsNull() {
		return types
	}
	types := p.newTypes(read())
	p.typesBytes += len(text)
	if p.typesBytes > mostBytes {
		clear(p.types)
		p.typesBytes = len(text)
	}
	if p.err == nil {
		p.types[typesKey{table, string(text)}] = types
	}
	return types
}
