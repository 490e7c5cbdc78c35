package integration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"lakesync/integration/rig"
)

// openBank makes accounts whose balances add up to nothing, and changes them until stop. The notes come and go, and get new fields.
func (m *mongodb) openBank() (stop func()) {
	m.insertMany("accounts", accounts, func(i int) any { return bson.D{{Key: "_id", Value: i}, {Key: "balance", Value: 0}} })
	m.fill("notes", accounts)
	ctx, cancel := context.WithCancel(context.Background())
	var writer sync.WaitGroup
	writer.Go(func() {
		random := rand.New(rand.NewPCG(*seed, 11))
		for fresh := accounts; ctx.Err() == nil; fresh++ {
			assert.NoError(m.t, m.transact(func(ctx context.Context) error {
				// Half of the transfers meet in a few accounts.
				_, debit := m.Collection("accounts").UpdateByID(ctx, random.IntN(5), bson.M{"$inc": bson.M{"balance": -5}})
				_, credit := m.Collection("accounts").UpdateByID(ctx, random.IntN(accounts), bson.M{"$inc": bson.M{"balance": 5}})
				_, updated := m.Collection("notes").UpdateByID(ctx, random.IntN(fresh), bson.M{"$set": bson.M{fmt.Sprint("f", (fresh-accounts)/100%20, ".n"): fresh}})
				_, deleted := m.Collection("notes").DeleteOne(ctx, bson.M{"_id": random.IntN(fresh)})
				_, inserted := m.Collection("notes").InsertOne(ctx, bson.M{"_id": fresh})
				return errors.Join(debit, credit, updated, deleted, inserted)
			}))
			time.Sleep(10 * time.Millisecond)
		}
	})
	stop = func() {
		cancel()
		writer.Wait()
	}
	m.defers(stop)
	return stop
}

// withoutSnapshots are the flags of a server that cannot read the past.
var withoutSnapshots = []string{"--setParameter", "minSnapshotHistoryWindowInSeconds=0"}

func TestMongoDBKillsInBothPhases(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T) *mongodb{
		"with images": func(t *testing.T) *mongodb {
			m := sharedMongoDB(t)
			m.withImages("accounts", "notes")
			return m
		},
		"reading the past":    sharedMongoDB,
		"reading the present": func(t *testing.T) *mongodb { return privateMongoDB(t, 1, withoutSnapshots...) },
	} {
		t.Run(name, func(t *testing.T) {
			m := open(t)
			stop := m.openBank()
			for _, rows := range []int64{500, 1500} {
				p := m.start(m.slowly()...)
				p.await(m.hasRows("accounts", rows))
				p.kill()
			}
			assert.Less(t, m.sync("--output", "json").summary().CopiedRows, int64(2*accounts), "the copy is resumed")
			for i := range 3 {
				before, p := m.read("notes").Refs["main"], m.start()
				p.await(func() error { return expect(m.read("notes").Refs["main"] != before, "there is no new commit") })
				if i == 0 {
					m.verify().exits(0)
				}
				p.kill()
			}
			stop()
			m.follows([]string{"accounts", "notes"})
			m.requireBalanced()
		})
	}
}

func TestMongoDBRowsFromThePresentAreNotMarkedConsistent(t *testing.T) {
	m := privateMongoDB(t, 1, withoutSnapshots...)
	m.fill("t", 2)
	m.sync()
	for _, id := range []string{"0", "1", "0"} {
		m.update("t", `{'_id': `+id+`}`, `{'$inc': {'v': 1}}`)
	}
	m.forgetThePast()
	m.sync("--commit_transactions", "1")
	var marks []string
	for _, snapshot := range m.read("t").Snapshots[1:] {
		marks = append(marks, snapshot.Summary["lakesync.consistent"])
	}
	assert.Equal(t, []string{"false", "true"}, slices.Compact(marks))
	m.requireEqual("t")
}

// forgetThePast waits until a server withoutSnapshots can no longer read what it has now.
func (m *mongodb) forgetThePast() {
	now := must(m.RunCommand(context.Background(), bson.M{"ping": 1}).Raw()).Lookup("operationTime")
	read := bson.D{{Key: "find", Value: "t"}, {Key: "readConcern", Value: bson.M{"level": "snapshot", "atClusterTime": now}}}
	require.Eventually(m.t, func() bool {
		must(m.server.Database("elsewhere").Collection("t").InsertOne(context.Background(), bson.M{}))
		return m.RunCommand(context.Background(), read).Err() != nil
	}, patience, 100*time.Millisecond)
}

