// Package printed makes rows of values that come as text: numbers in full, and times in ISO style and UTC.
package printed

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"lakesync/schema"
)

// fullBytes keeps a batch in the processor's cache from the wire to Parquet.
const fullBytes = 1 << 20

// Syntax is what sources print differently.
type Syntax struct {
	Bytes func(text []byte) ([]byte, error)
	List  func(out *array.ListBuilder, element Appender) Appender
	// Nulled is told of each NaN or infinity that a column cannot hold.
	Nulled func(column int)
	// NotUTF8 is set if the source does not check its text. It is the conversion error of a value with other bytes.
	NotUTF8 error
}

// Appender adds one value, or NULL if it fails. nil stands for NULL.
type Appender func(text []byte) error

// Unpacker reads an integer, or the microseconds of a timestamp, from a cell that is not text. For an unusual value it returns the text instead.
type Unpacker func(cell []byte) (value int64, text []byte)

// Rows gathers a batch.
type Rows struct {
	schema    *schema.Table
	builders  []array.Builder
	appenders []Appender
	// unpacked has, for the columns that come packed, a function that adds a cell or returns it as text.
	unpacked           []func(cell []byte) (text []byte)
	syntax             Syntax
	cellErrors, nulled []schema.ConversionError
	// replaced says why the value that is being added, or an element of it, has something else in its place.
	replaced     error
	count, bytes int
}

// NewRows returns an empty batch of a table.
func (s Syntax) NewRows(table *schema.Table) *Rows {
	r := &Rows{schema: table, syntax: s, unpacked: make([]func([]byte) []byte, len(table.Columns))}
	for _, c := range table.Columns {
		out := array.NewBuilder(memory.DefaultAllocator, c.Type.Arrow())
		r.builders, r.appenders = append(r.builders, out), append(r.appenders, s.appender(out, func(cause error) { r.replaced = cause }))
	}
	return r
}

// Unpack has the cells of a column of integers or timestamps read by an Unpacker.
func (r *Rows) Unpack(column int, unpack Unpacker) {
	switch out := r.builders[column].(type) {
	case *array.Int32Builder:
		r.unpacked[column] = unpacking(out.Append, unpack)
	case *array.Int64Builder:
		r.unpacked[column] = unpacking(out.Append, unpack)
	default:
		r.unpacked[column] = unpacking(out.(*array.TimestampBuilder).Append, unpack)
	}
}

func unpacking[T ~int32 | ~int64](add func(T), unpack Unpacker) func([]byte) []byte {
	return func(cell []byte) []byte {
		value, text := unpack(cell)
		if text == nil {
			add(T(value))
		}
		return text
	}
}

// Batches emits the rows that read visits, a batch at a time.
func (r *Rows) Batches(read func(visit func(cells [][]byte) error) error, emit func(schema.Rows) error) error {
	err := read(func(cells [][]byte) error {
		r.Append(cells)
		return r.EmitIfFull(emit)
	})
	if err != nil {
		return err
	}
	return r.EmitRest(emit)
}

// EmitIfFull emits the rows so far if they are enough for a batch.
func (r *Rows) EmitIfFull(emit func(schema.Rows) error) error {
	if r.bytes < fullBytes {
		return nil
	}
	return emit(r.finish(true))
}

// EmitRest emits the rows so far, if there are any.
func (r *Rows) EmitRest(emit func(schema.Rows) error) error {
	if r.count == 0 {
		return nil
	}
	return emit(r.Finish())
}

// FailLast gives a cell of the last row a conversion error. value is the source's.
func (r *Rows) FailLast(column int, value string, err error) {
	r.cellErrors = append(r.cellErrors, schema.ConversionError{Row: r.count - 1, Column: column, Value: value, Err: err})
}

// Append adds a copy of a row.
func (r *Rows) Append(cells [][]byte) {
	const cellOverhead = 8
	for i, text := range cells {
		r.appendCell(i, text)
		r.bytes += cellOverhead + len(text)
	}
	r.count++
}

func (r *Rows) appendCell(column int, text []byte) {
	if add := r.unpacked[column]; add != nil && text != nil {
		if text = add(text); text == nil {
			return
		}
	}
	var err error
	r.replaced = nil
	if r.syntax.NotUTF8 != nil && !utf8.Valid(text) {
		r.builders[column].AppendNull()
		text, err = strconv.AppendQuote(nil, string(text)), r.syntax.NotUTF8
	} else {
		err = r.appenders[column](text)
	}
	if err != nil {
		err = fmt.Errorf("%.80s does not fit %s: %w", text, r.schema.Columns[column].Type, err)
		r.cellErrors = append(r.cellErrors, schema.ConversionError{Row: r.count, Column: column, Value: string(text), Err: err})
	} else if r.replaced != nil {
		r.syntax.Nulled(column)
		r.nulled = append(r.nulled, schema.ConversionError{Row: r.count, Column: column, Value: string(text), Err: r.replaced})
	}
}

// Finish returns the rows so far.
func (r *Rows) Finish() schema.Rows { return r.finish(false) }

// finish makes room for as many again, if more will follow.
func (r *Rows) finish(more bool) schema.Rows {
	columns := make([]arrow.Array, len(r.builders))
	for i, out := range r.builders {
		columns[i] = out.NewArray()
		if !more {
			continue
		}
		out.Reserve(r.count + r.count/8)
		if texts, ok := columns[i].(*array.String); ok {
			out.(*array.StringBuilder).ReserveData(len(texts.ValueBytes()) * 9 / 8)
		}
	}
	finished := schema.Rows{RecordBatch: array.NewRecordBatch(r.schema.Arrow(), columns, int64(r.count)), ConversionErrors: r.cellErrors, Nulled: r.nulled}
	r.cellErrors, r.nulled, r.count, r.bytes = nil, nil, 0, 0
	return finished
}

