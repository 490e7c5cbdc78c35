package integration

import (
	"context"
	"encoding/json"
	"io"
	"math"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

const monitoring = "../docs/monitoring/"

func tool(t *testing.T, input, pkg, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), rig.Tool(pkg, "usr", "bin", program), args...)
	cmd.Stdin = strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

func TestPromtoolPassesTheAlertRules(t *testing.T) {
	t.Parallel()
	const cases = "testdata/alerts_test.yml"
	tool(t, "", "prometheus", "promtool", "test", "rules", cases)
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(string(must(os.ReadFile(monitoring+"alerts.yml"))), -1) {
		assert.Contains(t, string(must(os.ReadFile(cases))), "- alertname: "+alert[1]+"\n")
	}
}

func TestAlertmanagerRoutesBySeverity(t *testing.T) {
	t.Parallel()
	const config = monitoring + "alertmanager.yml"
	tool(t, "", "prometheus-alertmanager", "amtool", "check-config", config)
	for severity, receiver := range map[string]string{"critical": "on-call", "warning": "data-team"} {
		assert.Contains(t, tool(t, "", "prometheus-alertmanager", "amtool", "config", "routes", "test", "--config.file", config, "severity="+severity), receiver)
	}
}

func get(address string) (status int, body string) {
	response, err := http.DefaultClient.Do(must(http.NewRequestWithContext(context.Background(), http.MethodGet, address, nil)))
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	return response.StatusCode, string(must(io.ReadAll(response.Body)))
}

// watched is a run that serves its metrics.
type watched struct {
	*process
	address string
}

func (f *fixture) startWatched(flags ...string) watched {
	return watch(f.start, flags...)
}

func watch(start func(...string) *process, flags ...string) watched {
	p := start(append(flags, "--metrics_addr", "127.0.0.1:0")...)
	p.awaitLog("serving the metrics")
	return watched{p, regexp.MustCompile(`metrics" address=(\S+)`).FindStringSubmatch(p.stderr.String())[1]}
}

// metric returns the first sample whose name and labels match, or NaN.
func (w watched) metric(pattern string) float64 {
	_, body := get("http://" + w.address + "/metrics")
	if match := regexp.MustCompile(`(?m)^lakesync_` + pattern + `.* (\S+)$`).FindStringSubmatch(body); match != nil {
		return must(strconv.ParseFloat(match[1], 64))
	}
	return math.NaN()
}

func (w watched) awaitMetric(pattern string, least, most float64) {
	w.await(func() error {
		value := w.metric(pattern)
		return expect(least <= value && value <= most, "%s is %v, and not from %v to %v", pattern, value, least, most)
	})
}

func (w watched) awaitRoute(route string, want int) {
	w.await(func() error {
		status, body := get("http://" + w.address + route)
		return expect(status == want, "%s gives %d %s", route, status, body)
	})
}

func TestPrometheusAnswersEachQueryOfTheDashboard(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	_, next := f.makeShop()
	f.writeAway(next)
	p := f.startWatched("--quality_rule", "ints=v != 7", "--verify_interval", "1h", "--metrics_file", "job.prom")
	prometheus, err := rig.StartPrometheus(p.address, must(filepath.Abs(monitoring+"alerts.yml")))
	t.Cleanup(prometheus.Remove)
	require.NoError(t, err)

	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal(must(os.ReadFile(monitoring+"dashboard.json")), &dashboard))
	queries := []string{`count by (sync_job) (lakesync_phase)`, `lakesync:changes:increase1d > 0`}
	for _, panel := range dashboard.Panels {
		require.NotEmpty(t, panel.Targets)
		for _, target := range panel.Targets {
			queries = append(queries, strings.NewReplacer("$sync_job", f.db+".*", "$__rate_interval", "1m").Replace(target.Expr))
		}
	}
	for _, query := range queries {
		p.await(func() error {
			status, body := get(prometheus.URL() + "/api/v1/query?query=" + url.QueryEscape(query))
			return expect(status == http.StatusOK && strings.Contains(body, `"value"`) && !strings.Contains(body, "NaN"), "%s gives %s", query, body)
		})
	}

	_, served := get("http://" + p.address + "/metrics")
	p.stop()
	written := string(must(os.ReadFile(filepath.Join(f.dir, "job.prom"))))
	tool(t, written, "prometheus", "promtool", "check", "metrics")
	names := regexp.MustCompile(`lakesync_[a-z_]+`)
	for _, name := range names.FindAllString(regexp.MustCompile(`summary:.*`).ReplaceAllString(string(must(os.ReadFile(monitoring+"alerts.yml"))), ""), -1) {
		assert.Contains(t, served+written, "\n"+name+"{", "the rules use it")
	}
	for _, name := range regexp.MustCompile(`TYPE lakesync_(\w+)`).FindAllStringSubmatch(written, -1) {
		assert.Contains(t, string(must(os.ReadFile("../docs/monitoring.md"))), "`"+name[1]+"`")
	}
}