func TestMongoDBAnUpdateIsNotLookedUpInALaterCollectionOfItsName(t *testing.T) {
	m := privateMongoDB(t, 1, withoutSnapshots...)
	m.insert("t", `{'_id': 1, 'v': 'first'}`)
	m.insert("gone", `{'_id': 1, 'v': 'kept'}`)
	m.sync()
	m.update("t", `{}`, `{'$set': {'v': 'second'}}`)
	m.update("gone", `{}`, `{'$set': {'w': 1}}`)
	m.rename("t", "earlier")
	m.do(`{'drop': 'gone'}`)
	m.insert("t", `{'_id': 1, 'v': 'other'}`)
	m.forgetThePast()
	m.sync("--commit_transactions", "1")
	m.requireEqual("t", "earlier")
	m.requireCells("gone", "v", "kept")
}

func TestMongoDBCollectionsThatComeAndGo(t *testing.T) {
	t.Parallel()
	for _, isLive := range []bool{true, false} {
		t.Run(fmt.Sprint("live=", isLive), func(t *testing.T) {
			m := sharedMongoDB(t)
			m.fill("t", 3)
			m.insert("left out", `{'_id': 1}`)
			flags := []string{"--excluding_tables", "left out"}
			m.sync(flags...)
			catchUp := func(check func() error) {
				m.sync(flags...)
				require.NoError(t, check())
			}
			if isLive {
				p := m.start(flags...)
				defer p.stop()
				p.awaitLog("msg=syncing")
				catchUp = p.await
			}

			m.insert("new", `{'_id': 'a', 'name': 'x'}`)
			m.update("new", `{}`, `{'$set': {'tags': ['b']}}`)
			catchUp(m.equal("new"))
			m.do(`{'aggregate': 't', 'pipeline': [{'$match': {'_id': {'$gt': 0}}}, {'$set': {'_id': {'$concat': ['n', {'$toString': '$_id'}]}}}, {'$out': 'new'}], 'cursor': {}}`)
			catchUp(m.equal("new"))
			m.rename("t", "renamed")
			m.insert("t", `{'_id': 9}`)
			m.update("renamed", `{}`, `{'$inc': {'v': 1}}`)
			catchUp(m.equal("t", "renamed"))
			m.rename("left out", "t")
			catchUp(m.equal("t"))
			m.do(`{'convertToCapped': 'renamed', 'size': 100000}`)
			m.insert("renamed", `{'_id': 7}`)
			catchUp(m.equal("renamed"))
			m.do(`{'dropDatabase': 1}`)
			m.insert("t", `{'_id': 10, 'v': 1}`)
			catchUp(m.equal("t"))
			m.update("t", `{}`, `{'$inc': {'v': 1}}`)
			catchUp(m.equal("t"))
			assert.Equal(t, []string{"new", "renamed", "t"}, m.targets())
			assert.EqualValues(t, 2, m.read("new").Count, "the target of a dropped collection keeps its rows")
		})
	}
}

func TestMongoDBARenamedShardIsInItsTargetOnce(t *testing.T) {
	m := sharedMongoDB(t)
	flags := append(m.conf("collection=t_.*"), "--table", "t", "--until", "caught_up")
	m.fill("t_1", 2)
	m.fill("t_2", 1)
	m.run("_sync_table", flags...).exits(0)
	m.rename("t_1", "t_3")
	m.update("t_3", `{}`, `{'$inc': {'v': 1}}`)
	m.run("_sync_table", flags...).exits(0)
	m.requireCells("t", "_id,v,_source", "0|0|"+m.db+".t_2", "0|1|"+m.db+".t_3", "1|1|"+m.db+".t_3")
}

func TestMongoDBSkipsViewsAndTimeSeries(t *testing.T) {
	m := sharedMongoDB(t)
	m.do(`{'create': 'capped', 'capped': true, 'size': 100000, 'max': 2}`, `{'create': 'series', 'timeseries': {'timeField': 'at'}}`, `{'create': 'view', 'viewOn': 'capped', 'pipeline': []}`)
	m.fill("capped", 2)
	m.sync().fails(0, "it is a time series", "it is a view", "collMod")
	m.insert("capped", `{'_id': 2}`)
	m.follows([]string{"capped"})
	assert.Equal(t, []string{"capped"}, m.targets())
}

