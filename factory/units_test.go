package factory

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"log/slog"
	"math/big"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

// problemsOf sets one flag of an action, and returns what is wrong with that flag.
func problemsOf(t *testing.T, line string) string {
	t.Helper()
	words := strings.SplitN(line, " ", 3)
	c, err := findCommand(words[0], nil)
	require.NoError(t, err)
	for _, o := range c.factory().options() {
		if o.name != words[1] {
			continue
		}
		var problems []string
		for _, problem := range o.apply(o.name, words[2:], &notes{}) {
			if !strings.HasSuffix(problem, "is required") {
				problems = append(problems, problem)
			}
		}
		return strings.Join(problems, "\n")
	}
	require.Fail(t, "no such flag", line)
	return ""
}

func assertProblems(t *testing.T, cases map[string]string) {
	t.Helper()
	for line, want := range cases {
		if got := problemsOf(t, line); want == "" {
			assert.Empty(t, got, line)
		} else {
			assert.Contains(t, got, want, line)
		}
	}
}

func TestBareNumbers(t *testing.T) {
	const sync = "mysql_sync_database "
	assertProblems(t, map[string]string{
		sync + "commit_interval 60":                                  "needs a unit, as in 60s, 60min or 60ms",
		sync + "commit_interval 3600":                                "needs a unit",
		sync + "commit_interval 500":                                 "",
		sync + "commit_interval 60000":                               "",
		sync + "commit_interval 60ms":                                "",
		sync + "retry_for 600":                                       "needs a unit",
		sync + "lease 180":                                           "needs a unit",
		sync + "verify_interval 86400":                               "needs a unit",
		sync + "memory_limit 512":                                    "as in 512MiB",
		sync + "memory_limit 536870912":                              "",
		sync + "max_rejected_share 1":                                "1% or 100%",
		sync + "max_rejected_share 0":                                "",
		sync + "table_conf snapshot.time-retained=7":                 "as in 7d, 7h, 7s or 7ms",
		sync + "table_conf snapshot.time-retained=2592000":           "needs a unit",
		sync + "table_conf snapshot.time-retained=3600000":           "",
		sync + "table_conf history.expire.max-snapshot-age-ms=100":   "",
		sync + "table_conf tag.default-time-retained=1000":           "needs a unit",
		sync + "table_conf tag.creation-delay=10":                    "needs a unit",
		sync + "table_conf target-file-size=1024":                    "as in 1024MiB",
		sync + "catalog_conf table-default.snapshot.time-retained=7": "needs a unit",
		sync + "mysql_conf connect.timeout=30":                       "needs a unit",
		sync + "mysql_conf jdbc.properties.socketTimeout=2147483647": "",
		sync + "mysql_conf jdbc.properties.connectTimeout=0":         "",
		sync + "mysql_conf scan.startup.timestamp-millis=1767225600": "write 1767225600000",

		"kafka_sync_database kafka_conf properties.heartbeat.interval.ms=300": "",
		"status max_lag 900":                               "needs a unit",
		"create_tag time_retained 30":                      "needs a unit",
		"compact partition_idle_time 1":                    "needs a unit",
		"expire_partitions expiration_time 1000":           "needs a unit",
		"expire_partitions expiration_time 6M":             "minutes or months",
		"rollback_to_timestamp timestamp 1767225600000000": "write 1767225600000",
	})
}

func TestMisspelledKeys(t *testing.T) {
	const sync = "mysql_sync_database "
	assertProblems(t, map[string]string{
		sync + "table_conf ignore-deletes=true":               "did you mean ignore-delete?",
		sync + "table_conf Ignore_Delete=true":                "did you mean ignore-delete?",
		sync + "table_conf tag.automatic-creaton=watermark":   "did you mean tag.automatic-creation?",
		sync + "table_conf write.parquet.compresion-codec=x":  "did you mean write.parquet.compression-codec?",
		sync + "table_conf sequence.fields=ts":                "did you mean sequence.field?",
		sync + "catalog_conf table-default.format_version=3":  "did you mean format-version?",
		sync + "catalog_conf s3.endpont=http://127.0.0.1:1":   "did you mean s3.endpoint?",
		sync + "catalog_conf s3.secretkey-file=f":             "did you mean s3.secret-key-file?",
		sync + "mysql_conf sslMode=VERIFY_CA":                 "did you mean jdbc.properties.sslMode?",
		sync + "mysql_conf server-timezone=UTC":               "did you mean server-time-zone?",
		"postgres_sync_database postgres_conf ssl-mode=allow": "did you mean sslmode?",

		"kafka_sync_database kafka_conf properties.security.protocl=SSL": "did you mean properties.security.protocol?",

		sync + "table_conf write.delete.parquet.compression-codec=gzip": "",
		sync + "table_conf write.orc.compression-codec=zlib":            "",
		sync + "table_conf manifest.target-file-size=8mb":               "",
		sync + "table_conf owner=finance":                               "",
		sync + "mysql_conf jdbc.properties.useUnicode=true":             "",
		"kafka_sync_database kafka_conf properties.max.poll.records=1":  "",
	})
}

func TestUsersFilesMayHaveAByteOrderMark(t *testing.T) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	identity := string(appendPEM(appendPEM(nil, "CERTIFICATE", certificate), "PRIVATE KEY", key))

	file := filepath.Join(t.TempDir(), "file")
	for _, saved := range []encoding.Encoding{
		unicode.UTF8, unicode.UTF8BOM, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		save := func(text string) {
			content, err := saved.NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(file, []byte(content), 0o600))
		}
		save(" pä密🔑 \n  \n")
		secret, err := readSecret(file)
		require.NoError(t, err)
		assert.Equal(t, " pä密🔑 ", secret, saved)

		save(identity)
		loaded, err := keyStore{location: file}.identity()
		require.NoError(t, err, saved)
		assert.Equal(t, [][]byte{certificate}, loaded.Certificate)
	}
	assert.Contains(t, problemsOf(t, "postgres_sync_database postgres_conf sslrootcert="+file), "without a byte-order mark")

	require.NoError(t, os.WriteFile(file, []byte("p\xe4ss"), 0o600))
	secret, err := readSecret(file)
	require.NoError(t, err)
	assert.Equal(t, "p\xe4ss", secret, "a file without a mark keeps its bytes")
}

func TestAPasswordFileThatMayBeMistypedGetsAWarning(t *testing.T) {
	file := filepath.Join(t.TempDir(), "password")
	for content, warning := range map[string]string{"a b\n": "^$", "a b \n": "white space before or after", "\n": "is empty"} {
		require.NoError(t, os.WriteFile(file, []byte(content), 0o600))
		var log strings.Builder
		secret, err := (&password{file: file}).read("mysql", slog.New(slog.NewTextHandler(&log, nil)))
		require.NoError(t, err)
		assert.Equal(t, strings.TrimSuffix(content, "\n"), *secret)
		assert.Regexp(t, warning, log.String())
	}
}
