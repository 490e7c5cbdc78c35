package mysql

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"lakesync/cdc/mysql/ddl"
	"lakesync/cdc/mysql/wire"
)

// collation is a schema.Collation whose keys are made of the server's own weights.
//
// Where a text's weights are those of its characters in a row, the server is asked for each block of
// characters once. A contraction, such as the Czech "ch", has weights of its own, so the server is
// asked for the whole of any text that may have one.
type collation struct {
	source        *Source
	charset, name string
	// levels counts the passes of a comparison: the first is for letters, the second for accents, the third for case.
	levels int
	// mayContract reports whether a character can be part of a contraction. It is nil if any can.
	mayContract func(rune) bool
	blocks      [(unicode.MaxRune + 1) / blockSize]atomic.Pointer[weightBlock]
}

const blockSize = 256

// weights has those of a text at each level of a collation.
type weights []string

// weightBlock has the weights of consecutive characters, and nil for each that may be part of a contraction.
type weightBlock [blockSize]weights

// levelSeparator is lower than any weight of a collation with several levels.
const levelSeparator = "\x00\x00"

var (
	// MySQL left the contractions out when it took over Unicode's default order.
	uncontracted = regexp.MustCompile(`^[^_]+_(general|general_mysql500|general1400_as|unicode|unicode_520|0900_a[is])(_nopad)?_c[is]$`)
	defaultOrder = regexp.MustCompile(`^[^_]+_uca1400(_nopad)?_(ai_ci|as_ci|as_cs)$`)
)

func (s *Source) newCollation(charset, name string) *collation {
	c := &collation{source: s, charset: charset, name: name, levels: levelsOf(name, s.mariaDB)}
	switch {
	case uncontracted.MatchString(name) || charset == "latin1" || charset == "gbk":
		c.mayContract = func(rune) bool { return false }
	case defaultOrder.MatchString(name):
		c.mayContract = contractsByDefault
	}
	return c
}

// contractsByDefault holds for at least one character of each contraction in Unicode's default order.
func contractsByDefault(r rune) bool {
	const middleDot, greekAnoTeleia = 0xB7, 0x387
	return r == middleDot || r == greekAnoTeleia || unicode.In(r, unicode.Mark, unicode.Logical_Order_Exception)
}

func levelsOf(name string, mariaDB bool) int {
	switch {
	case strings.HasSuffix(name, "_as_cs_ks"):
		return 4
	case strings.HasSuffix(name, "_as_cs"):
		return 3
	case strings.HasSuffix(name, "_as_ci") && !strings.Contains(name, "_general"), mariaDB && strings.HasSuffix(name, "_w2"):
		return 2
	}
	return 1
}

// ID implements schema.Collation. Another version of the server may have other weights.
func (c *collation) ID() string { return c.name + " of " + c.source.variables["version"] }

// Keys implements schema.Collation.
func (c *collation) Keys(texts *array.String) (*array.Binary, error) {
	keys := array.NewBinaryBuilder(memory.DefaultAllocator, arrow.BinaryTypes.Binary)
	keys.Reserve(texts.Len())
	keys.ReserveData((2*len(texts.ValueBytes()) + len(levelSeparator)*texts.Len()) * c.levels) // most weights have two bytes
	appendKey := appendTrimmed
	if !isBinaryCollation(c.name) {
		w, err := c.newWeigher(texts)
		if err != nil {
			return nil, fmt.Errorf("look up the collation %s: %w", c.name, err)
		}
		appendKey = w.appendKey
	}
	var key []byte
	for row := range texts.Len() {
		if texts.IsNull(row) {
			keys.AppendNull()
			continue
		}
		key = appendKey(key[:0], texts.Value(row))
		keys.Append(key)
	}
	return keys.NewBinaryArray(), nil
}

func appendTrimmed(key []byte, text string) []byte {
	return append(key, strings.TrimRight(text, " ")...)
}

// weigher makes the keys of some texts, for which it has asked the server all that it needs.
type weigher struct {
	collation *collation
	// whole has the texts that may have a contraction.
	whole map[string]weights
	// padding is the weights of a space, or nil if a space at the end counts.
	padding weights
	// ascii has, for each level, the weights of those ASCII characters that have two bytes there, and else zero.
	// Most keys are made of nothing else.
	ascii [][utf8.RuneSelf]uint16
}

func (c *collation) newWeigher(texts *array.String) (*weigher, error) {
	w := &weigher{collation: c, whole: map[string]weights{}}
	var asked []string
	for row := range texts.Len() {
		text := texts.Value(row)
		isWhole, err := c.needsWhole(text)
		if err != nil {
			return nil, err
		}
		if isWhole && w.whole[text] == nil {
			w.whole[text] = weights{}
			asked = append(asked, text)
		}
	}
	answers, err := c.ask(asked)
	if err != nil {
		return nil, err
	}
	for i, text := range asked {
		w.whole[text] = answers[i]
	}
	first, err := c.block(0)
	if err != nil {
		return nil, err
	}
	if ignoresTrailingSpaces(c.name) {
		w.padding = first[' ']
	}
	w.ascii = make([][utf8.RuneSelf]uint16, c.levels)
	for r := range utf8.RuneSelf {
		for level, weight := range first[r] {
			if len(weight) == 2 {
				w.ascii[level][r] = binary.BigEndian.Uint16([]byte(weight))
			}
		}
	}
	return w, nil
}