func TestMongoDBATransactionLargerThanABatch(t *testing.T) {
	m := sharedMongoDB(t)
	m.fill("t", 20_000)
	m.sync()
	require.NoError(t, m.transact(func(ctx context.Context) error {
		_, err := m.Collection("t").UpdateMany(ctx, bson.M{}, bson.M{"$set": bson.M{"v": strings.Repeat("x", 300)}})
		_, last := m.Collection("t").InsertOne(ctx, bson.M{"_id": -1, "last": "field"})
		return errors.Join(err, last)
	}))
	m.follows([]string{"t"}, "--commit_transactions", "1", "--commit_interval", "1ms")
	for _, snapshot := range m.read("t").Snapshots[1:] {
		rows := must(m.scan("t", rig.Scan{Snapshot: snapshot.ID, Filter: "v = '0'"})).Count
		assert.Contains(t, []int64{0, 20_000}, rows)
	}
}

func TestMongoDBStartsWithoutACopy(t *testing.T) {
	m := sharedMongoDB(t)
	m.insert("t", `{'_id': 1}`)
	from := time.Now().Truncate(time.Second).Add(time.Second)
	time.Sleep(time.Until(from))
	m.insert("t", `{'_id': 2}`)
	latest := append(m.conf("scan.startup.mode=latest-offset"), "--table_prefix", "latest_")
	m.sync(latest...)
	m.insert("t", `{'_id': 3}`)
	m.sync(latest...)
	m.requireCells("latest_t", "_id", "3")
	m.sync(m.conf("scan.startup.mode=timestamp", fmt.Sprint("scan.startup.timestamp-millis=", from.UnixMilli()))...)
	m.requireCells("t", "_id", "2", "3")
	assert.Equal(t, "false", head(m.read("t"))["lakesync.consistent"])
}

func TestMongoDBAnIdleJobMovesItsTokenOn(t *testing.T) {
	m := sharedMongoDB(t)
	m.fill("t", 1)
	m.fill("other", 1)
	flags := []string{"--excluding_tables", "other", "--lease", "3s"}
	m.sync(flags...)
	before, p := m.read("t").Refs["main"], m.start(flags...)
	for range 2 {
		position := m.status().Positions
		m.update("other", `{}`, `{'$inc': {'v': 1}}`)
		p.await(func() error { return expect(!maps.Equal(m.status().Positions, position), "it stays at %v", position) })
	}
	p.stop()
	assert.Equal(t, before, m.read("t").Refs["main"], "an idle table has no commits")

	// Its token is that of an event which the next run's filter leaves out.
	m.update("t", `{}`, `{'$inc': {'v': 1}}`)
	m.sync("--job_name", "both")
	m.update("other", `{}`, `{'$inc': {'v': 1}}`)
	m.update("t", `{}`, `{'$inc': {'v': 1}}`)
	m.sync("--job_name", "both", "--commit_transactions", "1")
	m.update("other", `{}`, `{'$inc': {'v': 1}}`)
	m.follows([]string{"other"}, "--job_name", "both", "--excluding_tables", "t")
}

func TestMongoDBKeepsEachVersionWithoutImages(t *testing.T) {
	m := privateMongoDB(t, 1)
	flags := []string{"--history_tables", "t", "--soft_delete_tables", "t"}
	m.fill("t", 2)
	m.sync(flags...)
	for range 3 {
		m.update("t", `{'_id': 0}`, `{'$inc': {'v': 1}}`)
	}
	m.update("t", `{'_id': 1}`, `{'$set': {'v': 'last'}}`)
	m.remove("t", `{'_id': 1}`)
	m.sync(flags...)
	m.requireCells("t", "_id,v,_deleted", "0|3|false", "1|last|true")
	m.requireCells("t_history", "_id,_version,v", "0|1|0", "0|2|1", "0|3|2", "0|4|3", "1|1|0", "1|2|last")

	m.admin(`{'setParameter': 1, 'minSnapshotHistoryWindowInSeconds': 0}`)
	m.update("t", `{'_id': 0}`, `{'$inc': {'v': 1}}`)
	m.update("t", `{'_id': 0}`, `{'$inc': {'v': 1}}`)
	m.forgetThePast()
	m.sync(flags...).fails(0, "copying the table again", "no longer has the versions", "collMod")
	m.requireCells("t_history", "_id,_version,v", "0|1|0", "0|2|1", "0|3|2", "0|4|3", "0|5|5", "1|1|0", "1|2|last")
	m.verify(flags...).exits(0)
}

