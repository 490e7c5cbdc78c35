package mysql

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"lakesync/cdc/mysql/ddl"
	"lakesync/cdc/mysql/values"
	"lakesync/cdc/mysql/wire"
)

// charset returns the converter of a character set.
func (s *Source) charset(name string) *values.Charset {
	known, ok := s.charsets.Load(name)
	if !ok {
		known, _ = s.charsets.LoadOrStore(name, values.NewCharset(name, func(prefix []byte) (*values.Block, error) {
			return s.askBlock(name, prefix)
		}))
	}
	return known.(*values.Charset)
}

// askBlock has the server convert each code that is prefix and one more byte.
func (s *Source) askBlock(charset string, prefix []byte) (*values.Block, error) {
	var block values.Block
	codes := make([]string, len(block))
	for last := range codes {
		codes[last] = fmt.Sprintf("SELECT %d AS last, UNHEX('%x%02[1]x') AS code", last, prefix)
	}
	asText := fmt.Sprintf("CONVERT(CONVERT(code USING %s) USING utf8mb4)", ddl.Quote(charset))
	rows, err := s.pool.Query(s.life, fmt.Sprintf("SELECT %s, HEX(CONVERT(%[1]s USING %s)) = HEX(code) FROM (%s) codes ORDER BY last",
		asText, ddl.Quote(charset), strings.Join(codes, " UNION ALL ")))
	if err != nil {
		return nil, fmt.Errorf("look up the character set %s: %w", charset, err)
	}
	for last, row := range rows {
		r, size := utf8.DecodeRuneInString(row[0])
		if size == 0 {
			r = '?'
		}
		block[last] = values.Character{Rune: r, Exact: row[1] == "1"}
	}
	return &block, nil
}

// statementText converts a logged statement from its client's character set.
func (s *Source) statementText(sql []byte, collation uint64) (string, error) {
	if !slices.ContainsFunc(sql, func(b byte) bool { return b >= utf8.RuneSelf }) {
		return string(sql), nil
	}
	rows, err := s.pool.Query(s.life, fmt.Sprintf("SELECT CHARACTER_SET_NAME FROM information_schema.COLLATIONS WHERE ID = %d", collation))
	if err != nil || len(rows) == 0 || strings.HasPrefix(rows[0][0], "utf8") || rows[0][0] == "binary" {
		return string(sql), err
	}
	text, _, err := s.charset(rows[0][0]).Decode(nil, sql)
	return string(text), err
}

// printsBareDoubles reports whether the server prints the JSON number 20.0 as 20, as MySQL did
// before 8.0.4. The copy cannot put the fraction back, so the log has to leave it out too.
func (s *Source) printsBareDoubles() (bool, error) {
	if !strings.HasPrefix(s.variables["version"], "5.") {
		return false, nil
	}
	rows, err := s.pool.Query(s.life, "SELECT CAST('20.0' AS JSON)") // a fork may have taken over the change
	if err != nil {
		return false, fmt.Errorf("ask how JSON is printed: %w", err)
	}
	return rows[0][0] == "20", nil
}

var errLabelUnknown = errors.New("a row has an ENUM or SET label that the server does not reveal")

// labels returns the look-up of a column's labels, for use by the log alone.
// The server shows definitions in utf8mb3, with "?" for any other character,
// so such a label is learnt from a row that has it. Once one goroutine has looked
// a label up, any may.
func (t *table) labels(column ddl.Column, charset *values.Charset) func(place int) (string, error) {
	labels := slices.Clone(column.Labels)
	doubtful := make([]bool, len(labels))
	for i, label := range labels {
		doubtful[i] = strings.Contains(label, ddl.UnknownLabel) &&
			slices.Contains([]string{"utf8mb4", "utf16", "utf16le", "utf32", "gb18030", "binary"}, column.Charset)
	}
	return func(place int) (_ string, err error) {
		if place >= len(labels) {
			return "", errLabelUnknown
		}
		if doubtful[place] {
			if labels[place], err = t.findLabel(column, charset, place); err != nil {
				return "", err
			}
			doubtful[place] = false
		}
		return labels[place], nil
	}
}

func (t *table) findLabel(column ddl.Column, charset *values.Charset, place int) (string, error) {
	name, isSet := ddl.Quote(column.Name), column.Type == "set"
	has := fmt.Sprintf("%s + 0 = %d", name, place+1)
	if isSet {
		has = fmt.Sprintf("%s >> %d & 1", name, place)
	}
	rows, err := t.source.pool.Query(t.source.life,
		fmt.Sprintf("SELECT %s, %[1]s | 0 FROM %s WHERE %s LIMIT 1", name, quoteName(t.schema.Name), has))
	if len(rows) == 0 && (err == nil || wire.Code(err) != 0) {
		return "", errLabelUnknown
	} else if err != nil {
		return "", err
	}
	text, _, err := charset.Decode(nil, []byte(rows[0][0]))
	if err != nil {
		return "", fmt.Errorf("read the label 0x%x: %w; leave the column out with --excluding_columns", rows[0][0], err)
	} else if !isSet {
		return string(text), nil
	}
	mask, err := strconv.ParseUint(rows[0][1], 10, 64)
	members := strings.Split(string(text), ",")
	if i := len(members) - bits.OnesCount64(mask>>place); err == nil && i >= 0 {
		return members[i], nil
	}
	return "", errLabelUnknown
}
