package integration

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"lakesync/integration/rig"
)

var (
	replicaSet     = service(func() (*rig.MongoDB, error) { return rig.StartMongoDB(1) })
	shardedCluster = service(rig.StartShardedMongoDB)
)

// mongodb is an origin whose database and user have one name. That user has the least roles that the manual asks for.
type mongodb struct {
	*origin
	server *rig.MongoDB
	*mongo.Database
}

func sharedMongoDB(t *testing.T) *mongodb {
	t.Helper()
	t.Parallel()
	return newMongoDB(t, use(t, replicaSet))
}

func privateMongoDB(t *testing.T, members int, flags ...string) *mongodb {
	t.Helper()
	t.Parallel()
	server, err := rig.StartMongoDB(members, flags...)
	t.Cleanup(server.Remove)
	require.NoError(t, err)
	return newMongoDB(t, server)
}

// newMongoDB takes the other databases that the user may read.
func newMongoDB(t *testing.T, server *rig.MongoDB, readable ...string) *mongodb {
	t.Helper()
	f := &fixture{t: t, db: fmt.Sprintf("db%05d", databases.Add(1)), dir: t.TempDir(), defers: t.Cleanup}
	const password = "a b&c@/"
	require.NoError(t, server.AddReader(f.db, password, append(readable, f.db)...))
	m := &mongodb{&origin{fixture: f, source: "mongodb"}, server, server.Database(f.db)}
	m.connection = m.conf("hosts="+server.Hosts(), "username="+f.db, "password="+password, "database="+f.db)
	m.compare = m.compareFields
	return m
}

// extended reads extended JSON, which may have single quotes.
func extended(text string) (document bson.Raw) {
	if err := bson.UnmarshalExtJSON([]byte(strings.ReplaceAll(text, "'", `"`)), false, &document); err != nil {
		panic(fmt.Errorf("%s: %w", text, err))
	}
	return document
}

// do runs commands in the fixture's database.
func (m *mongodb) do(commands ...string) {
	for _, command := range commands {
		require.NoError(m.t, m.RunCommand(context.Background(), extended(strings.ReplaceAll(command, "$DB", m.db))).Err(), command)
	}
}

func (m *mongodb) admin(command string) {
	require.NoError(m.t, m.server.Database("admin").RunCommand(context.Background(), extended(strings.ReplaceAll(command, "$DB", m.db))).Err(), command)
}

func (m *mongodb) withImages(collections ...string) {
	for _, name := range collections {
		m.do(`{'create': '` + name + `', 'changeStreamPreAndPostImages': {'enabled': true}}`)
	}
}

func (m *mongodb) insert(collection string, documents ...string) {
	m.insertMany(collection, len(documents), func(i int) any { return extended(documents[i]) })
}

func (m *mongodb) insertMany(collection string, count int, document func(i int) any) {
	all := make([]any, count)
	for i := range all {
		all[i] = document(i)
	}
	_, err := m.Collection(collection).InsertMany(context.Background(), all)
	require.NoError(m.t, err)
}

// fill makes documents with ids from 0, and the field v.
func (m *mongodb) fill(collection string, count int) {
	m.insertMany(collection, count, func(i int) any { return bson.D{{Key: "_id", Value: i}, {Key: "v", Value: 0}} })
}

func (m *mongodb) update(collection, filter, change string) {
	_, err := m.Collection(collection).UpdateMany(context.Background(), extended(filter), extended(change))
	require.NoError(m.t, err)
}

func (m *mongodb) replace(collection, filter, document string) {
	_, err := m.Collection(collection).ReplaceOne(context.Background(), extended(filter), extended(document))
	require.NoError(m.t, err)
}

func (m *mongodb) remove(collection, filter string) {
	_, err := m.Collection(collection).DeleteMany(context.Background(), extended(filter))
	require.NoError(m.t, err)
}

func (m *mongodb) rename(from, to string) {
	m.admin(`{'renameCollection': '$DB.` + from + `', 'to': '$DB.` + to + `', 'dropTarget': true}`)
}

func (m *mongodb) transact(do func(ctx context.Context) error) error {
	return m.server.UseSession(context.Background(), func(ctx context.Context) error {
		_, err := mongo.SessionFromContext(ctx).WithTransaction(ctx, func(ctx context.Context) (any, error) { return nil, do(ctx) })
		return err
	})
}

func (m *mongodb) documents(collection string) (all []bson.Raw, err error) {
	cursor, err := m.Collection(collection).Find(context.Background(), bson.D{})
	if err != nil {
		return nil, err
	}
	return all, cursor.All(context.Background(), &all)
}

// compareFields is for documents of texts, small integers, and nested documents and arrays of those, whose JSON the driver writes as Paimon does.
func (m *mongodb) compareFields(target, collection string) error {
	lake, err := m.tryRead(target)
	if err != nil {
		return err
	}
	documents, err := m.documents(collection)
	if err != nil {
		return err
	}
	var want [][]string
	for _, document := range documents {
		row := slices.Repeat([]string{rig.Null}, len(lake.Columns))
		for _, field := range must(document.Elements()) {
			place := slices.IndexFunc(lake.Columns, func(c rig.Column) bool { return c.Name == field.Key() })
			if place < 0 {
				return fmt.Errorf("%s has no column %s", target, field.Key())
			}
			wrapped := must(bson.MarshalExtJSON(bson.D{{Key: "", Value: field.Value()}}, false, false))
			row[place] = string(wrapped[len(`{"":`) : len(wrapped)-1])
			if text, isText := field.Value().StringValueOK(); isText {
				row[place] = text
			}
		}
		want = append(want, row)
	}
	if last := len(lake.Columns) - 1; lake.Columns[last].Name == "_shard_key" {
		for _, row := range lake.Rows {
			row[last] = rig.Null
		}
	}
	if difference := rig.DiffRows(want, lake.Rows); difference != "" {
		return fmt.Errorf("%s has %d documents and the lake %d rows:%s", collection, len(want), len(lake.Rows), difference)
	}
	return expect(head(lake)["lakesync.consistent"] == "true", "%s is not marked as consistent: %v", target, head(lake))
}

func (m *mongodb) requireCells(target, columns string, want ...string) {
	require.NoError(m.t, m.checkCells(target, columns, want...))
}

func (m *mongodb) columns(target string) (names []string) {
	for _, column := range m.read(target).Columns {
		names = append(names, column.Name)
	}
	return names
}

// follows requires a run to bring some targets up to date without copying a row.
func (m *mongodb) follows(targets []string, flags ...string) {
	run := m.sync(append(flags, "--output", "json")...)
	require.Zero(m.t, run.summary().CopiedRows, "the log:\n%s", &run.stderr)
	m.requireEqual(targets...)
}

func (m *mongodb) inDocumentMode() []string { return m.conf("schema.start.mode=document") }