func TestMongoDBOldDocumentsNeedImages(t *testing.T) {
	m := sharedMongoDB(t)
	flags := []string{"--changelog_tables", "t", "--primary_keys", "code", "--partition_keys", "region"}
	m.insert("t", `{'_id': 1, 'code': 'a', 'region': 'north'}`, `{'_id': 2, 'code': 'b', 'region': 'north'}`)
	m.bounded(flags...).fails(1, "needs its old documents", `collMod: \"t\"`)
	m.do(`{'collMod': 't', 'changeStreamPreAndPostImages': {'enabled': true}}`)
	m.sync(flags...)
	m.update("t", `{'_id': 1}`, `{'$set': {'code': 'c', 'region': 'south'}}`)
	m.remove("t", `{'_id': 2}`)
	m.follows([]string{"t"}, flags...)
	m.requireCells("t_changelog", "operation,old_row,new_row",
		`update|{"_id":"1","code":"a","region":"north"}|{"_id":"1","code":"c","region":"south"}`, `delete|{"_id":"2","code":"b","region":"north"}|NULL`)
}

func TestMongoDBVerifiesAndRepairs(t *testing.T) {
	m := sharedMongoDB(t)
	m.fill("t", 3)
	m.sync(m.conf("scan.startup.mode=latest-offset")...)
	m.insert("t", `{'_id': 3, 'v': 1}`)
	m.sync("--recopy", "t")
	m.act("erase", "--table", "t", "--where", "_id = '9'").exits(0)
	m.sync("--quality_rule", "t=v == '0'")
	m.verify("--quality_rule", "t=v == '0'").exits(3)
	m.verify("--quality_rule", "t=v == '0'", "--repair").ends()
	m.requireCells("t", "_id", "0", "1", "2")
	m.verify().exits(3).prints("_id")
	m.verify("--repair").ends()
	m.verify().exits(0)
	m.requireCells("t", "_id", "0", "1", "2", "3")
}

func TestMongoDBALostOplog(t *testing.T) {
	m := privateMongoDB(t, 1, "--oplogSize", "1", "--syncdelay", "1")
	m.admin(`{'grantRolesToUser': '$DB', 'roles': [{'role': 'read', 'db': 'local'}]}`)
	m.fill("t", 2)
	w := watch(m.start)
	w.awaitMetric("log_retention_left_seconds", -patience.Seconds(), 1e9)
	w.await(m.equal("t"))
	w.stop()

	m.update("t", `{}`, `{'$inc': {'v': 1}}`)
	oldest := func() uint32 {
		seconds, _ := must(m.server.Database("local").Collection("oplog.rs").FindOne(context.Background(), bson.M{}).Raw()).Lookup("ts").Timestamp()
		return seconds
	}
	for changed := uint32(time.Now().Unix()); oldest() <= changed; time.Sleep(100 * time.Millisecond) {
		must(m.server.Database("elsewhere").Collection("t").InsertOne(context.Background(), bson.M{"v": strings.Repeat("x", 200_000)}))
	}
	for range 2 { // the first leaves nothing that would let the second through
		m.bounded().fails(1, "cannot resume from the saved position", "--recopy '.*'")
	}
	m.requireCells("t", "v", "0", "0")
	m.sync("--on_lost_position", "recopy")
	m.requireEqual("t")
}

func TestMongoDBARestoredOrAnotherServer(t *testing.T) {
	m := privateMongoDB(t, 1)
	other, member, backup := use(t, replicaSet), m.server.Members[0], t.TempDir()+"/data"
	restart := func(meanwhile func() error) {
		require.NoError(t, errors.Join(member.Stop(syscall.SIGTERM), meanwhile(), member.Start()))
		require.Eventually(t, func() bool { return m.server.Ping(context.Background(), nil) == nil }, patience, 100*time.Millisecond)
	}
	m.fill("t", 2)
	m.sync()

	twin := &mongodb{m.origin, other, other.Database(m.db)}
	twin.fill("t", 5)
	m.bounded(m.conf("hosts="+other.Hosts(), "username="+rig.User, "password="+rig.SecretKey)...).fails(1, "is not the collection that was synced")
	m.follows([]string{"t"})

	restart(func() error { return os.CopyFS(backup, os.DirFS(member.Data())) })
	m.insert("t", `{'_id': 'lost'}`)
	m.sync()
	restart(func() error {
		return errors.Join(os.RemoveAll(member.Data()), os.CopyFS(member.Data(), os.DirFS(backup)))
	})
	m.insert("t", `{'_id': 'later'}`)
	m.bounded().fails(1, "restored from a backup", "--recopy")
	m.sync("--recopy", ".*")
	m.requireEqual("t")
}

