package values

import (
	"bytes"
	"compress/flate"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"math/bits"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"lakesync/cdc/mysql/ddl"
	"lakesync/cdc/mysql/wire"
	"lakesync/schema"
)

// decoder appends the value of a cell, which is not NULL, to its builder.
type decoder func(cell []byte) error

func unfitCell(value any, complaint string) error {
	return CellError{error: fmt.Errorf("%v %s", value, complaint), Value: fmt.Sprint(value)}
}

// mappingMisfit is for a value that the column's default type holds, and the one that --type_mapping chose does not.
func mappingMisfit(value any, complaint string) error {
	return CellError{error: schema.Remap(unfitCell(value, complaint), schema.DefaultMapping), Value: fmt.Sprint(value)}
}

func hexLiteral(cell []byte) string { return fmt.Sprintf("0x%x", cell) }

// ErrNotBoolean means that a TINYINT(1) holds a value other than 0 and 1.
var ErrNotBoolean = errors.New("a value is neither 0 nor 1")

// Codec decodes the cells of one column. It is safe for concurrent use.
type Codec struct {
	// Definition is a part of the table's, which is never changed.
	Definition *ddl.Column
	// Charset is the column's, if it has one.
	Charset *Charset
	// InKey refuses text that another value would also be read as.
	InKey bool
	// CountNull is called for each value that becomes NULL.
	CountNull func()
	// BareDoubles reports whether the server prints a whole double in a JSON document without ".0".
	BareDoubles func() (bool, error)
	// Label returns the label at a place, from 0, of an ENUM or SET.
	Label func(place int) (string, error)
}

// nulled is the outcome for a value that no type of the lake holds.
func (c *Codec) nulled(reason error, original string) error {
	c.CountNull()
	return CellError{error: reason, Value: original, Tolerated: true}
}

func (c *Codec) fromResult(out array.Builder) decoder {
	switch FamilyOf(*c.Definition) {
	case Decimal:
		return decimalFromText(out)
	case Year:
		return integer(out, true)
	case Date, DateTime, Timestamp:
		return c.calendar(out, readResultDate)
	case Time:
		return c.duration(out, readResultTime)
	case Enum:
		return c.text(out, c.Charset)
	case Set:
		return c.setFromText(out)
	case JSON:
		return escapingControls(c.text(out, utf8Charset))
	case UUID, Inet:
		return c.text(out, utf8Charset)
	default:
		return c.sameEitherWay(out)
	}
}

func (c *Codec) fromLog(out array.Builder, f Format) decoder {
	switch FamilyOf(*c.Definition) {
	case Decimal:
		return via(decimalFromText(out), func(text, cell []byte) ([]byte, error) {
			return appendPackedDecimal(text, cell, f.Length, f.Scale)
		})
	case Year:
		return c.loggedYear(out)
	case Date, DateTime:
		return c.calendar(out, f.dateReader())
	case Timestamp:
		return c.loggedTimestamp(out, f)
	case Time:
		return c.duration(out, f.timeReader())
	case Enum:
		return c.enumFromPlace(out)
	case Set:
		return c.setFromMask(out)
	case JSON:
		return via(c.text(out, utf8Charset), c.appendJSON)
	case UUID, Inet:
		return via(store(out), addressFormats[c.Definition.Type])
	default:
		if f.Compressed {
			return via(c.sameEitherWay(out), inflateColumn)
		}
		return c.sameEitherWay(out)
	}
}

func (c *Codec) sameEitherWay(out array.Builder) decoder {
	def := *c.Definition
	switch FamilyOf(def) {
	case Integer:
		return integer(out, def.Unsigned)
	case Real:
		return floating(out)
	case Bit:
		return bitField(out)
	case Text:
		return c.text(out, c.Charset)
	case Geometry:
		return c.geometry(out)
	case Vector:
		return vector(out)
	default:
		if def.Type == "binary" {
			return via(store(out), func(buffer, cell []byte) ([]byte, error) { return appendPadded(buffer, cell, def.Length), nil })
		}
		return store(out)
	}
}

