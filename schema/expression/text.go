package expression

import (
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/google/uuid"

	"lakesync/schema"
)

// maxText bounds the bytes of a text that a count from a row may make long.
const maxText = 16 << 20

var (
	errTooLong   = fmt.Errorf("the text would have more than %d bytes", maxText)
	errNotBase64 = errors.New("the text is not Base64")
	toTheEnd     = constantOf(longType, int64(math.MaxInt32))
)

// Places in a text count its code points, from 1.
func init() {
	define("||, CONCAT", "printable...", func(b *binder, args []*Value) (*Value, error) { return oneToOne(b.concatenate(args)), nil })
	define("CONCAT_WS", "text, printable...", func(b *binder, args []*Value) (*Value, error) { return b.join(args[0], args[1:]), nil })
	defineText("UPPER", textType, strings.ToUpper)
	defineText("LOWER", textType, strings.ToLower)
	defineText("CHAR_LENGTH, CHARACTER_LENGTH", intType, length)
	for name, trim := range map[string]func(string, string) string{"BTRIM": strings.Trim, "LTRIM": strings.TrimLeft, "RTRIM": strings.TrimRight} {
		define(name, "text, text?", func(_ *binder, args []*Value) (*Value, error) {
			return apply2(textType, args[0], optional(args, 1, textLiteral(" ")), func(s, characters string) (string, error) { return trim(s, characters), nil }), nil
		})
	}
	define("SUBSTR, SUBSTRING", "text, integer, integer?", func(_ *binder, args []*Value) (*Value, error) {
		return apply3(textType, args[0], args[1], optional(args, 2, toTheEnd), func(s string, from, count int64) (string, error) { return substring(s, from, count), nil }), nil
	})
	define("LEFT", "text, integer", func(_ *binder, args []*Value) (*Value, error) {
		return apply2(textType, args[0], args[1], func(s string, count int64) (string, error) { return s[:offset(s, count)], nil }), nil
	})
	define("RIGHT", "text, integer", func(_ *binder, args []*Value) (*Value, error) {
		return apply2(textType, args[0], args[1], func(s string, count int64) (string, error) { return s[offset(s, length(s)-max(count, 0)):], nil }), nil
	})
	define("OVERLAY", "text, text, integer, integer?", overlay)
	define("LOCATE", "text, text, integer?", func(_ *binder, args []*Value) (*Value, error) {
		return apply3(intType, args[0], args[1], optional(args, 2, constantOf(intType, int64(1))), locate), nil
	})
	define("INSTR", "text, text", func(_ *binder, args []*Value) (*Value, error) {
		return apply2(intType, args[0], args[1], func(s, needle string) (int64, error) { return locate(needle, s, 1) }), nil
	})
	for _, name := range []string{"LPAD", "RPAD"} {
		define(name, "text, integer, text", func(_ *binder, args []*Value) (*Value, error) {
			return apply3(textType, args[0], args[1], args[2], func(s string, width int64, padding string) (string, error) {
				return pad(s, width, padding, name == "LPAD")
			}), nil
		})
	}
	define("REPLACE", "text, text, text", func(_ *binder, args []*Value) (*Value, error) {
		return apply3(textType, args[0], args[1], args[2], replace), nil
	})
	define("REPEAT", "text, integer", func(_ *binder, args []*Value) (*Value, error) { return apply2(textType, args[0], args[1], repeat), nil })
	for name, has := range map[string]func(s, part string) bool{"STARTSWITH": strings.HasPrefix, "ENDSWITH": strings.HasSuffix} {
		define(name, "bytes, bytes", func(_ *binder, args []*Value) (*Value, error) {
			return apply2(booleanType, args[0], args[1], func(s, part string) (bool, error) { return has(s, part), nil }), nil
		})
	}
	define("TO_BASE64", "bytes", func(_ *binder, args []*Value) (*Value, error) {
		return oneToOne(apply1(textType, args[0], total(func(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }))), nil
	})
	define("FROM_BASE64", "text", func(b *binder, args []*Value) (*Value, error) {
		return b.toText(apply1(binaryType, args[0], fromBase64)), nil
	})
	define("FROM_BASE64_BINARY", "text", func(_ *binder, args []*Value) (*Value, error) { return apply1(binaryType, args[0], fromBase64), nil })
	define("UUID", "", func(*binder, []*Value) (*Value, error) {
		return volatile(newValue(textType, func(*cursor) (string, bool) { return uuid.NewString(), true })), nil
	})
}

