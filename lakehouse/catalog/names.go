package catalog

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// directoryName keeps a name to one level of a path, and free of what readers
// take for the syntax of a URL. As in MySQL's own files, "/" becomes "@002f".
func directoryName(name string) string {
	var escaped strings.Builder
	for i, r := range name {
		if r < ' ' || strings.ContainsRune(`@/\:?#%`, r) || r == '.' && i == 0 {
			fmt.Fprintf(&escaped, "@%04x", r)
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.String()
}

var escapedRune = regexp.MustCompile(`@[0-9a-f]{4}`)

// subdirectories returns the names that the directories in dir stand for.
func (d disk) subdirectories(dir string) (names []string, err error) {
	entries, err := d.list(dir)
	for _, entry := range entries {
		name := escapedRune.ReplaceAllStringFunc(entry.Name(), func(escaped string) string {
			r, _ := strconv.ParseInt(escaped[1:], 16, 32)
			return string(rune(r))
		})
		if entry.IsDir() && directoryName(name) == entry.Name() {
			names = append(names, name)
		}
	}
	return names, err
}

// Databases lists those of a warehouse directory.
func Databases(ctx context.Context, warehouse string) ([]string, error) {
	return newDisk(ctx, warehouse).subdirectories(warehouse)
}
