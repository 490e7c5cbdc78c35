package transform

import (
	"crypto"
	_ "crypto/md5" // for the hashes that a mask may name
	_ "crypto/sha1"
	_ "crypto/sha256"
	_ "crypto/sha512"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"

	"lakesync/schema"
	"lakesync/schema/expression"
)

// Mask is one of Debezium's column.mask and column.truncate keys.
type Mask struct {
	// Columns matches "database.table.column", in any case.
	Columns *schema.Pattern
	// Name is the key without its salt.
	Name string

	kind maskKind
	// label tells the mask from all others. It has the salt.
	label string
	apply func(string) string
}

// maskKind orders the masks. A column that several match gets the one that hides most.
type maskKind int

const (
	asterisks maskKind = iota
	hashing
	truncating
)

var (
	lengthKey = regexp.MustCompile(`^column\.(mask\.with|truncate\.to)\.(\d{1,6})\.chars$`)
	hashKey   = regexp.MustCompile(`^(column\.mask\.hash\.(v2\.)?([^.]+))\.with\.salt\.(.+)$`)
	hashes    = map[string]crypto.Hash{"MD5": crypto.MD5, "SHA-1": crypto.SHA1, "SHA-224": crypto.SHA224, "SHA-256": crypto.SHA256, "SHA-384": crypto.SHA384, "SHA-512": crypto.SHA512}
)

// ParseMask takes a key without "debezium.", and its comma list of patterns.
func ParseMask(key, columns string) (m Mask, err error) {
	m = Mask{Name: key, label: key}
	if parts := lengthKey.FindStringSubmatch(key); parts != nil {
		length, _ := strconv.Atoi(parts[2]) // it is a few digits
		m.kind, m.apply = truncating, func(s string) string { return fmt.Sprintf("%.*s", length, s) }
		if stars := strings.Repeat("*", length); parts[1] == "mask.with" {
			m.kind, m.apply = asterisks, func(string) string { return stars }
		}
	} else if parts := hashKey.FindStringSubmatch(key); parts != nil && hashes[strings.ToUpper(parts[3])] != 0 {
		m.Name, m.kind, m.apply = parts[1], hashing, saltedHash(hashes[strings.ToUpper(parts[3])], parts[4], parts[2] == "")
	} else {
		return m, errors.New("there are column.mask.with.N.chars, column.truncate.to.N.chars and column.mask.hash[.v2].HASH.with.salt.SALT, " +
			"where HASH is MD5, SHA-1, SHA-224, SHA-256, SHA-384 or SHA-512")
	}
	m.Name = "debezium." + m.Name
	m.Columns, err = schema.ParsePattern(m.Name, "(?i)"+strings.Join(schema.SplitList(columns), "|"))
	return m, err
}

func saltedHash(algorithm crypto.Hash, salt string, serializes bool) func(string) string {
	return func(s string) string {
		h := algorithm.New()
		h.Write([]byte(salt))
		if serializes {
			h.Write(serialized(s))
		} else {
			h.Write([]byte(s))
		}
		return hex.EncodeToString(h.Sum(nil))
	}
}

// serialized returns what Java's ObjectOutputStream writes for a text, which is what the first version of the hash takes.
func serialized(s string) []byte {
	var content []byte
	for _, unit := range utf16.Encode([]rune(s)) {
		switch {
		case unit != 0 && unit < 0x80:
			content = append(content, byte(unit))
		case unit < 0x800:
			content = append(content, 0xc0|byte(unit>>6), 0x80|byte(unit&0x3f))
		default:
			content = append(content, 0xe0|byte(unit>>12), 0x80|byte(unit>>6&0x3f), 0x80|byte(unit&0x3f))
		}
	}
	const header, short, long = "\xac\xed\x00\x05", "t", "|"
	if len(content) > math.MaxUint16 {
		return append(binary.BigEndian.AppendUint64([]byte(header+long), uint64(len(content))), content...)
	}
	return append(binary.BigEndian.AppendUint16([]byte(header+short), uint16(len(content))), content...)
}

// maskColumn returns a column's value under the mask that is for it, and that mask, or nil.
func maskColumn(masks []Mask, table schema.Name, column expression.Named) (*expression.Value, *Mask, error) {
	prefix := table.Original().String() + "."
	for _, m := range slices.SortedStableFunc(slices.Values(masks), func(a, b Mask) int { return int(a.kind - b.kind) }) {
		matches, err := m.Columns.Match(prefix + column.Name)
		if err != nil {
			return nil, nil, err
		}
		switch isWildcard, _ := m.Columns.Match(prefix + "\x00"); {
		case !matches:
		case column.Type.Kind == schema.String:
			return expression.MapText(column.Value, m.label, m.apply, m.kind == hashing, m.kind == asterisks), &m, nil
		// Debezium passes over such a column in silence, which only a pattern for all columns can mean.
		case !isWildcard:
			return nil, nil, fmt.Errorf("%s is for texts, and %s is of type %s; mask it with --projection", m.Name, column.Name, column.Type)
		}
	}
	return column.Value, nil, nil
}
