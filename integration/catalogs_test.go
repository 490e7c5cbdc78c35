package integration

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/thrift/lib/go/thrift"
	hms "github.com/beltran/gohive/hive_metastore"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

func TestInteropWrongSettingsFailAtTheStart(t *testing.T) {
	t.Parallel()
	const wrong = "hunter2"
	closed := fmt.Sprint("127.0.0.1:", must(rig.FreePort()))
	withoutLogin := func(t *testing.T) *backEnd { return restBehind(t, newGate(t).Meddle) }
	for name, c := range map[string]struct {
		backEnd func(*testing.T) *backEnd
		conf    string
		want    string
	}{
		"MinIO key":    {directoryOnMinIO, "s3.secret-key=" + wrong, "access is denied; check s3.access-key and s3.secret-key"},
		"MinIO bucket": {directoryOnMinIO, "warehouse=s3://absent/lake", "there is no bucket absent; create it"},
		"MinIO region": {directoryOnMinIO, "s3.region=us-west-2", "set s3.region"},
		"MinIO away":   {directoryOnMinIO, "s3.endpoint=http://" + closed, "connection refused"},
		"MinIO no keys": {
			func(t *testing.T) *backEnd { return &backEnd{conf: []string{"s3.endpoint=" + use(t, minio).URL()}} }, "warehouse=s3://lake", "found no credentials",
		},
		// MinIO ignores OSS's way of asking for a conditional write.
		"MinIO overwrites":    {minioAsOSS, "metastore=filesystem", "oss://lake does not honour conditional writes"},
		"Azurite key":         {directoryOnAzurite, "azure.account-key=" + wrong + "=", "access is denied; check azure.account-key"},
		"Azurite container":   {directoryOnAzurite, "warehouse=abfss://absent@account.dfs.core.windows.net/lake", "there is no container absent"},
		"FakeGCS bucket":      {directoryOnFakeGCS, "warehouse=gs://absent/lake", "there is no bucket absent"},
		"HDFS permission":     {plainHadoop.directory, "warehouse=hdfs:///closed", "permission denied; check the directory's permissions"},
		"HDFS away":           {plainHadoop.directory, "warehouse=hdfs://" + closed + "/lake", "connection refused"},
		"HDFS principal":      {secureHadoop.directory, "security.kerberos.login.principal=stranger", "log in to Kerberos"},
		"Hive away":           {plainHadoop.metastore, "uri=thrift://" + closed, "connect to the metastore; check uri"},
		"Hive wants Kerberos": {secureHadoop.metastore, "hive.metastore.sasl.enabled=false", "hive.metastore.sasl.enabled if it wants Kerberos"},
		"PostgreSQL password": {jdbcOnPostgreSQL, "jdbc.password=" + wrong, "access is denied; check jdbc.user and jdbc.password"},
		"PostgreSQL bucket":   {jdbcOnPostgreSQL, "warehouse=s3://absent", "there is no bucket absent"},
		"PostgreSQL away":     {jdbcOnPostgreSQL, "uri=postgresql://u:" + wrong + "@" + closed + "/db?password=" + wrong, "connection refused"},
		"MySQL URL":           {jdbcOnMySQL, "uri=jdbc:mysql://" + closed + "/db;password=" + wrong, "uri has to be spelled"},
		"MySQL password":      {jdbcOnMySQL, "jdbc.password=" + wrong, "access is denied; check jdbc.user and jdbc.password"},
		"SQLite directory":    {jdbcOnSQLite, "uri=jdbc:sqlite:absent/catalog.db", "unable to open database file"},
		"Moto bucket":         {glueOnMoto, "warehouse=s3://absent", "there is no bucket absent"},
		"JavaREST token":      {withoutLogin, "token=" + wrong, "access is denied; check token"},
		"JavaREST credential": {withoutLogin, "credential=" + rig.AccessKey + ":" + wrong, "get an OAuth2 token; check credential"},
		"JavaREST signature":  {signedREST, "rest.secret-access-key=" + wrong, "access is denied"},
		"JavaREST away":       {withoutLogin, "uri=http://" + closed, "connection refused"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newRemoteFixture(t, c.backEnd(t))
			f.sql("CREATE TABLE t (id INT PRIMARY KEY)")
			message := f.refusal(1, catalogConf(c.conf)...)
			assert.Contains(t, message, c.want)
			assert.NotContains(t, message, wrong)
			assert.NotContains(t, message, rig.SecretKey)
		})
	}
}

