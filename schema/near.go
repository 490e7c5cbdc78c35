package schema

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/xrash/smetrics"
)

// tolerance says how far apart two spellings may be, and still be taken for one name.
type tolerance struct {
	// substitutionFrom is the length from which a word with one wrong letter is the same word.
	substitutionFrom int
	// affixes makes address_2 a spelling of address and of address_1. Tables
	// come in such series, of which any member may be absent.
	affixes bool
	// fragments makes phone a spelling of phone_number.
	fragments bool
}

// A column that is missed may leak, so columns are given more room than tables.
var (
	exactLetters   = tolerance{}
	tableSpelling  = tolerance{substitutionFrom: 5}
	columnSpelling = tolerance{substitutionFrom: 4, affixes: true}
	// oneColumn is for a column that is named without wildcards, and so is expected to exist.
	oneColumn = tolerance{substitutionFrom: 3, affixes: true, fragments: true}
)

// Nearest returns the candidate that is most like a name, or "" if none is much like it.
func Nearest(name string, candidates []string) (nearest string) {
	least := 0.75
	for _, candidate := range candidates {
		if similarity := smetrics.JaroWinkler(strings.ToLower(name), strings.ToLower(candidate), 0.7, 4); similarity > least {
			nearest, least = candidate, similarity
		}
	}
	return nearest
}

// IsNear reports whether written looks like a misspelling of name.
func IsNear(written, name string) bool { return tableSpelling.isNear(written, name) }

func (t tolerance) isNear(written, name string) bool {
	a, b := splitWords(written), splitWords(name)
	whole := strings.Join(b, "")
	if strings.Join(a, "") == whole {
		return true
	}
	if t == exactLetters || len(whole) < 3 {
		return false
	}
	// Only the words that differ count, so that a long common prefix does not make shop_eu near to shop_us.
	for len(a) > 0 && len(b) > 0 && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for len(a) > 0 && len(b) > 0 && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	x, y := strings.Join(a, ""), strings.Join(b, "")
	switch {
	case x == "" || y == "":
		return t.affixes && len(x+y) <= 2
	case strings.Trim(x+y, "0123456789") == "":
		return t.affixes || strings.TrimLeft(x, "0") == strings.TrimLeft(y, "0")
	}
	return t.isTypo(x, y)
}

// isTypo reports whether two words differ by a slip of the hand, or as singular and plural.
func (t tolerance) isTypo(x, y string) bool {
	const twoSlipsFrom = 8
	x, y = bytePerLetter(strings.Replace(x, "ies", "ys", 1), strings.Replace(y, "ies", "ys", 1))
	length := max(len(x), len(y))
	if length-min(len(x), len(y)) > 2 {
		return false
	}
	// A substitution costs as much as a swap: one deletion and one insertion.
	switch smetrics.WagnerFischer(x, y, 1, 1, 2) {
	case 0, 1:
		return true
	case 2:
		return length >= t.substitutionFrom || slices.Equal(slices.Sorted(slices.Values([]byte(x))), slices.Sorted(slices.Values([]byte(y))))
	}
	return length >= twoSlipsFrom && smetrics.WagnerFischer(x, y, 1, 1, 1) <= 2
}

// bytePerLetter recodes two words for smetrics, which counts bytes.
func bytePerLetter(x, y string) (string, string) {
	alphabet := []rune(x + y)
	recode := func(word string) string {
		var coded []byte
		for _, letter := range word {
			coded = append(coded, byte(slices.Index(alphabet, letter)))
		}
		return string(coded)
	}
	return recode(x), recode(y)
}

// span is a part of a string, in bytes.
type span struct{ from, to int }

// wordSpans finds the words of a name. They end at a separator, before a capital that follows a small letter, and around digits.
func wordSpans(name string) (spans []span) {
	var last rune
	for i, c := range name {
		if isSeparator(c) {
			last = 0
			continue
		}
		if last == 0 || unicode.IsDigit(last) != unicode.IsDigit(c) || unicode.IsLower(last) && unicode.IsUpper(c) {
			spans = append(spans, span{from: i})
		}
		spans[len(spans)-1].to = i + utf8.RuneLen(c)
		last = c
	}
	return spans
}

func isSeparator(c rune) bool {
	return !unicode.IsLetter(c) && !unicode.IsDigit(c) && !unicode.IsMark(c)
}

// splitWords returns the words of a name in lower case.
func splitWords(name string) (words []string) {
	for _, s := range wordSpans(name) {
		words = append(words, strings.ToLower(name[s.from:s.to]))
	}
	return words
}