// via rewrites a cell into a reused buffer, and passes that on.
func via(next decoder, rewrite func(buffer, cell []byte) ([]byte, error)) decoder {
	var buffer []byte
	return func(cell []byte) error {
		rewritten, err := rewrite(buffer[:0], cell)
		if err != nil {
			return err
		}
		if cap(rewritten) <= 1<<20 { // one large object should not pin its size
			buffer = rewritten
		}
		return next(rewritten)
	}
}

// store appends cells as they are to a string or binary builder.
func store(out array.Builder) decoder {
	raw, isBinary := out.(*array.BinaryBuilder)
	if !isBinary {
		raw = out.(*array.StringBuilder).BinaryBuilder
	}
	return func(cell []byte) error {
		raw.Append(cell)
		return nil
	}
}

// appendPadded restores the trailing zero bytes that the binlog leaves out.
func appendPadded(buffer, cell []byte, size int) []byte {
	return append(append(buffer, cell...), make([]byte, max(size-len(cell), 0))...)
}

func littleEndian(cell []byte) uint64 {
	switch len(cell) {
	case 8:
		return binary.LittleEndian.Uint64(cell)
	case 4:
		return uint64(binary.LittleEndian.Uint32(cell))
	}
	return (&wire.Cursor{Rest: cell}).Uint(len(cell))
}

func bigEndian(cell []byte) uint64 {
	var v uint64
	for _, b := range cell {
		v = v<<8 | uint64(b)
	}
	return v
}

// signed extends the sign of an integer of size bytes.
func signed(v uint64, size int) int64 {
	spare := uint(64 - 8*size)
	return int64(v<<spare) >> spare
}

func integer(out array.Builder, unsigned bool) decoder {
	read := func(cell []byte) int64 {
		if unsigned {
			return int64(littleEndian(cell))
		}
		return signed(littleEndian(cell), len(cell))
	}
	switch out := out.(type) {
	case *array.BooleanBuilder:
		return func(cell []byte) error {
			if cell[0] > 1 {
				return ErrNotBoolean
			}
			out.Append(cell[0] == 1)
			return nil
		}
	case *array.Int32Builder:
		return func(cell []byte) error {
			out.Append(int32(read(cell)))
			return nil
		}
	case *array.Int64Builder:
		return func(cell []byte) error {
			v := read(cell)
			if unsigned && v < 0 {
				return mappingMisfit(uint64(v), "does not fit a long")
			}
			out.Append(v)
			return nil
		}
	}
	wide := out.(*array.Decimal128Builder)
	return func(cell []byte) error {
		wide.Append(decimal128.FromU64(littleEndian(cell)))
		return nil
	}
}

func floating(out array.Builder) decoder {
	if floats, ok := out.(*array.Float32Builder); ok {
		return func(cell []byte) error {
			floats.Append(math.Float32frombits(uint32(littleEndian(cell))))
			return nil
		}
	}
	doubles := out.(*array.Float64Builder)
	return func(cell []byte) error {
		doubles.Append(math.Float64frombits(littleEndian(cell)))
		return nil
	}
}

func bitField(out array.Builder) decoder {
	switch out := out.(type) {
	case *array.BooleanBuilder:
		return func(cell []byte) error {
			out.Append(bigEndian(cell) != 0)
			return nil
		}
	case *array.StringBuilder:
		return via(store(out), func(digits, cell []byte) ([]byte, error) {
			return fmt.Appendf(digits, "%0*b", 8*len(cell), bigEndian(cell)), nil
		})
	}
	return store(out)
}

func vector(out array.Builder) decoder {
	lists := out.(*array.ListBuilder)
	element := floating(lists.ValueBuilder())
	return func(cell []byte) error {
		for lists.Append(true); len(cell) >= 4; cell = cell[4:] {
			_ = element(cell[:4]) // any four bytes are a float
		}
		return nil
	}
}

var (
	errAmbiguousKey = errors.New("the key has a character that its character set cannot tell from another in Unicode, " +
		"so different rows could share a key; mend the row, or choose another key with --primary_keys")
	errNoUnicodeForm = errors.New("a character has no form in Unicode, and became a question mark")
)

