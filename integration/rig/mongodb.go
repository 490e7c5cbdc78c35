package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// MongoDB is a replica set or a sharded cluster that asks for a login, and takes TLS. Its client is that of User, who is root, with SecretKey for a password.
type MongoDB struct {
	*mongo.Client
	// Members are those that a client connects to: of the replica set, or the one router.
	Members []*MongoProcess
	// behind are the shards and the config server.
	behind []*MongoProcess
}

// MongoProcess is a mongod or a mongos.
type MongoProcess struct {
	*Daemon
	line []string
}

// StartMongoDB runs a replica set of so many members, of which the first is the primary.
func StartMongoDB(members int, flags ...string) (*MongoDB, error) {
	m := &MongoDB{}
	if err := startReplicaSet(&m.Members, "rs0", members, flags); err != nil {
		return m, err
	}
	return m, m.logIn()
}

// StartShardedMongoDB runs a router, a config server, and the shards shard0 and shard1.
func StartShardedMongoDB() (*MongoDB, error) {
	// A router's stream moves only as fast as the idlest shard writes.
	brisk := []string{"--setParameter", "periodicNoopIntervalSecs=1"}
	m := &MongoDB{}
	for _, set := range [][2]string{{"config", "--configsvr"}, {"shard0", "--shardsvr"}, {"shard1", "--shardsvr"}} {
		if err := startReplicaSet(&m.behind, set[0], 1, append(brisk, set[1])); err != nil {
			return m, err
		}
	}
	if err := startMongoProcess(&m.Members, "mongos", "--configdb", "config/"+m.behind[0].Address()); err != nil {
		return m, err
	}
	err := m.logIn()
	for i := 0; i < 2 && err == nil; i++ {
		name := fmt.Sprint("shard", i)
		err = m.Admin(bson.D{{Key: "addShard", Value: name + "/" + m.behind[1+i].Address()}, {Key: "name", Value: name}})
	}
	return m, err
}

// StartStandaloneMongoDB runs a server that is no member of a replica set, and asks for no login.
func StartStandaloneMongoDB() (*Daemon, error) {
	d, err := newDaemon()
	if err != nil {
		return nil, err
	}
	return d, d.serve(d.command(nil, Tool("mongodb", "bin", "mongod"), "--bind_ip", "127.0.0.1", "--port", d.Port, "--nounixsocket", "--dbpath", d.Dir))
}

// startMongoProcess adds to a list whatever has to be removed.
func startMongoProcess(list *[]*MongoProcess, program string, flags ...string) error {
	d, err := newDaemon()
	if err != nil {
		return err
	}
	p := &MongoProcess{d, slices.Concat([]string{
		Tool("mongodb", "bin", program), "--bind_ip", "127.0.0.1", "--port", d.Port, "--nounixsocket", "--keyFile", "key", "--quiet",
		"--tlsMode", "allowTLS", "--tlsCertificateKeyFile", "identity.pem", "--tlsCAFile", "identity.pem", "--tlsAllowConnectionsWithoutCertificates",
		"--setParameter", "diagnosticDataCollectionEnabled=false",
	}, flags)}
	*list = append(*list, p)
	err = errors.Join(os.WriteFile(filepath.Join(d.Dir, "key"), []byte("sharedbyallmembers"), 0o600), writeIdentity(p.Identity()), os.Mkdir(p.Data(), 0o700))
	if err != nil {
		return err
	}
	return p.Start()
}

func startReplicaSet(list *[]*MongoProcess, name string, size int, flags []string) error {
	var members bson.A
	for i := range size {
		own := []string{"--replSet", name, "--dbpath", "data", "--setParameter", "shutdownTimeoutMillisForSignaledShutdown=0"}
		if !slices.Contains(flags, "--wiredTigerCacheSizeGB") {
			own = append(own, "--wiredTigerCacheSizeGB", "0.5")
		}
		if err := startMongoProcess(list, "mongod", slices.Concat(own, flags)...); err != nil {
			return err
		}
		members = append(members, bson.M{"_id": i, "host": (*list)[len(*list)-1].Address()})
	}
	config := bson.M{"_id": name, "members": members, "configsvr": slices.Contains(flags, "--configsvr"), "settings": bson.M{"electionTimeoutMillis": 3000}}
	return (*list)[len(*list)-size].runWithoutLogin(bson.D{{Key: "replSetInitiate", Value: config}})
}

// runWithoutLogin is for a server that has no users yet. It tries again while that is no primary.
func (p *MongoProcess) runWithoutLogin(command bson.D) error {
	client, err := mongo.Connect(options.Client().SetHosts([]string{p.Address()}).SetDirect(true))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	defer func() { _ = client.Disconnect(ctx) }()
	for {
		const notPrimary = 10107
		err := client.Database("admin").RunCommand(ctx, command).Err()
		if failure, ok := errors.AsType[mongo.CommandError](err); !ok || failure.Code != notPrimary {
			return p.explain(err)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func (m *MongoDB) logIn() error {
	err := m.Members[0].runWithoutLogin(bson.D{{Key: "createUser", Value: User}, {Key: "pwd", Value: SecretKey}, {Key: "roles", Value: bson.A{"root"}}})
	if err != nil {
		return err
	}
	m.Client, err = mongo.Connect(options.Client().SetHosts(strings.Split(m.Hosts(), ",")).SetAuth(options.Credential{Username: User, Password: SecretKey}).
		SetServerSelectionTimeout(3 * time.Minute))
	return err
}

// Hosts lists the members' addresses.
func (m *MongoDB) Hosts() string {
	var hosts []string
	for _, member := range m.Members {
		hosts = append(hosts, member.Address())
	}
	return strings.Join(hosts, ",")
}

// Admin runs a command in the database of that name.
func (m *MongoDB) Admin(command bson.D) error {
	return m.Database("admin").RunCommand(context.Background(), command).Err()
}

// AddReader makes a user who has the role read on some databases, and no other. It waits until each member knows the user, who may log in at a secondary.
func (m *MongoDB) AddReader(name, password string, databases ...string) error {
	var roles bson.A
	for _, database := range databases {
		roles = append(roles, bson.M{"role": "read", "db": database})
	}
	return m.Admin(bson.D{
		{Key: "createUser", Value: name}, {Key: "pwd", Value: password}, {Key: "roles", Value: roles}, {Key: "writeConcern", Value: bson.M{"w": len(m.Members)}},
	})
}

// Remove ends all processes and deletes their data.
func (m *MongoDB) Remove() {
	if m.Client != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = m.Disconnect(ctx) // a test may have stopped the servers
	}
	for _, p := range slices.Concat(m.Members, m.behind) {
		p.Remove()
	}
}

// Identity is the file with its key and its certificate, which is its own authority.
func (p *MongoProcess) Identity() string { return filepath.Join(p.Dir, "identity.pem") }

// Data is the directory of its files.
func (p *MongoProcess) Data() string { return filepath.Join(p.Dir, "data") }

// PID returns that of the process.
func (p *MongoProcess) PID() int { return p.process.Process.Pid }

// Start runs it, also after Stop.
func (p *MongoProcess) Start() error { return p.serve(p.command(nil, p.line...)) }

// Stop ends it with a signal.
func (p *MongoProcess) Stop(signal syscall.Signal) error {
	err := p.process.Process.Signal(signal)
	<-p.exited
	return err
}
