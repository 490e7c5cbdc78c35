package mongodb

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"lakesync/cdc"
)

// Source is one database of a replica set or a sharded cluster.
type Source struct {
	cdc.Nulled
	cfg      Config
	database *mongo.Database
	// replicaSet is empty if isSharded.
	replicaSet string
	isSharded  bool
	// openedAt is the time of the last write before it was opened.
	openedAt clusterTime

	inventory inventory
	spill     cdc.Spill
	// oplogWindow is a time.Duration.
	oplogWindow atomic.Int64

	mu sync.Mutex
	// visible is the latest time that reads have been asked to see.
	visible clusterTime
}

var (
	_ cdc.Database = (*Source)(nil)
	_ cdc.Copyable = (*table)(nil)
)

// Open connects to a database and checks that it can be synced.
func Open(ctx context.Context, cfg Config) (*Source, error) {
	client, err := mongo.Connect(cfg.Client)
	if err != nil {
		return nil, err
	}
	s := &Source{cfg: cfg, database: client.Database(cfg.Database), spill: cdc.Spill{Scratch: cfg.Scratch}}
	if err := s.preflight(ctx); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// preflight reports all that is wrong at once.
func (s *Source) preflight(ctx context.Context) error {
	var hello struct{ SetName, Msg string }
	var build struct{ VersionArray []int }
	err := s.run(ctx, command("hello", 1), &hello)
	if err == nil {
		err = s.run(ctx, command("buildInfo", 1), &build)
	}
	if err != nil {
		return cdc.ExplainLogin(s.Address(), err, isRefusedLogin(err))
	}
	s.replicaSet, s.isSharded = hello.SetName, hello.Msg == "isdbgrid"

	var problems []string
	if slices.Compare(build.VersionArray, []int{6, 0, 9}) < 0 {
		problems = append(problems, "the server is older than MongoDB 6.0.9, whose change streams are the first to carry every document; upgrade the server")
	}
	if s.replicaSet == "" && !s.isSharded {
		problems = append(problems, "this is a standalone server, which has no change streams; restart it with --replSet rs0, and run rs.initiate()")
	}
	if problems != nil {
		return cdc.SettingsError(s.Address(), problems)
	}
	s.openedAt, err = s.latest(ctx)
	return err
}

// command returns a document of names and their values.
func command(pairs ...any) bson.D {
	document := make(bson.D, 0, len(pairs)/2)
	for pair := range slices.Chunk(pairs, 2) {
		document = append(document, bson.E{Key: pair[0].(string), Value: pair[1]})
	}
	return document
}

// run has the primary carry out a command.
func (s *Source) run(ctx context.Context, command bson.D, reply any) error {
	return s.classify(s.database.RunCommand(ctx, command).Decode(reply))
}

// query visits the documents that a command returns, each valid until the next. It follows the user's read preference.
func (s *Source) query(ctx context.Context, command bson.D, visit func(bson.Raw) error) error {
	where := options.RunCmd()
	if preference := s.cfg.Client.ReadPreference; preference != nil {
		where.SetReadPreference(preference)
	}
	return s.queryIn(ctx, s.database, where, command, visit)
}

func (s *Source) queryIn(ctx context.Context, database *mongo.Database, where *options.RunCmdOptionsBuilder, command bson.D, visit func(bson.Raw) error) error {
	cursor, err := database.RunCommandCursor(ctx, command, where)
	if err != nil {
		return s.classify(err)
	}
	defer hangUp(cursor.Close)
	for cursor.Next(ctx) {
		if err := visit(cursor.Current); err != nil {
			return err
		}
	}
	return s.classify(cursor.Err())
}

// hangUp closes something of the driver's. The server ends what it cannot be told of, in time.
func hangUp(closeIt func(context.Context) error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = closeIt(ctx)
}

// Address implements cdc.Source.
func (s *Source) Address() string {
	return strings.Join(s.cfg.Client.Hosts, ",") + "/" + s.cfg.Database
}

// Close implements cdc.Source.
func (s *Source) Close() { hangUp(s.database.Client().Disconnect) }

// Now implements cdc.Source. A majority has all up to it, so no election takes any of that back.
func (s *Source) Now(ctx context.Context) (cdc.Position, error) { return s.now(ctx) }

func (s *Source) now(ctx context.Context) (position, error) {
	const patience = 30 * time.Second
	latest, err := s.latest(ctx)
	if err != nil {
		return position{}, err
	}
	// The collection need not exist for the read to wait.
	wait := command("find", "lakesync", "limit", 1, "singleBatch", true, "maxTimeMS", patience.Milliseconds(),
		"readConcern", command("level", "majority", "afterClusterTime", latest.timestamp()))
	if err := s.run(ctx, wait, &struct{}{}); err != nil {
		return position{}, fmt.Errorf("wait for a majority of the members: %w", err)
	}
	return s.at(latest), nil
}

// latest returns the time of the last write.
func (s *Source) latest(ctx context.Context) (clusterTime, error) {
	var reply struct {
		OperationTime bson.Timestamp `bson:"operationTime"`
		Gossiped      struct {
			ClusterTime bson.Timestamp `bson:"clusterTime"`
		} `bson:"$clusterTime"`
	}
	if !s.isSharded {
		err := s.run(ctx, command("ping", 1), &reply)
		return timeOf(reply.OperationTime.T, reply.OperationTime.I), err
	}
	// A router knows only of the writes that it has heard of. This command has it hear from every shard.
	err := s.run(ctx, command("dbStats", 1), &reply)
	return timeOf(reply.Gossiped.ClusterTime.T, reply.Gossiped.ClusterTime.I), err
}

// End implements cdc.Source. A log that has passed it has also told of all fields that were met so far.
func (s *Source) End(ctx context.Context) (cdc.Position, error) {
	latest, err := s.latest(ctx)
	end := s.at(latest)
	end.awaited = s.inventory.version()
	return end, err
}

// AwaitVisible implements cdc.Database. It leaves the wait to the member that serves each read.
func (s *Source) AwaitVisible(_ context.Context, p cdc.Position) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.visible = max(s.visible, p.(position).Time)
	return nil
}

// readConcern has a read see all that AwaitVisible was given, and all up to some time.
func (s *Source) readConcern(level string, after clusterTime) bson.D {
	s.mu.Lock()
	defer s.mu.Unlock()
	if after = max(after, s.visible); after == 0 {
		return command("level", level)
	}
	return command("level", level, "afterClusterTime", after.timestamp())
}

// AwaitCapacity implements cdc.Database.
func (s *Source) AwaitCapacity(context.Context) error { return nil }

// CheckZone implements cdc.Database. MongoDB has only instants.
func (s *Source) CheckZone(context.Context, *time.Location) error { return nil }

// Health implements cdc.Source.
func (s *Source) Health() cdc.Health {
	return cdc.Health{Retention: time.Duration(s.oplogWindow.Load()), SpillBytes: s.spill.Bytes()}
}