func TestMongoDBElections(t *testing.T) {
	m := privateMongoDB(t, 3)
	stop := m.openBank()
	p := m.start(append(m.slowly(), m.conf("connection.options=readPreference=secondaryPreferred")...)...)
	p.await(m.hasRows("accounts", 500))
	primary := func() *rig.MongoProcess {
		address := must(m.RunCommand(context.Background(), bson.M{"hello": 1}).Raw()).Lookup("primary").StringValue()
		return m.server.Members[slices.IndexFunc(m.server.Members, func(p *rig.MongoProcess) bool { return p.Address() == address })]
	}
	killed := primary()
	require.NoError(t, killed.Stop(syscall.SIGKILL))
	p.await(m.hasRows("accounts", accounts))
	require.NoError(t, killed.Start())
	m.admin(`{'replSetStepDown': 30, 'secondaryCatchUpPeriodSecs': 20, 'force': true}`)
	m.insert("notes", `{'_id': 'after'}`)
	stop()
	p.await(m.equal("accounts", "notes"))
	p.stop()
	m.requireBalanced()
}

func TestMongoDBLogins(t *testing.T) {
	m := sharedMongoDB(t)
	m.fill("t", 1)
	with := func(pairs ...string) *process { return m.bounded(m.conf(append(pairs, "connect.max-retries=0")...)...) }
	for _, mechanism := range []string{"SCRAM-SHA-1", "SCRAM-SHA-256"} {
		with("connection.options=authMechanism=" + mechanism + "&tls=true&tlsCAFile=" + m.server.Members[0].Identity()).exits(0)
	}
	m.requireEqual("t")
	with("connection.options=tls=true").fails(1, "certificate")
	assert.NotContains(t, with("password=mistyped").fails(1, "refused the login").stderr.String(), "mistyped")
	with("database=forbidden").fails(1, "the role read on the database forbidden")
	with("hosts=127.0.0.1:"+strconv.Itoa(must(rig.FreePort()))).fails(1, "cannot reach")

	standalone, err := rig.StartStandaloneMongoDB()
	t.Cleanup(standalone.Remove)
	require.NoError(t, err)
	m.connection = m.conf("hosts="+standalone.Address(), "database=shop")
	m.bounded().fails(1, "standalone", "--replSet")
}

func TestInteropShardedMongoDB(t *testing.T) {
	t.Parallel()
	m := newMongoDB(t, use(t, shardedCluster), "config")
	// A shard refuses for minutes to take back a range that it gave away, so the chunk that moves last must not start on shard1.
	m.admin(`{'enableSharding': '$DB', 'primaryShard': 'shard0'}`)
	m.withImages("imaged")
	collections := []string{"plain", "imaged"}
	for _, name := range collections {
		m.admin(`{'shardCollection': '$DB.` + name + `', 'key': {'place.zone': 1}}`)
		m.admin(`{'split': '$DB.` + name + `', 'middle': {'place.zone': 10}}`)
		for shard, zone := range []string{"0", "10"} {
			m.admin(fmt.Sprintf(`{'moveChunk': '$DB.%s', 'find': {'place.zone': %s}, 'to': 'shard%d'}`, name, zone, shard))
		}
		m.insertMany(name, 200, func(i int) any {
			return bson.D{{Key: "_id", Value: i / 2}, {Key: "place", Value: bson.M{"zone": 10 * (i % 2)}}}
		})
		m.insert(name, `{'_id': 'nowhere'}`)
	}
	m.fill("later", 20)
	m.sync(m.conf("chunk.size=7")...)
	m.requireEqual("plain", "imaged", "later")
	assert.Equal(t, []string{"_id", "_shard_key"}, m.read("plain").Key)

	p := m.start()
	for _, name := range collections {
		m.remove(name, `{'_id': 1, 'place.zone': 0}`)
		m.update(name, `{'_id': {'$in': [2, 'nowhere']}}`, `{'$set': {'v': 1}}`)
		for _, move := range [][2]string{{`'_id': 3, 'place.zone': 0`, "1"}, {`'_id': 3, 'place.zone': 1`, "2"}, {`'_id': 1, 'place.zone': 10`, "5"}} {
			must(m.Collection(name).UpdateOne(context.Background(), extended("{"+move[0]+"}"), extended(`{'$set': {'place.zone': `+move[1]+`}}`)))
		}
		// The shard that gives the documents away keeps them as orphans.
		m.admin(`{'split': '$DB.` + name + `', 'middle': {'place.zone': 4}}`)
		m.admin(`{'moveChunk': '$DB.` + name + `', 'find': {'place.zone': 5}, 'to': 'shard1'}`)
	}
	m.do(`{'createIndexes': 'later', 'indexes': [{'key': {'v': 1}, 'name': 'v'}]}`)
	m.admin(`{'shardCollection': '$DB.later', 'key': {'v': 1}}`)
	m.update("later", `{}`, `{'$set': {'w': 1}}`)
	p.await(m.equal("plain", "imaged", "later"))
	p.stop()
	assert.Equal(t, []string{"_id", "_shard_key"}, m.read("later").Key)
	m.verify().exits(0)
	m.bounded("--excluding_columns", `plain\.place`).fails(2, "is in the key")
}

