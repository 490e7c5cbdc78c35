package mysql

import (
	"bytes"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"lakesync/cdc/mysql/ddl"
	"lakesync/cdc/mysql/values"
	"lakesync/schema"
)

// matchColumns tells how InnoDB matches a foreign key's column with the one that it refers to.
// InnoDB compares what it stores: texts by their collation, and all else by its bytes.
func (s *Source) matchColumns(child, parent ddl.Column, ofChild, ofParent schema.TypeOptions) (by schema.Collation, isComparable, converts bool) {
	childColumn, childErr := values.Describe(child, ofChild)
	parentColumn, parentErr := values.Describe(parent, ofParent)
	family := values.FamilyOf(child)
	if childErr != nil || parentErr != nil || childColumn.Type != parentColumn.Type || family != values.FamilyOf(parent) {
		return nil, false, false
	}
	storedAlike := child.Type == parent.Type && child.Length == parent.Length && child.Scale == parent.Scale && child.Unsigned == parent.Unsigned
	switch family {
	case values.Text:
		return s.matchTexts(child, parent)
	case values.Bytes: // InnoDB refuses a cascade that would have to pad or cut them
		return nil, true, false
	case values.Enum:
		return nil, slices.Equal(child.Labels, parent.Labels) && labelsTellNumbers(child), false
	case values.Integer, values.Decimal, values.Bit, values.Year, values.Date, values.DateTime, values.Timestamp, values.Time, values.UUID, values.Inet:
		return nil, storedAlike, false
	default: // among them floating point, where 0 matches -0
		return nil, false, false
	}
}

// labelsTellNumbers reports whether each of an ENUM's numbers, by which InnoDB matches, has a text of its own. That of 0 is empty.
func labelsTellNumbers(c ddl.Column) bool {
	distinct := slices.Compact(slices.Sorted(slices.Values(c.Labels)))
	return len(distinct) == len(c.Labels) && !slices.ContainsFunc(c.Labels, func(label string) bool {
		return label == "" || strings.Contains(label, ddl.UnknownLabel)
	})
}

func (s *Source) matchTexts(child, parent ddl.Column) (by schema.Collation, isComparable, converts bool) {
	name := s.sharedCollation(child.Encoding, parent.Encoding)
	if name == "" || !isEvaluable(child.Charset, name) {
		return nil, false, false
	}
	// InnoDB stores a CHAR with spaces at its end. Where those count, only MySQL takes them off again, and only between two CHARs.
	hasChar := child.Type == "char" || parent.Type == "char"
	if hasChar && !ignoresTrailingSpaces(name) && (s.mariaDB || child.Type != parent.Type) {
		return nil, false, false
	}
	// A VARCHAR gets those spaces from a CHAR, and a CHAR drops the ones that it gets.
	converts = hasChar && child.Type != parent.Type
	if isBinaryCollation(name) && !ignoresTrailingSpaces(name) {
		return nil, true, converts
	}
	known, ok := s.collations.Load(name)
	if !ok {
		known, _ = s.collations.LoadOrStore(name, s.newCollation(child.Charset, name))
	}
	return known.(*collation), true, converts
}

// matchingOf tells how "=" compares the texts of a column. Of two collations, the server takes a binary one.
func (s *Source) matchingOf(c ddl.Column) schema.Matching {
	if values.FamilyOf(c) != values.Text {
		return schema.Matching{}
	}
	by, isComparable, _ := s.matchTexts(c, c)
	return schema.Matching{Collation: by, IsWeak: by != nil && !isBinaryCollation(s.collationOf(c.Encoding)), IsUnknown: !isComparable}
}

// sharedCollation returns the full name of the collation of both columns, or "" if they differ or it is not known.
func (s *Source) sharedCollation(child, parent ddl.Encoding) string {
	childs, parents := s.collationOf(child), s.collationOf(parent)
	switch {
	case child.Charset != parent.Charset:
		return ""
	case childs == "": // the server refuses a foreign key between two collations
		return parents
	case parents == "" || childs == parents:
		return childs
	}
	return ""
}

// collationOf returns "" for a default that the server has not always had, or that a session can change.
// The definition may be from before an upgrade, or from a logged statement.
func (s *Source) collationOf(e ddl.Encoding) string {
	switch {
	case strings.HasPrefix(e.Collation, "uca1400"):
		return e.Charset + "_" + e.Collation
	case e.Collation != "":
		return e.Collation
	case s.mariaDB && !strings.HasPrefix(s.variables["version"], "10."):
		if slices.Contains(unicodeCharsets, e.Charset) {
			return ""
		}
	case !s.mariaDB && !strings.HasPrefix(s.variables["version"], "5.") && e.Charset == "utf8mb4":
		return ""
	}
	suffix, isSpecial := defaultCollations[e.Charset]
	if !isSpecial {
		suffix = "general_ci"
	}
	return e.Charset + "_" + suffix
}

// defaultCollations has those that are not general_ci, of the character sets below.
var defaultCollations = map[string]string{
	"latin1": "swedish_ci", "latin5": "turkish_ci", "swe7": "swedish_ci", "hp8": "english_ci",
	"euckr": "korean_ci", "gb2312": "chinese_ci", "gbk": "chinese_ci",
}

// The character sets in which no two codes stand for one character, so that the lake's text tells the source's.
var (
	unicodeCharsets = []string{"utf8mb4", "utf8mb3", "ucs2", "utf16", "utf16le", "utf32"}
	// Each code of the completeCharsets has a form in Unicode.
	completeCharsets = []string{"latin1", "latin2", "latin5", "latin7", "cp850", "cp852", "cp866", "koi8r", "koi8u", "keybcs2", "macce", "macroman"}
	// The lake has a question mark for some codes of the partialCharsets.
	partialCharsets = []string{"ascii", "cp1250", "cp1251", "cp1256", "cp1257", "greek", "geostd8", "hp8", "swe7", "euckr", "gb2312", "gbk"}
)

// isEvaluable reports whether the weights of the lake's texts tell which of the source's are equal.
func isEvaluable(charset, collation string) bool {
	switch collation {
	case "cp1251_bulgarian_ci", "cp1257_lithuanian_ci": // a code without a form in Unicode equals one that has
		return false
	case "latin2_czech_cs", "cp1250_czech_cs": // their weights come in several passes, which not all servers show apart
		return false
	}
	// MariaDB's weights of these count accents, which its comparison does not.
	return isTranslatable(charset) && !strings.HasSuffix(collation, "_ai_cs")
}

// isTranslatable reports whether a character set is one of the three kinds above.
func isTranslatable(charset string) bool {
	return slices.Contains(unicodeCharsets, charset) || slices.Contains(completeCharsets, charset) || slices.Contains(partialCharsets, charset)
}

func ignoresTrailingSpaces(collation string) bool {
	return !strings.Contains(collation, "_0900_") && !strings.Contains(collation, "_nopad_")
}

func isBinaryCollation(collation string) bool { return strings.HasSuffix(collation, "_bin") }

// mayMatchOthers reports whether some of a parent column's values could match a child's only as the lake has that.
func mayMatchOthers(column ddl.Column, keys arrow.Array) bool {
	texts, isText := keys.(*array.String)
	return isText && slices.Contains(partialCharsets, column.Charset) && bytes.IndexByte(texts.ValueBytes(), '?') >= 0
}