func TestMySQLMetricsTellHowTheJobStands(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.private(t, "--binlog-expire-logs-seconds=100000"))
	const odd = `a"b\c} é`
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, v LONGTEXT)", "INSERT INTO t SELECT n, '' FROM "+numbers(300), "CREATE TABLE `"+odd+"` (id INT PRIMARY KEY)")

	gate := f.gate("FROM `"+f.db+"`.`t`", beforeTheRead)
	p := f.startWatched(slices.Concat(gate.flags(), chunkSize(1), conf("heartbeat.interval=100ms"))...)
	p.await(gate.holding)
	p.awaitRoute("/healthz", http.StatusOK)
	p.awaitRoute("/readyz", http.StatusServiceUnavailable)
	p.awaitMetric(`copy_chunks_remaining.*table="t"`, 1, 6)
	assert.True(t, math.IsNaN(p.metric(`copy_end_time_seconds.*table="t"`)))
	gate.open()
	p.awaitRoute("/readyz", http.StatusOK)
	p.awaitMetric(`copy_chunks_done_total.*table="t"`, 5, 300)
	assert.GreaterOrEqual(t, p.metric(`copy_end_time_seconds.*table="t"`), p.metric(`copy_start_time_seconds.*table="t"`))
	assert.Zero(t, p.metric(`table_paused.*table=`+regexp.QuoteMeta(strconv.Quote(odd))))
	assert.Contains(t, f.startBounded("--metrics_addr", p.address).exits(1).stderr.String(), "choose another --metrics_addr")
	p.await(f.equal("t"))
	p.stop()

	proxy := f.proxy()
	p = f.startWatched(slices.Concat(conf("hostname="+proxy.Address), conf("heartbeat.interval=100ms"), []string{"--lease", "3s"})...)
	f.sql("INSERT INTO t VALUES (0, '')", "UPDATE t SET id = -id WHERE id IN (1, 2)", "DELETE FROM t WHERE id > 297")
	for operation, rows := range map[string]float64{"copy": 0, "insert": 1, "update": 2, "delete": 3} {
		p.awaitMetric(`rows_total.*operation="`+operation+`".*table="t"`, rows, rows)
	}

	xa := f.session()
	xa.sql("XA START 'x'", "UPDATE t SET v = REPEAT('x', 6000000) WHERE id = 3", "XA END 'x'", "XA PREPARE 'x'")
	p.awaitMetric("spill_bytes", 6e6, 7e6)
	p.awaitMetric("oldest_open_transaction_seconds", 1, patience.Seconds())
	xa.sql("XA ROLLBACK 'x'")
	p.awaitMetric("spill_bytes", 0, 0)
	p.awaitMetric("oldest_open_transaction_seconds", 0, 0)

	// On an idle source the lake's time moves on, in the metrics and in the record.
	keepsUp := func() {
		now := time.Now()
		p.awaitMetric("source_time_seconds", float64(now.Unix()+1), math.MaxFloat64)
		p.await(func() error {
			job := f.status()
			return expect(job.Phase == "following" && *job.Lag < time.Since(now).Seconds()-1, "the job is %+v", job)
		})
	}
	keepsUp()
	p.awaitMetric("log_retention_left_seconds", 99_000, 100_000)
	require.NoError(t, proxy.Hang(t.Context()))
	p.awaitMetric("commit_lag_seconds", 3, math.MaxFloat64)
	p.awaitMetric("source_idle_seconds", 3, math.MaxFloat64)
	p.awaitRoute("/readyz", http.StatusServiceUnavailable)
	p.await(func() error { return expect(f.status().Phase == "retrying", "the job is %+v", f.status()) })
	f.act("status", "--max_lag", "2s").exits(1)
	require.NoError(t, proxy.Mend(t.Context()))
	keepsUp()
	assert.Positive(t, p.metric("failures_total"))
}

func TestMySQLPausedTableStaysSoThroughItsRetries(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	f.sql("CREATE TABLE good (id INT PRIMARY KEY)", "CREATE TABLE dated (day DATE PRIMARY KEY)")
	f.sync()
	f.sql("INSERT IGNORE INTO dated VALUES (0)")
	began := time.Now()
	p := f.startWatched("--on_table_error", "pause", "--lease", "3s")
	p.awaitMetric(`table_paused.*table="dated"`, 1, 1)
	p.await(func() error {
		require.EqualValues(t, 1, p.metric(`table_paused.*table="dated"`))
		return expect(strings.Count(p.stderr.String(), "pausing the table") > 2, "it has not been tried twice more")
	})
	p.stop()
	elapsed := time.Since(began)
	assert.Greater(t, *f.status().Tables[0].Lag, elapsed.Seconds())
}

type jobStatus struct {
	Phase     string
	Positions map[string]string
	Lag       *float64 `json:"lag_seconds"`
	Tables    []struct {
		Lag          *float64 `json:"lag_seconds"`
		Verification *struct {
			Differing int `json:"differing_rows"`
		}
	}
}

func (f *fixture) status() jobStatus {
	var status struct{ Jobs []jobStatus }
	require.NoError(f.t, json.Unmarshal([]byte(f.act("status", "--output", "json").exits(0).stdout.String()), &status))
	require.Len(f.t, status.Jobs, 1)
	return status.Jobs[0]
}
