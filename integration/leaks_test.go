package integration

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/twmb/avro/ocf"
)

// lacks fails if a text is in what some runs have printed, or in any file that runs leave: those of old snapshots and of the cache too.
func (f *fixture) lacks(text string, runs ...*process) error {
	var found []error
	search := func(place string, content []byte) {
		for _, spelling := range spellingsOf(text) {
			if at := bytes.Index(content, []byte(spelling)); at >= 0 {
				found = append(found, fmt.Errorf("%s has %q", place, content[max(at-150, 0):min(at+50, len(content))]))
			}
		}
	}
	for _, p := range runs {
		search("the output", []byte(p.stdout.String()+p.stderr.String()))
	}
	err := filepath.WalkDir(f.dir, func(path string, entry fs.DirEntry, err error) error {
		isInput := filepath.Dir(path) == f.dir && filepath.Ext(path) != ".prom"
		if err != nil || entry.IsDir() || isInput {
			return err
		}
		content, err := os.ReadFile(path)
		search(path, append(append([]byte(path), content...), unpacked(path, content)...))
		return err
	})
	return errors.Join(append(found, err)...)
}

// spellingsOf has the text itself, its hex digits, and what Base64 makes of it at each of the three alignments.
func spellingsOf(text string) []string {
	digits := hex.EncodeToString([]byte(text))
	spellings := []string{text, digits, strings.ToUpper(digits)}
	for skipped := range 3 {
		whole := text[skipped:]
		spellings = append(spellings, base64.StdEncoding.EncodeToString([]byte(whole[:len(whole)/3*3])))
	}
	return spellings
}

// unpacked returns the values in a compressed file. One that a kill has cut short has none.
func unpacked(path string, content []byte) (values []byte) {
	switch filepath.Ext(path) {
	case ".parquet":
		table, err := pqarrow.ReadTable(context.Background(), bytes.NewReader(content), nil, pqarrow.ArrowReadProperties{}, memory.DefaultAllocator)
		if err != nil {
			return nil
		}
		for batches := array.NewTableReader(table, 0); batches.Next(); {
			values = fmt.Append(values, batches.RecordBatch().Columns())
		}
	case ".avro":
		container, err := ocf.NewReader(bytes.NewReader(content))
		for err == nil {
			var record any
			if err = container.Decode(&record); !errors.Is(err, io.EOF) {
				values = fmt.Appendf(values, "%s", record)
			}
		}
	}
	return values
}