func defineText[R any](names string, t schema.Type, f func(string) R) {
	define(names, "text", func(_ *binder, args []*Value) (*Value, error) { return apply1(t, args[0], total(f)), nil })
}

func volatile(v *Value) *Value {
	v.Volatile = true
	return v
}

func length(s string) int64 { return int64(utf8.RuneCountInString(s)) }

// offset returns the bytes of the first so many characters, or of all.
func offset(s string, characters int64) int {
	for at := range s {
		if characters <= 0 {
			return at
		}
		characters--
	}
	return len(s)
}

// substring counts a negative place from the end.
func substring(s string, from, count int64) string {
	if from < 0 {
		from += length(s) + 1
	}
	if from <= 0 {
		return ""
	}
	s = s[offset(s, from-1):]
	return s[:offset(s, count)]
}

func (b *binder) texts(values []*Value) (readers []reader[string]) {
	for _, v := range values {
		if v.joinsAs != "" {
			v = textLiteral(v.joinsAs)
		}
		readers = append(readers, readerOf[string](b.toText(v)))
	}
	return readers
}

func (b *binder) concatenate(parts []*Value) *Value {
	readers := b.texts(parts)
	return newValue(textType, func(c *cursor) (string, bool) {
		var buffer [64]byte
		joined := buffer[:0]
		for _, read := range readers {
			part, valid := read(c)
			if !valid {
				return "", false
			}
			joined = append(joined, part...)
		}
		return string(joined), true
	})
}

// join leaves out the parts that are NULL.
func (b *binder) join(separator *Value, parts []*Value) *Value {
	between, readers := readerOf[string](separator), b.texts(slices.DeleteFunc(parts, func(v *Value) bool { return v.joinsAs != "" }))
	return newValue(textType, func(c *cursor) (string, bool) {
		var present []string
		for _, read := range readers {
			if part, valid := read(c); valid {
				present = append(present, part)
			}
		}
		separator, valid := between(c)
		return strings.Join(present, separator), valid
	})
}

func overlay(_ *binder, args []*Value) (*Value, error) {
	type pair struct{ s, inserted string }
	texts := apply2(textType, args[0], args[1], func(s, inserted string) (pair, error) { return pair{s, inserted}, nil })
	count := optional(args, 3, apply1(intType, args[1], total(length)))
	return apply3(textType, texts, args[2], count, func(p pair, from, count int64) (string, error) {
		if from <= 0 || from > length(p.s) {
			return p.s, nil
		}
		at := offset(p.s, from-1)
		return p.s[:at] + p.inserted + p.s[at+offset(p.s[at:], count):], nil
	}), nil
}

func locate(needle, s string, from int64) (int64, error) {
	if from <= 0 || from > length(s)+1 {
		return 0, nil
	}
	rest := s[offset(s, from-1):]
	if before, _, found := strings.Cut(rest, needle); found {
		return from + length(before), nil
	}
	return 0, nil
}

func pad(s string, width int64, padding string, left bool) (string, error) {
	missing := width - length(s)
	switch {
	case width < 0, missing > 0 && padding == "":
		return "", errNoResult
	case missing <= 0:
		return s[:offset(s, width)], nil
	}
	padding, err := repeat(padding, (missing-1)/length(padding)+1)
	padding = padding[:offset(padding, missing)]
	if left {
		return padding + s, err
	}
	return s + padding, err
}

func replace(s, old, replacement string) (string, error) {
	switch {
	case old == "":
		return s, nil
	case strings.Count(s, old)*(len(replacement)-len(old)) > maxText:
		return "", errTooLong
	}
	return strings.ReplaceAll(s, old, replacement), nil
}

func repeat(s string, count int64) (string, error) {
	switch {
	case s == "" || count <= 0:
		return "", nil
	case count > maxText/int64(len(s)):
		return "", errTooLong
	}
	return strings.Repeat(s, int(count)), nil
}

func fromBase64(s string) (string, error) {
	decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(s, "=\r\n"))
	if err != nil {
		return "", errNotBase64
	}
	return string(decoded), nil
}
