package expression

import (
	"crypto/hmac"
	"crypto/md5"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"strings"
	"sync"
	"unicode"
	"unsafe"
)

const hmacFunction = "HMAC_SHA256"

func init() {
	define("MD5", "printable", func(_ *binder, args []*Value) (*Value, error) {
		return hashed(args[0], func(s string) string {
			sum := md5.Sum(bytesOf(s))
			return hexOf(sum[:])
		}), nil
	})
	define("SHA256", "printable", func(_ *binder, args []*Value) (*Value, error) {
		return hashed(args[0], func(s string) string {
			sum := sha256.Sum256(bytesOf(s))
			return hexOf(sum[:])
		}), nil
	})
	define(hmacFunction, "printable", func(b *binder, args []*Value) (*Value, error) {
		key := b.scope.Key
		if len(key) == 0 {
			return nil, errors.New("HMAC_SHA256 needs a key: give --hmac_key_file, or set LAKESYNC_HMAC_KEY")
		}
		macs := sync.Pool{New: func() any { return hmac.New(sha256.New, key) }}
		return hashed(args[0], func(s string) string {
			mac := macs.Get().(hash.Hash)
			defer macs.Put(mac)
			mac.Reset()
			mac.Write(bytesOf(s))
			return hexOf(mac.Sum(nil))
		}), nil
	})
	define("MASK", "printable, text?, text?, text?, text?", mask)
}

// bytesOf spares a copy for each row. A hash does not change its input.
func bytesOf(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }

func hexOf(sum []byte) string {
	var digits [2 * sha256.Size]byte
	return string(hex.AppendEncode(digits[:0], sum))
}

func hashed(v *Value, hash func(string) string) *Value {
	result := apply1(textType, v, total(hash))
	result.OneToOne, result.Hides = true, true
	return result
}

// keyCheck changes with the key. It tells no more of the key than any value that is hashed with it.
func keyCheck(key []byte) string {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte("lakesync key check"))
	return fmt.Sprintf("%.4x", mac.Sum(nil))
}

// mask is Spark's and Hive's function. Unlike theirs it also replaces the letters of scripts that have no case, as lower-case ones.
func mask(b *binder, args []*Value) (*Value, error) {
	const upper, lower, digit, other = 0, 1, 2, 3
	replacements := []rune{'X', 'x', 'n', 0} // zero keeps a character
	for i, arg := range args[1:] {
		character, isLiteral := literalOf[string](arg)
		if !arg.isConstant() || isLiteral && length(character) != 1 {
			return nil, errors.New("MASK takes a literal of one character, or NULL, for each of: upper case, lower case, digits, all others")
		}
		replacements[i] = append([]rune(character), 0)[0]
	}
	result := apply1(textType, b.toText(args[0]), total(func(s string) string {
		return strings.Map(func(r rune) rune {
			class := other
			switch {
			case unicode.IsUpper(r):
				class = upper
			case unicode.IsLetter(r), unicode.IsMark(r):
				class = lower
			case unicode.IsNumber(r):
				class = digit
			}
			if replacements[class] == 0 {
				return r
			}
			return replacements[class]
		}, s)
	}))
	result.Hides = true
	return result, nil
}

// MapText returns a value that is a function of a text. label tells the function from all others. A NULL stays NULL, unless it is to get the result for "".
func MapText(v *Value, label string, f func(string) string, isOneToOne, mapsNull bool) *Value {
	mapped, _ := (&binder{}).derive(label, []*Value{v}, func() (*Value, error) { // nothing here fails
		result := apply1(v.Type, v, total(f))
		if mapsNull {
			result.read = result.read.orElse(textLiteral(f("")).read)
		}
		result.OneToOne, result.Hides = isOneToOne, true
		return result, nil
	})
	return mapped
}