var (
	errNaN    = errors.New("a decimal cannot be NaN")
	errSyntax = errors.New("it is not written as one")
)

func (s Syntax) appender(out array.Builder, replaced func(error)) Appender {
	switch out := out.(type) {
	case *array.BooleanBuilder:
		return appending(out, replaced, func(text []byte) (bool, error) { return strconv.ParseBool(string(text)) })
	case *array.Int32Builder:
		return appending(out, replaced, func(text []byte) (int32, error) {
			n, err := strconv.ParseInt(string(text), 10, 32)
			return int32(n), err
		})
	case *array.Int64Builder:
		return appending(out, replaced, func(text []byte) (int64, error) { return strconv.ParseInt(string(text), 10, 64) })
	case *array.Float32Builder:
		return appending(out, replaced, func(text []byte) (float32, error) {
			f, err := strconv.ParseFloat(string(text), 32)
			return float32(f), err
		})
	case *array.Float64Builder:
		return appending(out, replaced, func(text []byte) (float64, error) { return strconv.ParseFloat(string(text), 64) })
	case *array.Decimal128Builder:
		return appending(out, replaced, parseDecimal)
	case *array.Date32Builder:
		return appending(out, replaced, func(text []byte) (arrow.Date32, error) {
			at, err := parseTime(text)
			return arrow.Date32(at.Unix() / 86400), err
		})
	case *array.TimestampBuilder:
		return appending(out, replaced, parseTimestamp)
	case *array.Time64Builder:
		return appending(out, replaced, func(text []byte) (arrow.Time64, error) {
			micros, err := parseTimestamp(append([]byte("1970-01-01 "), text...))
			if int64(micros) >= (24 * time.Hour).Microseconds() {
				err = schema.Remap(errors.New("it is no time of day"), schema.DefaultMapping)
			}
			return arrow.Time64(micros), err
		})
	case *array.BinaryBuilder:
		return appending(out, replaced, s.Bytes)
	case *array.ListBuilder:
		return s.List(out, s.appender(out.ValueBuilder(), replaced))
	}
	return appending(out.(*array.StringBuilder).BinaryBuilder, replaced, func(text []byte) ([]byte, error) { return text, nil })
}

func appending[T any](out interface {
	Append(T)
	AppendNull()
}, replaced func(error), parse func([]byte) (T, error),
) Appender {
	return func(text []byte) error {
		if text == nil {
			out.AppendNull()
			return nil
		}
		value, err := parse(text)
		switch {
		case err == nil:
			out.Append(value)
		case errors.Is(err, schema.ErrInfinite):
			out.Append(value)
			replaced(err)
		case errors.Is(err, errNaN):
			out.AppendNull()
			replaced(err)
		default:
			out.AppendNull()
			return err
		}
		return nil
	}
}

// parseDecimal relies on the server's printing all the digits of the scale.
func parseDecimal(text []byte) (decimal128.Num, error) {
	var buffer [schema.MaxPrecision + 2]byte
	whole, fraction, _ := bytes.Cut(text, []byte("."))
	digits := append(append(buffer[:0], whole...), fraction...)
	if n, err := strconv.ParseInt(string(digits), 10, 64); err == nil {
		return decimal128.FromI64(n), nil
	} else if string(text) == "NaN" {
		return decimal128.Num{}, errNaN
	} else if n, ok := new(big.Int).SetString(string(digits), 10); ok && n.BitLen() < 128 {
		return decimal128.FromBigInt(n), nil
	}
	return decimal128.Num{}, errSyntax
}

// parseTime reads the ISO style in UTC, whose years may have more digits than four, or BC after them.
// It returns the stand-in for an infinite value together with schema.ErrInfinite.
func parseTime(text []byte) (time.Time, error) {
	if standIn, isInfinite := schema.ParseInfinity(string(text)); isInfinite {
		return standIn, schema.ErrInfinite
	}
	text, isBC := bytes.CutSuffix(text, []byte(" BC"))
	const fraction = 6
	var fields [fraction + 1]int
	field, unit := 0, int(time.Second)
	for _, c := range bytes.TrimSuffix(text, []byte("+00")) {
		switch isDigit := '0' <= c && c <= '9'; {
		case isDigit && field == fraction:
			unit /= 10
			fields[field] += unit * int(c-'0')
		case isDigit:
			fields[field] = 10*fields[field] + int(c-'0')
		case field == fraction || c != "-- ::."[field]:
			return time.Time{}, errSyntax
		default:
			field++
		}
	}
	if isBC {
		fields[0] = 1 - fields[0]
	}
	return time.Date(fields[0], time.Month(fields[1]), fields[2], fields[3], fields[4], fields[5], fields[fraction], time.UTC), nil
}

var latestTimestamp = time.UnixMicro(math.MaxInt64)

func parseTimestamp(text []byte) (arrow.Timestamp, error) {
	at, err := parseTime(text)
	if at.After(latestTimestamp) {
		err = schema.Remap(errors.New("it is after the year 294246"), "to-string")
	}
	return arrow.Timestamp(at.UnixMicro()), err
}
