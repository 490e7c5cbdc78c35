package store

import (
	"fmt"
	"io"
	"math"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ReadUserFile returns a local file that a user wrote. A byte-order mark is
// removed and the text after it turned into UTF-8; any other file is returned as it is.
func ReadUserFile(path string) ([]byte, error) {
	return ReadUserFileUpTo(path, math.MaxInt32)
}

// ReadUserFileUpTo is ReadUserFile, and refuses a file of more than so many bytes.
func ReadUserFileUpTo(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, limit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(content)) > limit {
		return nil, fmt.Errorf("%s has more than %d bytes, which is the most that it may have", path, limit)
	}
	content, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	return content, err
}
