package stats

import (
	"math"
	"slices"
	"unicode/utf8"

	"github.com/apache/iceberg-go"
)

// truncated returns bounds of at most so many characters, or bytes, that admit all that b does.
func (b bounds) truncated(t iceberg.Type, length int) bounds {
	switch t.(type) {
	case iceberg.StringType:
		return bounds{textPrefix(b.lower, length), textAbove(b.upper, length)}
	case iceberg.BinaryType:
		return bounds{b.lower[:min(len(b.lower), length)], binaryAbove(b.upper, length)}
	default:
		return b
	}
}

func textPrefix(text []byte, length int) []byte {
	end := 0
	for ; length > 0 && end < len(text); length-- {
		_, size := utf8.DecodeRune(text[end:])
		end += size
	}
	return text[:end]
}

// textAbove returns text if it is short enough, else a short text that sorts after it, or nil if there is none.
func textAbove(text []byte, length int) []byte {
	const firstSurrogate, afterSurrogates = 0xD800, 0xE000
	prefix := textPrefix(text, length)
	if len(prefix) == len(text) {
		return text
	}
	for len(prefix) > 0 {
		last, size := utf8.DecodeLastRune(prefix)
		prefix = prefix[:len(prefix)-size]
		if last == utf8.MaxRune || last == utf8.RuneError && size == 1 {
			continue
		}
		next := last + 1
		if next == firstSurrogate {
			next = afterSurrogates
		}
		return utf8.AppendRune(slices.Clone(prefix), next)
	}
	return nil
}

// binaryAbove is textAbove for bytes.
func binaryAbove(value []byte, length int) []byte {
	if len(value) <= length {
		return value
	}
	for i := length - 1; i >= 0; i-- {
		if value[i] < math.MaxUint8 {
			return append(slices.Clone(value[:i]), value[i]+1)
		}
	}
	return nil
}