func signedREST(t *testing.T) *backEnd {
	return restBehind(t, newGate(t).Meddle, "rest.sigv4-enabled=true", "rest.signing-name=glue", "rest.signing-region="+rig.Region,
		"rest.access-key-id="+rig.AccessKey, "rest.secret-access-key="+rig.SecretKey)
}

// pair makes two tables, and returns a function that changes both in one transaction.
func (f *fixture) pair() (change func()) {
	f.sql("CREATE TABLE a (id INT PRIMARY KEY, n INT)", "INSERT INTO a SELECT n, 0 FROM "+numbers(100), "CREATE TABLE b LIKE a", "INSERT INTO b SELECT * FROM a")
	var id int
	return func() {
		id++
		f.sql("BEGIN", fmt.Sprintf("UPDATE a SET n = n + 1 WHERE id = %d", id%100), fmt.Sprintf("UPDATE b SET n = n - 1 WHERE id = %d", id%100), "COMMIT")
	}
}

func TestInteropJavaRESTLogins(t *testing.T) {
	t.Parallel()
	t.Run("SigV4", func(t *testing.T) {
		t.Parallel()
		f := newRemoteFixture(t, signedREST(t))
		f.sql("CREATE TABLE `é b?` (id INT PRIMARY KEY)", "INSERT INTO `é b?` VALUES (1)", "CREATE TABLE `50%` LIKE `é b?`",
			"INSERT INTO `50%` VALUES (1), (2)")
		first := f.startBounded().exits(1)
		assert.Contains(t, first.stdout.String(), "copied 1 row,")
		assert.Contains(t, first.stderr.String(), `cannot hold the name "50%"; choose another with --table_mapping`)
		assert.EqualValues(t, 2, f.sync("--table_mapping", "50%=half", "--output", "json").summary().CopiedRows)
		assert.Contains(t, f.act("compact_database", "--including_databases", f.db).exits(0).stdout.String(), f.db+".é b?")
	})
	for _, inConfig := range []bool{false, true} {
		t.Run(fmt.Sprint("OAuth2, and credentials that expire, inConfig=", inConfig), func(t *testing.T) {
			t.Parallel()
			gate := newGate(t)
			gate.Life, gate.InConfig = 12*time.Second, inConfig
			var stale atomic.Int64
			storage := startRelay(t, use(t, minio), func(w http.ResponseWriter, r *http.Request, pass http.Handler) {
				if !gate.IsFresh(r.Header.Get("X-Amz-Security-Token")) {
					stale.Add(1)
				}
				pass.ServeHTTP(w, r)
			})
			f := newRemoteFixture(t, restBehind(t, gate.Meddle, oauthLogin, "s3.endpoint="+storage.URL))
			change := f.pair()
			p := f.start()
			p.await(f.equal("a", "b"))
			issued := gate.Issued.Load()
			time.Sleep(gate.Life)
			change()
			p.await(f.equal("a", "b"))
			assert.NotContains(t, p.stop().stderr.String(), "WARN")
			assert.Greater(t, gate.Issued.Load(), issued)
			assert.Positive(t, gate.Used.Load())
			assert.Zero(t, stale.Load())
		})
	}
}

