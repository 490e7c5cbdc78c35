package values

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"lakesync/cdc/mysql/ddl"
	"lakesync/schema"
)

func isASCII(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf })
}

// keepsCharacters reports whether a text is known to read the same in the new column's character set.
func (c Change) keepsCharacters(text string) bool {
	switch c.Next.Charset {
	case c.Old.Charset, "utf8mb4":
		return true
	case "utf8mb3":
		return !strings.ContainsFunc(text, func(r rune) bool { return r > 0xFFFF })
	case "swe7", "binary", "":
		return false
	}
	return isASCII(text)
}

func (c Change) toText() converter {
	text, isNumber := c.numberText(), FamilyOf(c.Old) != Text && FamilyOf(c.Old) != Enum
	if FamilyOf(c.Old) == Enum {
		text = func(in arrow.Array) func(int) string { return in.(*array.String).Value }
	}
	if text == nil || c.Old.Zerofill || c.To.Kind != schema.String {
		return c.unchanged()
	}
	return func(in arrow.Array, out array.Builder) func(int) bool {
		value, texts := text(in), out.(*array.StringBuilder)
		return func(row int) bool {
			whole := value(row)
			fitted, fits := c.fitText(whole)
			if c.Next.Type == "char" {
				texts.Append(strings.TrimRight(fitted, " "))
			} else {
				texts.Append(fitted)
			}
			return fits && c.keepsCharacters(whole) && (!isNumber || fitted == whole)
		}
	}
}

// fitText cuts a text to the new column's characters. A TEXT counts bytes, so it fails where one may have to be cut.
func (c Change) fitText(text string) (fitted string, sure bool) {
	if capacity := ddl.Capacity(c.Next); capacity > 0 {
		bytes := len(text)
		if !strings.HasPrefix(c.Next.Charset, "utf8") {
			bytes = utf8.RuneCountInString(text) * ddl.WidestChar(c.Next.Charset)
		}
		return text, int64(bytes) <= capacity
	}
	if len(text) <= c.Next.Length {
		return text, true
	}
	left := c.Next.Length
	for end := range text {
		if left == 0 {
			return text[:end], true
		}
		left--
	}
	return text, true
}

func (c Change) toBytes() converter {
	isUTF8 := FamilyOf(c.Old) == Text && strings.HasPrefix(c.Old.Charset, "utf8") && c.Old.Type != "char" && c.From.Kind == schema.String
	if FamilyOf(c.Old) != Bytes && !isUTF8 {
		return nil
	}
	return func(in arrow.Array, out array.Builder) func(int) bool {
		return func(row int) bool {
			var value []byte
			if texts, isText := in.(*array.String); isText {
				value = []byte(texts.Value(row))
			} else {
				value = in.(*array.Binary).Value(row)
			}
			sure := !isUTF8 || isASCII(string(value)) // a literal is in its session's character set
			if capacity := ddl.Capacity(c.Next); capacity > 0 {
				sure = sure && int64(len(value)) <= capacity
			} else {
				value = value[:min(len(value), c.Next.Length)]
			}
			if c.Next.Type == "binary" {
				value = appendPadded(nil, value, c.Next.Length)
			}
			out.(*array.BinaryBuilder).Append(value)
			return sure
		}
	}
}

// labelPlaces returns that of each new label, or nil if the server might take one label for another. It matches them by their collation.
func (c Change) labelPlaces() map[string]int {
	places, folded := map[string]int{}, map[string]bool{}
	for i, label := range c.Next.Labels {
		// A strict session refuses labels that its collation cannot tell apart.
		if folded[strings.ToLower(label)] || !isASCII(label) && !c.Dialect.IsStrict() || strings.Contains(label, ddl.UnknownLabel) {
			return nil
		}
		places[label], folded[strings.ToLower(label)] = i, true
	}
	return places
}

func (c Change) toEnum() converter {
	places := c.labelPlaces()
	if places == nil || FamilyOf(c.Old) != Enum && (FamilyOf(c.Old) != Text || !c.isText()) {
		return c.unchanged()
	}
	return func(in arrow.Array, out array.Builder) func(int) bool {
		return func(row int) bool {
			label := in.(*array.String).Value(row)
			out.(*array.StringBuilder).Append(label)
			_, isLabel := places[label]
			return isLabel || label == "" // what an invalid label leaves stays so
		}
	}
}

func (c Change) toSet() converter {
	places := c.labelPlaces()
	hasEmptyLabel := slices.Contains(c.Old.Labels, "") || slices.Contains(c.Next.Labels, "")
	if places == nil || hasEmptyLabel || FamilyOf(c.Old) != Set && (FamilyOf(c.Old) != Text || !c.isText()) {
		return c.unchanged()
	}
	return func(in arrow.Array, out array.Builder) func(int) bool {
		lists := out.(*array.ListBuilder)
		return func(row int) bool {
			labels := labelsAt(in, row)
			slices.SortFunc(labels, func(a, b string) int { return places[a] - places[b] })
			lists.Append(true)
			for _, label := range slices.Compact(labels) {
				if _, isLabel := places[label]; !isLabel {
					return false
				}
				lists.ValueBuilder().(*array.StringBuilder).Append(label)
			}
			return true
		}
	}
}

// labelsAt reads a list, or a comma list in a text.
func labelsAt(in arrow.Array, row int) (labels []string) {
	lists, isList := in.(*array.List)
	if !isList {
		if text := in.(*array.String).Value(row); text != "" {
			return strings.Split(text, ",")
		}
		return nil
	}
	for i, end := lists.ValueOffsets(row); i < end; i++ {
		labels = append(labels, lists.ListValues().(*array.String).Value(int(i)))
	}
	return labels
}
