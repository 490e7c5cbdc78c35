package integration

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

// phases returns what status says of each target.
func (f *fixture) phases() map[string]string {
	var status struct {
		Jobs []struct {
			Tables []struct{ Target, Phase string }
		}
	}
	require.NoError(f.t, json.Unmarshal([]byte(f.act("status", "--output", "json").exits(0).stdout.String()), &status))
	phases := map[string]string{}
	for _, job := range status.Jobs {
		for _, table := range job.Tables {
			phases[table.Target] = table.Phase
		}
	}
	return phases
}

// limitedUser makes an account that may read only what later grants allow, and returns its flag.
func (f *fixture) limitedUser() []string {
	f.sql("CREATE USER $DB IDENTIFIED BY '"+rig.Password+"'", "GRANT SHOW DATABASES, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO $DB",
		"GRANT SELECT ON performance_schema.* TO $DB")
	return conf("username=" + f.db)
}

func TestMySQLNothingIsGreenWhileAShardCannotBeSynced(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	f.sql("CREATE DATABASE $DB_2", "CREATE TABLE t (id INT PRIMARY KEY)", "CREATE TABLE other LIKE t", "CREATE TABLE $DB_2.a LIKE t", "INSERT INTO t VALUES (1)")
	f.flags = slices.Concat(f.limitedUser(), conf("database-name="+f.db+"(_2)?"))
	f.sql("GRANT SELECT ON $DB.* TO $DB", "GRANT SELECT ON $DB_2.a TO $DB")
	p := f.startWatched()
	p.awaitRoute("/readyz", http.StatusOK)
	p.await(f.equal("t"))

	// The user can see the new shard, and cannot read it.
	f.sql("GRANT CREATE ON $DB_2.t TO $DB", "CREATE TABLE $DB_2.t LIKE t", "INSERT INTO other VALUES (1)")
	p.awaitRoute("/readyz", http.StatusServiceUnavailable)
	p.awaitMetric("unsynced_tables", 1, 1)
	p.await(f.equal("other"))
	p.stop()

	const remedy = `_2\.t.*grant SELECT on it, or leave it out with --excluding_tables`
	f.sql("INSERT INTO other VALUES (2)")
	assert.Regexp(t, remedy, f.startBounded().exits(1).stdout.String())
	f.requireEqual("other")
	assert.Equal(t, "false", head(f.read("t"))["lakesync.consistent"])
	assert.Regexp(t, remedy, f.act("status", "--max_lag", "1h").exits(1).stdout.String())
	assert.Regexp(t, remedy, f.verify().exits(1).stdout.String())
	assert.Contains(t, f.act("create_tag", "--tag_name", "all").exits(1).stderr.String(), "without one of its source tables")

	f.sql("GRANT SELECT ON $DB_2.t TO $DB")
	f.sync()
	assert.Equal(t, "true", head(f.read("t"))["lakesync.consistent"])
	f.act("status", "--max_lag", "1h").exits(0)
	f.verify().exits(0)
}

func TestMySQLStatusShowsAsSyncedOnlyWhatIs(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY)", "CREATE TABLE gone LIKE t", "CREATE TABLE stuck (id INT PRIMARY KEY, v TIME)")
	f.flags = []string{"--job_name", "shop", "--type_mapping", "time-of-day"}
	f.sync()
	f.flags = append(f.flags, "--including_tables", "t|stuck")
	f.sync()
	assert.Equal(t, map[string]string{"t": "synced", "gone": "detached", "stuck": "synced"}, f.phases())
	f.act("status", "--max_lag", "1h").exits(0)

	f.startBounded(conf("password=wrong")...).exits(1)
	assert.Contains(t, f.act("status", "--max_lag", "1h").exits(1).stderr.String(), "job shop (failed)")

	// The rows of a paused table equal the source only once it has caught up, which it never will.
	f.sql("INSERT INTO stuck VALUES (1, -1)", "DELETE FROM stuck", "INSERT INTO t VALUES (1)")
	p := f.startWatched()
	p.await(f.equal("t"))
	p.awaitRoute("/readyz", http.StatusServiceUnavailable)
	p.await(func() error { return expect(f.phases()["stuck"] == "paused", "status has not heard of the pause") })
	assert.Contains(t, f.act("status", "--max_lag", "1h").exits(1).stderr.String(), "stuck (paused")
	assert.Contains(t, f.verify().exits(1).stdout.String(), "ods.stuck: unverified")
	p.stop()

	f.otherEngine("t").insert(`[{"id": 7}]`)
	assert.Equal(t, "different", f.phases()["t"])
}

// A position with a GTID that the server never had stands for any fault that would freeze a table.
func TestMySQLChangesThatCannotBeCommittedAreAnError(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84GTID.private(t))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY)")
	f.sync()
	state := f.read("t").Properties["lakesync.state"]
	f.otherEngine("t").setProperty("lakesync.state", strings.Replace(state, `"gtids":"`, `"gtids":"3e11fa47-71ca-11e1-9e33-c80aa9429562:1,`, 1))

	const message = "so its changes cannot be committed"
	assert.Contains(t, f.startBounded().exits(1).stderr.String(), message)
	assert.Contains(t, f.start().exits(1).stderr.String(), message)
	f.sql("INSERT INTO t VALUES (1)")
	f.sync("--recopy", ".*")
	f.requireEqual("t")
}

func TestMySQLShardMovesToTheOtherServer(t *testing.T) {
	t.Parallel()
	one := newFixture(t, mysql84.shared(t))
	two := *one
	two.server = mysql84GTID.shared(t)
	two.sql("CREATE DATABASE $DB_b", "CREATE TABLE $DB_b.t (id INT PRIMARY KEY)")
	one.sql("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1), (2)")
	databases := conf("database-name=" + one.db + "(_b)?")
	one.flags = slices.Concat(databases, conf("hostname="+one.server.Address()+","+two.server.Address()))
	one.sync()

	two.sql("CREATE DATABASE $DB", "CREATE TABLE $DB.t (id INT PRIMARY KEY)", "INSERT INTO $DB.t VALUES (1), (2)")
	one.sql("DROP DATABASE $DB")
	one.sync()
	before, after := one.server.Address()+"/"+one.db+".t", two.server.Address()+"/"+one.db+".t"
	assert.Contains(t, one.verify().exits(0).stdout.String(), "2 rows in the source, 4 in the lake, 2 of dropped")

	// The job needs the old server no more, and its rows stay until they are removed.
	two.flags = databases
	two.sync("--recopy", ".*")
	assert.Contains(t, two.act("status").exits(0).stdout.String(), "keeps 2 rows of the dropped shard "+before)
	two.act("drop_shard", "--table", "t", "--source", before).exits(0)
	two.sync()
	require.NoError(t, two.checkRows("t", rig.Scan{}, []string{"1|" + after, "2|" + after}))
}