func TestInteropJavaRESTCommitsARoundAtOnce(t *testing.T) {
	t.Parallel()
	for _, offered := range []bool{true, false} {
		t.Run(fmt.Sprint("offered=", offered), func(t *testing.T) {
			t.Parallel()
			var mu sync.Mutex
			var commits []string
			gate := newGate(t)
			f := newRemoteFixture(t, restBehind(t, func(w http.ResponseWriter, r *http.Request, pass http.Handler) {
				type change struct{ Identifier struct{ Name string } }
				var body struct {
					change
					All []change `json:"table-changes"`
				}
				_ = json.Unmarshal(rig.Peek(r), &body)
				if body.All != nil && !offered {
					http.NotFound(w, r)
					return
				}
				names := body.Identifier.Name
				for _, c := range body.All {
					names += c.Identifier.Name
				}
				mu.Lock()
				if names != "" && !strings.HasPrefix(names, "lakesync_") {
					commits = append(commits, names)
				}
				mu.Unlock()
				gate.Meddle(w, r, pass)
			}, "token="+rig.SecretKey))
			change := f.pair()
			f.sync()
			mu.Lock()
			commits = nil
			mu.Unlock()

			change()
			change()
			log := f.sync("--commit_transactions", "1").stderr.String()
			f.requireEqual("a", "b")
			mu.Lock()
			defer mu.Unlock()
			if offered {
				assert.Equal(t, []string{"ab", "ab"}, commits)
			} else {
				assert.Equal(t, []string{"a", "a", "b", "b"}, slices.Sorted(slices.Values(commits)))
				assert.Equal(t, 1, strings.Count(log, "committing the tables one by one"))
			}
		})
	}
}

// A write that is made twice is refused the second time. Taken for a conflict,
// that would have lakesync remove the files of a commit that has happened.
func TestInteropUnreliableNetwork(t *testing.T) {
	t.Parallel()
	for name, behind := range map[string]func(*testing.T, rig.Meddler) *fixture{
		"MinIO": minioBehind,
		"JavaREST": func(t *testing.T, meddle rig.Meddler) *fixture {
			return newRemoteFixture(t, restBehind(t, around(meddle, newGate(t).Meddle), "token="+rig.SecretKey))
		},
		"Moto": func(t *testing.T, meddle rig.Meddler) *fixture {
			b := glueOnMoto(t)
			b.conf = append(b.conf, "glue.endpoint="+startRelay(t, use(t, moto), around(meddle, rig.CheckGlueVersions())).URL)
			return newRemoteFixture(t, b)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var mu sync.Mutex
			var stormy atomic.Bool
			var repeated, lost atomic.Int64
			random := rand.New(rand.NewPCG(*seed, 0))
			f := behind(t, func(w http.ResponseWriter, r *http.Request, pass http.Handler) {
				mu.Lock()
				luck := random.IntN(100)
				mu.Unlock()
				commits := r.Header.Get("If-None-Match") != "" || r.Method == http.MethodPost && !strings.Contains(r.Header.Get("X-Amz-Target"), ".Get")
				switch {
				case !stormy.Load():
				case commits && luck < 20:
					rig.Hold(r, pass)
					repeated.Add(1)
				case commits && luck < 30:
					rig.Hold(r, pass)
					lost.Add(1)
					panic(http.ErrAbortHandler)
				case luck >= 98:
					http.Error(w, "<html>busy</html>", http.StatusServiceUnavailable)
					return
				}
				pass.ServeHTTP(w, r)
			})
			change := f.pair()
			p := f.start()
			p.await(f.equal("a", "b"))
			stormy.Store(true)
			p.await(func() error {
				change()
				return expect(repeated.Load() >= 10 && lost.Load() >= 3, "%d requests were repeated, and %d answers lost", repeated.Load(), lost.Load())
			})
			stormy.Store(false)
			p.await(f.equal("a", "b"))
			p.stop()
			for _, target := range []string{"a", "b"} {
				for _, snapshot := range f.read(target).Snapshots {
					_, err := f.scan(target, rig.Scan{Snapshot: snapshot.ID})
					assert.NoError(t, err)
				}
			}
		})
	}
}

// around puts one meddler in front of another.
func around(outer, inner rig.Meddler) rig.Meddler {
	return func(w http.ResponseWriter, r *http.Request, pass http.Handler) {
		outer(w, r, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { inner(w, r, pass) }))
	}
}

