package schema

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
)

// SplitList splits a comma list and trims its items. Commas inside brackets
// of any kind belong to their item, as in "bucket(16,id)".
func SplitList(list string) []string {
	var items []string
	depth, start := 0, 0
	add := func(end int) {
		if item := strings.TrimSpace(list[start:end]); item != "" {
			items = append(items, item)
		}
		start = end + 1
	}
	for i, c := range list {
		switch c {
		case '(', '[', '{':
			depth++
		case ')', ']', '}':
			depth--
		case ',':
			if depth <= 0 {
				add(i)
			}
		}
	}
	add(len(list))
	return items
}

// Enumerate lists names for a message, cutting a long list short.
func Enumerate(names []string) string {
	const most = 8
	switch {
	case len(names) == 0:
		return "none"
	case len(names) > most:
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// Count spells a number of things for people.
func Count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(int64(n)) + " " + noun
}

// WithUnicodeSpaces makes each \s of a regular expression match all that strings.TrimSpace takes for a space.
// Text that users paste from a web page, or type with a Chinese input method, has other spaces than ASCII's.
func WithUnicodeSpaces(pattern string) string {
	return strings.ReplaceAll(pattern, `\s`, `[\s\v\x{85}\pZ]`)
}