// needsWhole reports whether a text may have a contraction. If not, the blocks of its characters are at hand afterwards.
func (c *collation) needsWhole(text string) (bool, error) {
	if c.mayContract == nil {
		return true, nil
	}
	for _, r := range text {
		if r < utf8.RuneSelf {
			continue
		}
		block, err := c.block(r / blockSize)
		if err != nil || block[r%blockSize] == nil {
			return true, err
		}
	}
	return false, nil
}

func (w *weigher) appendKey(key []byte, text string) []byte {
	whole := w.whole[text]
	for level := range w.collation.levels {
		if level > 0 {
			key = append(key, levelSeparator...)
		}
		start := len(key)
		if whole != nil {
			key = append(key, whole[level]...)
		} else {
			key = w.appendCharacters(key, text, level)
		}
		// Characters other than the space may have its weight, such as the no-break space.
		for w.padding != nil && w.padding[level] != "" && bytes.HasSuffix(key[start:], []byte(w.padding[level])) {
			key = key[:len(key)-len(w.padding[level])]
		}
	}
	return key
}

func (w *weigher) appendCharacters(key []byte, text string, level int) []byte {
	ascii := &w.ascii[level]
	for _, r := range text {
		if r < utf8.RuneSelf && ascii[r] != 0 {
			key = binary.BigEndian.AppendUint16(key, ascii[r])
		} else {
			key = append(key, w.collation.blocks[r/blockSize].Load()[r%blockSize][level]...)
		}
	}
	return key
}

func (c *collation) block(number rune) (*weightBlock, error) {
	block := c.blocks[number].Load()
	if block != nil {
		return block, nil
	}
	characters := make([]string, blockSize)
	for i := range characters {
		characters[i] = string(number*blockSize + rune(i))
	}
	answers, err := c.ask(characters)
	if err != nil {
		return nil, err
	}
	block = new(weightBlock)
	for i, answer := range answers {
		if c.mayContract == nil || !c.mayContract(number*blockSize+rune(i)) {
			block[i] = answer
		}
	}
	c.blocks[number].Store(block)
	return block, nil
}

// ask has the server weigh texts. It reads no table.
func (c *collation) ask(texts []string) ([]weights, error) {
	var answers []weights
	for len(answers) < len(texts) {
		var items []string
		size := 0
		for _, text := range texts[len(answers):] {
			items = c.appendQuestions(items, text)
			size += 2 * len(text) * c.levels // in hexadecimal
			if len(items) >= mostSelected || size >= enoughSelectedBytes {
				break
			}
		}
		rows, err := c.source.pool.Query(c.source.life, "SELECT "+strings.Join(items, ", "))
		if err != nil {
			return nil, err
		}
		answers = c.appendAnswers(answers, rows[0])
	}
	return answers, nil
}

// asksByLevel is for MariaDB, which puts nothing between a text's levels.
func (c *collation) asksByLevel() bool { return c.source.mariaDB && c.levels > 1 }

func (c *collation) appendQuestions(items []string, text string) []string {
	collated := fmt.Sprintf("CONVERT(%s USING %s) COLLATE %s", textLiteral(c.charset, text), ddl.Quote(c.charset), ddl.Quote(c.name))
	if !c.asksByLevel() {
		return append(items, "WEIGHT_STRING("+collated+") AS w")
	}
	for level := range c.levels {
		items = append(items, fmt.Sprintf("WEIGHT_STRING(%s LEVEL %d) AS w", collated, level+1))
	}
	return items
}

func (c *collation) appendAnswers(answers []weights, cells []string) []weights {
	if c.asksByLevel() {
		return slices.AppendSeq(answers, slices.Chunk(weights(cells), c.levels))
	}
	for _, cell := range cells {
		answers = append(answers, splitLevels(cell, c.levels))
	}
	return answers
}

// splitLevels takes MySQL's weights apart. Where there are several levels, each weight has two bytes.
func splitLevels(all string, levels int) weights {
	split := make(weights, levels)
	level, start := 0, 0
	for at := 0; at < len(all) && level < levels-1; at += len(levelSeparator) {
		if strings.HasPrefix(all[at:], levelSeparator) {
			split[level] = all[start:at]
			level, start = level+1, at+len(levelSeparator)
		}
	}
	split[level] = all[start:]
	return split
}

// textLiteral spells a text of the lake as the source has it. A character set that ends at U+FFFF holds
// a later character as a pair of surrogates.
func textLiteral(charset, text string) string {
	if charset != "utf8mb3" && charset != "ucs2" {
		return wire.Literal(text)
	}
	var spelled []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		if utf16.IsSurrogate(rune(unit)) {
			spelled = append(spelled, 0xED, 0x80|byte(unit>>6)&0x3F, 0x80|byte(unit)&0x3F)
		} else {
			spelled = utf8.AppendRune(spelled, rune(unit))
		}
	}
	return fmt.Sprintf("_utf8mb3 X'%x'", spelled)
}
