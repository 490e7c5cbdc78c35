package integration

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

// registryOf answers as a schema registry does, with the schemas that a Debezium has written.
func registryOf(t *testing.T, debezium *rig.Daemon) string {
	t.Helper()
	routes := http.NewServeMux()
	routes.HandleFunc("GET /schemas/ids/{id}", func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != rig.User || password != rig.Password {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		_ = json.NewEncoder(w).Encode(map[string]string{"schema": string(must(os.ReadFile(filepath.Join(debezium.Dir, r.PathValue("id")+".avsc"))))})
	})
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	return server.URL
}

func (k *topics) startDebezium(t *testing.T, properties map[string]any) *rig.Daemon {
	t.Helper()
	maps.Copy(properties, map[string]any{"topic.prefix": k.db, "database.include.list": k.db, "schema.history.internal.store.only.captured.databases.ddl": true})
	debezium, err := rig.StartDebezium(k.server, k.broker, properties)
	require.NoError(t, err)
	t.Cleanup(debezium.Remove)
	return debezium
}

// beyondDebezium has what Debezium itself fails on or changes, as a column's type or as that and a value.
var beyondDebezium = []string{
	"DATE '2019-00-07'", "DATE '2023-02-29'", "DATETIME '2019-03-00 01:02:03'", // its copy stops
	"FLOAT 1.2345678", "FLOAT -3.402823466e38", // its copy keeps six digits
	"JSON '[1e20, 1e-20, -0.0, 1.5e300, 1e15, 123456789012345678.0]'", // are written out in full
	"FLOAT(7,3)",                                                                               // becomes a double
	"YEAR 0",                                                                                   // becomes 1900 or 2000
	"ENUM('😀', '😎', 'why?')", "SET('😀', 'a', '😎')", escapedLabels + " 3", escapedLabels + " 5", // labels from the log are garbled
}

func debeziumColumns() (columns []columnCase) {
	// It garbles the values in JSON that only MySQL has, too.
	for _, c := range slices.Concat(commonColumns, slices.DeleteFunc(slices.Clone(mysqlColumns), func(c columnCase) bool { return c.declaration == "JSON" })) {
		c.values = slices.DeleteFunc(slices.Clone(c.values), func(value string) bool { return slices.Contains(beyondDebezium, c.declaration+" "+value) })
		if !slices.Contains(beyondDebezium, c.declaration) {
			columns = append(columns, c)
		}
	}
	return columns
}

func TestDebeziumGivesALakeEqualToMySQL(t *testing.T) {
	k := newTopics(t)
	k.fixture = newFixture(t, mysql84.private(t))
	columns := debeziumColumns()
	insert := k.createEveryType(columns)
	insert(0)
	debezium := k.startDebezium(t, map[string]any{"column.propagate.source.type": ".*", "bigint.unsigned.handling.mode": "precise", "enable.time.adjuster": false})
	login := kafkaConf("schema.registry.url="+registryOf(t, debezium), "basic.auth.user.info="+rig.User+":"+rig.Password)
	workers := map[string]*process{}
	for prefix, format := range map[string]string{"json": "debezium-json", "avro": "debezium-avro"} {
		k.format, k.pattern = format, prefix+`\.`+k.db+".*"
		workers[prefix] = k.follow(append(login, "--table_prefix", prefix+"_")...)
	}
	document := 1 + slices.IndexFunc(columns, func(c columnCase) bool { return c.declaration == "JSON" })
	equal := func(target string) error {
		lake, err := k.tryRead(target)
		if err != nil {
			return fmt.Errorf("%w\n%s", err, debezium.Log())
		}
		for _, row := range lake.Rows { // Debezium spells a document in its own way
			if row[document] != rig.Null {
				row[document] = must(k.server.Rows(t.Context(), "SELECT CAST(? AS JSON)", row[document]))[0][0]
			}
		}
		return k.server.Compare(t.Context(), k.db, "t", lake)
	}
	requireEqual := func() {
		for prefix, worker := range workers {
			worker.await(func() error { return equal(prefix + "_t") })
		}
	}
	requireEqual()
	insert(1000)
	k.sql("SET sql_mode = 'ALLOW_INVALID_DATES'", "UPDATE t SET id = -id - 1 WHERE id % 2 = 0", "DELETE FROM t WHERE id = 1")
	requireEqual()
}

func TestDebeziumModes(t *testing.T) {
	const times = "2031-03-04|2031-03-04 05:06:07.008000|07:08:09.500"
	t.Parallel()
	server := mysql84.private(t)
	for _, c := range sample(t, []struct{ format, decimals, times, want string }{
		{"json.", "string", "connect", "1|-12.50|" + times}, {"avro.", "double", "nanoseconds", "1|-12.5|" + times + "000000"},
		{"json.", "precise", "isostring", "1|-12.50|" + times[:len(times)-2] + "Z"}, {"bare.", "string", "microseconds", "1|-12.50|22342|1930367167008000|25689500000"},
	}, 2) {
		t.Run(c.times, func(t *testing.T) {
			k := topicsOn(t, use(t, sharedKafka))
			k.fixture = newFixture(t, server)
			k.sql("CREATE TABLE t (id INT PRIMARY KEY, n DECIMAL(5,2), d DATE, dt DATETIME(3), t TIME(3))", "INSERT INTO t VALUES (1, -12.5, '2031-03-04', '2031-03-04 05:06:07.008', '07:08:09.5')")
			debezium := k.startDebezium(t, map[string]any{"formats": c.format, "decimal.handling.mode": c.decimals, "time.precision.mode": c.times})
			k.pattern = c.format + k.db + ".*"
			if c.format == "avro." {
				k.format = "debezium-avro"
			}
			k.follow(kafkaConf("schema.registry.url="+registryOf(t, debezium), "basic.auth.user.info="+rig.User+":"+rig.Password)...).await(k.holds("t", c.want))
		})
	}
}
