package factory

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/actions"
	"lakesync/schema"
)

const samplePipeline = `source:
  type: mysql
  hostname: 127.0.0.1
  port: 1
  username: u
  password: 0123
  tables: shop.\.*, crm.people
sink:
  type: iceberg
  catalog.properties.warehouse: lake
transform:
  - source-table: crm.people
    projection: \*, MD5(email) AS email
route:
  - source-table: shop.o_(\d+)
    sink-table: dw.part_$1
pipeline:
  parallelism: 2
`

func TestMistakesInAPipelineFile(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, c := range [][3]string{
		{"  username", "\tusername", "line 5: the line is indented with a tab"},
		{"type: mysql", "type:\u00a0mysql", "line 2: the line has a no-break space"},
		{"  port: 1\n", "  port: 1\n  port: 2\n", "line 5: the key port is repeated; line 4 has it too"},
		{"hostname", "hostnam", "line 3: hostnam: there is no such key; did you mean hostname?"},
		{"projection", "projecton", "line 13: there is no key projecton here (did you mean projection?)"},
		{"transform:", "transforms:", "line 11: there is no key transforms here (did you mean transform?)"},
		{"0123", "${LAKESYNC_UNSET}", "line 6: the variable LAKESYNC_UNSET is not set"},
		{"type: mysql", "type: oracle", "line 2: lakesync has no source of type oracle"},
		{"type: iceberg", "type: doris", "line 9: lakesync has no sink of type doris"},
		{`\*,`, "*,", "line 13: YAML takes a * at the start"},
		{"MD5(email)", "MD5(email", "line 13: projection:"},
		{"part_$1", "part_$2", "has no group for $2"},
		{"parallelism: 2", "parallelism: many", "line 18: parallelism:"},
		{"parallelism: 2", "user-defined-function: [{name: f}]", "lakesync does not have user-defined-function"},
		{"parallelism: 2", "schema.change.behavior: ignore", "does not have the behavior ignore"},
		{"pipeline:\n  parallelism: 2", "lakesync:\n  commit_intervall: 1s", "line 18: there is no flag commit_intervall for this source and sink (did you mean commit_interval?)"},
		{"pipeline:", "---\npipeline:", "a second document"},
		{"pipeline:", "#" + strings.Repeat(".", 1<<20) + "\npipeline:", "1048576"},
		{"pipeline:", "a: &a [" + strings.Repeat("x,", 200) + "]\nb: &b [" + strings.Repeat("*a,", 200) + "]\nc: [" + strings.Repeat("*b,", 200) + "]\npipeline:", "the aliases make the file longer"},
	} {
		require.NoError(t, os.WriteFile("job.yaml", []byte(strings.Replace(samplePipeline, c[0], c[1], 1)), 0o600))
		code, _, stderr := invoke(t, "pipeline", "job.yaml")
		assert.Equal(t, exitUsage, code, c[2])
		assert.Contains(t, stderr, c[2])
		assert.NotContains(t, stderr, "0123")
	}
	assert.NoDirExists(t, "lake")
}

func translated(t *testing.T, content string) *pipeline {
	t.Helper()
	require.NoError(t, os.WriteFile("job.yaml", []byte(content), 0o600))
	p := newPipeline()
	require.NoError(t, p.read("job.yaml", nil))
	p.translate(false)
	require.Empty(t, p.problems)
	return p
}

func TestAPipelineFileAsPeopleSaveIt(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("HOST", "127.0.0.1")
	want := translated(t, samplePipeline)
	require.Equal(t, "0123", want.file.Get("source").Get("password").Text)
	for name, content := range map[string]string{
		"a byte-order mark": "\ufeff" + samplePipeline,
		"CRLF":              strings.ReplaceAll(samplePipeline, "\n", "\r\n"),
		"comments":          "# 订单 → لاك\n---\n" + strings.Replace(samplePipeline, "port: 1", "port: 1 # порт", 1),
		"a variable":        strings.Replace(samplePipeline, "127.0.0.1", "${HOST}", 1),
		"an anchor":         strings.Replace(samplePipeline, "  hostname: 127.0.0.1\n", "  <<: &server {hostname: 127.0.0.1}\n", 1),
	} {
		got := translated(t, content)
		assert.ElementsMatch(t, want.flags["mysql_conf"], got.flags["mysql_conf"], name)
		assert.Equal(t, want.flags["catalog_conf"], got.flags["catalog_conf"], name)
		assert.Equal(t, "*, MD5(email) AS email", got.base.job.Stages.Projections[0].Text, name)
	}
}

func TestTheTargetsOfAPipelineFile(t *testing.T) {
	t.Chdir(t.TempDir())
	p := translated(t, samplePipeline)
	require.NoError(t, p.scope.finish())
	naming := p.base.job.Naming
	assert.Equal(t, "dw", p.base.lake.Database)
	assert.Equal(t, "part_7", naming.Target(schema.Name{Database: "shop", Table: "o_7"}))
	assert.Equal(t, naming.Qualify("crm", "people"), naming.Target(schema.Name{Database: "crm", Table: "people"}))
}

// Any file gives an action or a usage error, and gives the same once an editor on Windows has saved it.
func FuzzPipeline(f *testing.F) {
	f.Add(samplePipeline)
	f.Add(samplePipeline + "wide-table:\n  - sink-table: dw.w\n    query: |\n      SELECT o.id FROM dw.part_1 o\nlakesync:\n  history_tables: people\n  table_conf: {format-version: 3}\n")
	f.Add(strings.Replace(samplePipeline, "route:", "    filter: id > 1\n    primary-keys: id\n    partition-keys: day(at)\n    converter-after-transform: SOFT_DELETE\nroute:", 1))
	f.Add("source: &s {type: postgres, hostname: 127.0.0.1, username: u, password: p, slot.name: s, tables: d.public.t}\n" +
		"sink:\n  type: kafka\n  properties.bootstrap.servers: 127.0.0.1:1\n  value.format: canal-json\n  topic: t\n")
	path := filepath.Join(f.TempDir(), "job.yaml")
	outcome := func(t *testing.T, content string) string {
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		action, err := buildPipeline(pipelineSync, []string{path}, io.Discard, actions.NewConsole(io.Discard))
		if err == nil {
			require.NotNil(t, action)
			return ""
		}
		require.ErrorAs(t, err, new(*schema.UsageError))
		return err.Error()
	}
	f.Fuzz(func(t *testing.T, content string) {
		plain := outcome(t, content)
		if utf8.ValidString(content) && !strings.ContainsAny(content, "\r\ufeff") {
			require.Equal(t, plain, outcome(t, "\ufeff"+strings.ReplaceAll(content, "\n", "\r\n")))
		}
	})
}
