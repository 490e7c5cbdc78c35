package values

import (
	"bytes"
	"math/bits"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"lakesync/cdc/mysql/wire"
)

// decimalFromText reads a decimal as MySQL prints it, which is with all the
// fraction digits of its column.
func decimalFromText(out array.Builder) decoder {
	numbers, ok := out.(*array.Decimal128Builder)
	if !ok {
		next := store(out)
		return func(text []byte) error { return next(trimZeroFill(text)) }
	}
	return func(text []byte) error {
		var high, low uint64
		for _, c := range text {
			if digit := uint64(c - '0'); digit <= 9 {
				over, product := bits.Mul64(low, 10)
				var carry uint64
				low, carry = bits.Add64(product, digit, 0)
				high = high*10 + over + carry
			}
		}
		n := decimal128.New(int64(high), low)
		if len(text) > 0 && text[0] == '-' {
			n = n.Negate()
		}
		numbers.Append(n)
		return nil
	}
}

func trimZeroFill(digits []byte) []byte {
	for len(digits) > 1 && digits[0] == '0' && digits[1] != '.' {
		digits = digits[1:]
	}
	return digits
}

// A packed decimal holds nine digits in four bytes, and the digits left over
// at either end in as few bytes as they need.
const groupDigits = 9

var groupSizes = [groupDigits + 1]int{0, 1, 1, 2, 2, 3, 3, 4, 4, 4}

func packedDecimalSize(precision, scale int) int {
	size := func(digits int) int { return digits/groupDigits*4 + groupSizes[digits%groupDigits] }
	return size(precision-scale) + size(scale)
}

// appendPackedDecimal prints a decimal of the binlog or of a JSON document.
func appendPackedDecimal(text, packed []byte, precision, scale int) ([]byte, error) {
	if scale > precision || len(packed) == 0 || len(packed) < packedDecimalSize(precision, scale) {
		return nil, wire.ErrMalformed
	}
	// The first bit is set unless the number is negative; then all others are inverted.
	negative := packed[0]&0x80 == 0
	var invert byte
	if negative {
		invert = 0xFF
	}
	signBit := byte(0x80)
	var scratch [96]byte
	digits := append(scratch[:0], '0')
	group := func(count int) {
		var v uint64
		for _, b := range packed[:groupSizes[count]] {
			v, signBit = v<<8|uint64(b^invert^signBit), 0
		}
		digits, packed = appendDigits(digits, v, count), packed[groupSizes[count]:]
	}

	whole := precision - scale
	group(whole % groupDigits)
	for range whole / groupDigits {
		group(groupDigits)
	}
	if scale > 0 {
		digits = append(digits, '.')
	}
	for left := scale; left > 0; left -= groupDigits {
		group(min(left, groupDigits))
	}
	if negative && bytes.ContainsAny(digits, "123456789") {
		text = append(text, '-')
	}
	return append(text, trimZeroFill(digits)...), nil
}

// appendDigits appends the last count digits of v.
func appendDigits(text []byte, v uint64, count int) []byte {
	start := len(text)
	text = append(text, "000000000"[:count]...)
	for i := len(text) - 1; i >= start; i-- {
		text[i], v = byte('0'+v%10), v/10
	}
	return text
}