func (c *Codec) text(out array.Builder, charset *Charset) decoder {
	next, padded := store(out), c.Definition.Type == "char"
	if padded {
		unpadded := next
		next = func(text []byte) error { return unpadded(bytes.TrimRight(text, " ")) }
	}
	var fidelity Fidelity
	convert := via(next, func(buffer, cell []byte) (text []byte, err error) {
		text, fidelity, err = charset.Decode(buffer, cell)
		switch {
		case err != nil && !errors.Is(err, errNotUnicode):
			return nil, err
		case c.InKey && fidelity != Exact:
			return nil, CellError{error: errAmbiguousKey, Value: hexLiteral(cell)}
		case err != nil:
			return nil, c.nulled(err, hexLiteral(cell))
		}
		return text, nil
	})
	return func(cell []byte) error {
		if charset.isUTF8 && utf8.Valid(cell) {
			return next(cell)
		}
		err := convert(cell)
		if err == nil && fidelity == Lossy {
			return CellError{error: errNoUnicodeForm, Value: hexLiteral(cell), Tolerated: true}
		}
		return err
	}
}

// CheckLabels fails if a cell of the log has an ENUM or SET label that Label does not know.
func (c *Codec) CheckLabels(cell []byte) (err error) {
	n := littleEndian(cell)
	if c.Definition.Type == "enum" && n > 0 {
		_, err = c.Label(int(min(n, math.MaxInt32)) - 1)
		return err
	}
	for ; n != 0 && err == nil; n &= n - 1 {
		_, err = c.Label(bits.TrailingZeros64(n))
	}
	return err
}

func (c *Codec) enumFromPlace(out array.Builder) decoder {
	labels := out.(*array.StringBuilder)
	return func(cell []byte) (err error) {
		var label string // 0 is the empty value that an invalid label leaves
		if n := littleEndian(cell); n > 0 {
			label, err = c.Label(int(min(n, math.MaxInt32)) - 1)
		}
		labels.Append(label)
		return err
	}
}

func (c *Codec) setFromText(out array.Builder) decoder {
	lists := out.(*array.ListBuilder)
	labels := lists.ValueBuilder().(*array.StringBuilder)
	split := func(text []byte) error {
		lists.Append(true)
		if len(text) > 0 {
			for label := range bytes.SplitSeq(text, []byte{','}) {
				labels.BinaryBuilder.Append(label)
			}
		}
		return nil
	}
	return via(split, func(buffer, cell []byte) ([]byte, error) {
		text, _, err := c.Charset.Decode(buffer, cell)
		if errors.Is(err, errNotUnicode) {
			return nil, c.nulled(err, hexLiteral(cell))
		}
		return text, err
	})
}

func (c *Codec) setFromMask(out array.Builder) decoder {
	lists := out.(*array.ListBuilder)
	labels := lists.ValueBuilder().(*array.StringBuilder)
	return func(cell []byte) error {
		lists.Append(true)
		start := labels.Len()
		for mask := littleEndian(cell); mask != 0; mask &= mask - 1 {
			label, err := c.Label(bits.TrailingZeros64(mask))
			if err != nil {
				return err
			}
			if label != "" || labels.Len() > start { // a leading empty label leaves no trace in a SELECT
				labels.Append(label)
			}
		}
		return nil
	}
}

// inflateColumn reads a cell of a MariaDB COMPRESSED column.
func inflateColumn(buffer, cell []byte) ([]byte, error) {
	if len(cell) == 0 || cell[0] == 0 {
		return append(buffer, cell[min(len(cell), 1):]...), nil
	}
	return Inflate(buffer, cell)
}

// Inflate appends what MariaDB compressed: a header byte, the length, and zlib data.
func Inflate(buffer, compressed []byte) ([]byte, error) {
	const lengthSizeMask, noWrapper = 0x07, 0x08
	in := wire.Cursor{Rest: compressed}
	header := in.Uint(1)
	size := bigEndian(in.Bytes(int(header & lengthSizeMask)))
	var inflated io.Reader = flate.NewReader(bytes.NewReader(in.Rest))
	if header&noWrapper == 0 {
		var err error
		if inflated, err = zlib.NewReader(bytes.NewReader(in.Rest)); err != nil {
			return nil, fmt.Errorf("%w: %w", wire.ErrMalformed, err)
		}
	}
	out := bytes.NewBuffer(buffer)
	if _, err := io.CopyN(out, inflated, int64(size)); err != nil {
		return nil, fmt.Errorf("%w: compressed data is cut short", wire.ErrMalformed)
	}
	return out.Bytes(), nil
}
