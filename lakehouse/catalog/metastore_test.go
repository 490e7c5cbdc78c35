package catalog

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func TestHiveSiteInUTF16(t *testing.T) {
	const text = `<?xml version="1.0" encoding="UTF-16"?><configuration><property><name>a</name><value>é</value></property></configuration>`
	content, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes([]byte(text))
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "hive-site.xml"), content, 0o600))

	site, err := readHiveSite(dir)
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"a": "é"}, site)
}
