package documents

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"math"
	"math/big"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// IDKind is what the ids of a collection are like, going by the first that a job has met. Its text is part of the stored state.
type IDKind string

// The kinds of id. That of a collection without documents is empty.
const (
	TextIDs  IDKind = "text"
	OtherIDs IDKind = "other"
)

// KindOf returns that of a collection whose first id is given.
func KindOf(id Value) IDKind {
	if isText(id) {
		return TextIDs
	}
	return OtherIDs
}

func isText(v Value) bool { return v.Type == bsoncore.TypeString || v.Type == bsoncore.TypeSymbol }

// IDFormat writes ids as texts. Two ids have one text exactly if MongoDB takes them for equal: 1 and 1.0 are one id, and 1 and "1" are two.
//
// Paimon writes both 1 and "1" as 1. To give Paimon's keys wherever those are right, the collection's usual kind of id keeps that text, and the other kind gives way.
type IDFormat struct {
	Kind IDKind
	// WrapsObjectIDs writes an ObjectId as JSON, and not as its bare digits.
	WrapsObjectIDs bool
}

// Append adds the text of an id.
func (f IDFormat) Append(out []byte, id Value) []byte {
	switch {
	case isText(id) && f.isMistakable(StringBytes(id)):
		return appendQuoted(out, StringBytes(id))
	case isText(id):
		return append(out, StringBytes(id)...)
	case f.Kind == TextIDs:
		return append(AppendKey(append(out, `{"_id":`...), id), '}')
	case id.Type == bsoncore.TypeObjectID && !f.WrapsObjectIDs:
		return hex.AppendEncode(out, id.Data)
	}
	return AppendKey(out, id)
}

// isMistakable reports whether a bare text could be that of another id.
func (f IDFormat) isMistakable(text []byte) bool {
	const objectIDDigits = 24
	if f.Kind == TextIDs {
		return bytes.HasPrefix(text, []byte(`"`)) || bytes.HasPrefix(text, []byte(`{"_id":`))
	}
	return len(text) == objectIDDigits && len(bytes.Trim(text, "0123456789abcdef")) == 0 || json.Valid(text)
}

// AppendKey adds a value as JSON that is the same exactly for the values that MongoDB takes for equal, collations aside.
func AppendKey(out []byte, v Value) []byte { return canonical.Append(out, v) }

// appendCanonicalNumber writes a number in the first of these types that holds it exactly: a 64-bit integer, a double, a decimal.
func appendCanonicalNumber(out []byte, v Value) []byte {
	switch v.Type {
	case bsoncore.TypeDouble:
		return appendCanonicalDouble(out, v.Double())
	case bsoncore.TypeDecimal128:
		return appendCanonicalDecimal(out, bson.NewDecimal128(v.Decimal128()))
	default:
		return strconv.AppendInt(out, v.AsInt64(), 10)
	}
}

func appendCanonicalDouble(out []byte, f float64) []byte {
	if f == math.Trunc(f) && -(1<<63) <= f && f < 1<<63 {
		return strconv.AppendInt(out, int64(f), 10)
	}
	return appendDouble(out, f)
}

func appendCanonicalDecimal(out []byte, d bson.Decimal128) []byte {
	digits, exponent, err := d.BigInt()
	if err != nil && d.IsNaN() {
		return appendDouble(out, math.NaN())
	} else if err != nil {
		return appendDouble(out, math.Inf(d.IsInf()))
	}
	exact, _ := new(big.Rat).SetString(digits.String() + "e" + strconv.Itoa(exponent))
	if exact.IsInt() && exact.Num().IsInt64() {
		return strconv.AppendInt(out, exact.Num().Int64(), 10)
	}
	if f, isExact := exact.Float64(); isExact {
		return appendDouble(out, f)
	}
	significant := strings.TrimRight(digits.String(), "0")
	return appendWrapped(out, "$numberDecimal", significant+"E"+strconv.Itoa(exponent+len(digits.String())-len(significant)))
}