func TestInteropTransactionsAcrossMongoDBShards(t *testing.T) {
	t.Parallel()
	m := newMongoDB(t, use(t, shardedCluster), "config")
	m.admin(`{'shardCollection': '$DB.accounts', 'key': {'_id': 'hashed'}}`)
	stop := m.openBank()
	p := m.start("--commit_transactions", "3")
	p.await(func() error {
		lake, err := m.tryRead("accounts")
		return cmp.Or(err, expect(lake != nil && len(lake.Snapshots) > 20, "there are few commits"))
	})
	stop()
	p.await(m.equal("accounts", "notes"))
	p.stop()
	m.requireBalanced()
}

func TestMongoDBEachTargetOfACollectionHasItsEvents(t *testing.T) {
	m := privateMongoDB(t, 1, withoutSnapshots...)
	flags := []string{"--route", "t=a", "--route", "t=b", "--route", "t=c", "--soft_delete_tables", "t"}
	m.fill("t", 6000)
	m.update("t", `{'_id': 2500}`, `{'$set': {'rare': 'x'}}`)
	m.sync(flags...)

	m.insert("t", `{'_id': -1, 'late': 'x'}`)
	assert.NotContains(t, m.sync(flags...).stderr.String(), "copying the table again")

	m.update("t", `{'_id': 0}`, `{'$set': {'v': 'new'}}`)
	m.forgetThePast()
	m.sync(flags...).fails(0, "no longer has the versions")
	m.verify(flags...).exits(0)
}

func TestMongoDBVerifiesAJobThatKeepsVersionsFromThePresent(t *testing.T) {
	m := privateMongoDB(t, 1, withoutSnapshots...)
	flags := []string{"--soft_delete_tables", "t"}
	m.fill("t", 2)
	m.sync(flags...)
	m.update("t", `{'_id': 0}`, `{'$set': {'v': 'new'}}`)
	m.forgetThePast()
	m.verify(flags...).exits(0)
}

func TestMongoDBClusteredAndCollatedCollections(t *testing.T) {
	m := sharedMongoDB(t)
	const clustered, collated = `'clusteredIndex': {'key': {'_id': 1}, 'unique': true}`, `'collation': {'locale': 'en', 'strength': 2}`
	m.do(`{'create': 'clustered', `+clustered+`}`, `{'create': 'collated', `+collated+`}`, `{'create': 'both', `+clustered+`, `+collated+`}`)
	all := []string{"clustered", "collated", "both"}
	for _, name := range all {
		m.insert(name, `{'_id': 1}`, `{'_id': 2}`, `{'_id': 'a'}`, `{'_id': 'B'}`, `{'_id': 'c'}`, `{'_id': 'D'}`, `{'_id': 'e'}`, `{'_id': 'F'}`)
	}
	m.sync(m.conf("chunk.size=2")...)
	for _, name := range all {
		assert.NoError(t, m.equal(name)())
		m.update(name, `{'_id': 'B'}`, `{'$set': {'v': 1}}`)
	}
	m.sync()
	for _, name := range all {
		assert.NoError(t, m.equal(name)())
	}
}

func TestMongoDBTurningOnVariantsGivesAHistoryTheTargetsText(t *testing.T) {
	m := sharedMongoDB(t)
	flags := append(m.inDocumentMode(), "--history_tables", "t")
	m.insert("t", `{'_id': 1, 'b': 1, 'a': 2}`, `{'_id': 2, 'a': 1, 'b': 2}`)
	m.sync(flags...)
	flags = append(flags, asVariants...)
	m.sync(flags...)
	m.requireCells("t_history", "_id,_version", "1|1", "1|2", "2|1")
	m.verify(flags...).exits(0)
}