func TestInteropHiveLocksAndStrangers(t *testing.T) {
	t.Parallel()
	f := newRemoteFixture(t, plainHadoop.metastore(t))
	socket := must((&net.Dialer{}).DialContext(t.Context(), "tcp", use(t, plainHadoop.hive).Address()))
	defer socket.Close()
	client := hms.NewThriftHiveMetastoreClientFactory(thrift.NewStreamTransportRW(socket), thrift.NewTBinaryProtocolFactoryConf(nil))
	lock := func(table, agent string) int64 {
		return must(client.Lock(t.Context(), &hms.LockRequest{User: "u", Hostname: "h", AgentInfo: agent, Component: []*hms.LockComponent{{
			Type: hms.LockType_EXCLUSIVE, Level: hms.LockLevel_TABLE, Dbname: f.db, Tablename: &table, OperationType: hms.DataOperationType_UNSET,
		}}})).Lockid
	}
	f.flags = []string{"--job_name", "j"}
	f.sql("CREATE TABLE Mixed (ID INT PRIMARY KEY)", "INSERT INTO Mixed VALUES (1)")
	f.sync()
	assert.Equal(t, "id", f.read("mixed").Columns[0].Name)

	impatient := append(catalogConf("iceberg.hive.lock-timeout-ms=8s"), "--retry_for", "1ms")
	f.sql("INSERT INTO Mixed VALUES (2)")
	theirs := lock("mixed", "lakesync 1h")
	assert.Contains(t, f.act("create_tag", append(impatient[:2:2], "--table", "mixed", "--tag_name", "t")...).exits(1).stderr.String(), "SHOW LOCKS tells who")
	require.NoError(t, client.Unlock(t.Context(), &hms.UnlockRequest{Lockid: theirs}), "it was left alone")
	lock("mixed", "lakesync 8s") // as a killed run leaves it
	f.sync(impatient...)
	require.NoError(t, f.checkRows("mixed", rig.Scan{}, []string{"1", "2"}))

	held := []int64{lock("mixed", "spark"), lock("lakesync_job_j", "spark")}
	f.sql("INSERT INTO Mixed VALUES (3)")
	f.sync(append(catalogConf("iceberg.engine.hive.lock-enabled=false"), impatient...)...)
	require.NoError(t, f.checkRows("mixed", rig.Scan{}, []string{"1", "2", "3"}))
	for _, id := range held {
		require.NoError(t, client.Unlock(t.Context(), &hms.UnlockRequest{Lockid: id}))
	}

	paimon := must(client.GetTable(t.Context(), f.db, "mixed"))
	paimon.TableName, paimon.Parameters = "taken", map[string]string{"table_type": "PAIMON", "EXTERNAL": "TRUE"}
	require.NoError(t, client.CreateTable(t.Context(), paimon))
	f.sql("CREATE TABLE taken LIKE Mixed")
	assert.Contains(t, f.startBounded().exits(1).stderr.String(), "taken is in the catalog, and is not an Iceberg table")
}

// A renamed table keeps its directory, which a sweep of its successor must leave alone.
func TestInteropSparkRenamesATarget(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"JavaREST", "Hive"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, mysql84.shared(t))
			inSpark := addToSpark(t, use(t, spark), sharedWithSpark[name](t, f))
			f.sql("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1)")
			f.sync()
			must(inSpark.Query("ALTER TABLE " + inSpark.table(f.db, "t") + " RENAME TO " + f.db + ".old"))
			f.sql("INSERT INTO t VALUES (2)")
			// Its metadata files come to have higher numbers than the other's.
			f.sync("--recopy", "t", "--table_conf", "write.metadata.previous-versions-max=1")
			f.sql("INSERT INTO t VALUES (3)", "INSERT INTO t VALUES (4)", "INSERT INTO t VALUES (5)", "INSERT INTO t VALUES (6)")
			f.sync("--commit_transactions", "1")
			f.act("remove_orphan_files", "--table", "t", "--older_than", clockNow()).exits(0)
			f.requireEqual("t")
			assert.NoError(t, f.checkRows("old", rig.Scan{}, []string{"1"}))
		})
	}
}
