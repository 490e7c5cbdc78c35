package mongodb

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"lakesync/cdc"
)

// clusterTime is a place in the oplog: seconds in its upper half, and a counter in its lower half.
// All events of a replica set's transaction have the same.
type clusterTime uint64

func timeOf(seconds, counter uint32) clusterTime {
	return clusterTime(seconds)<<32 | clusterTime(counter)
}

func (t clusterTime) timestamp() bson.Timestamp {
	return bson.Timestamp{T: uint32(t >> 32), I: uint32(t)}
}

func (t clusterTime) clock() time.Time { return time.Unix(int64(t>>32), 0) }

func (t clusterTime) add(d time.Duration) clusterTime { return t + timeOf(uint32(d/time.Second), 0) }

func (t clusterTime) String() string { return fmt.Sprintf("%d:%d", t>>32, uint32(t)) }

// resumeToken is the text of one.
type resumeToken string

func (r resumeToken) document() bson.D { return bson.D{{Key: "_data", Value: string(r)}} }

// time reads the cluster time, with which a token begins. An empty batch tells in no other way how far the stream has got.
func (r resumeToken) time() (clusterTime, error) {
	const timestampTag, length = 0x82, 9
	start, err := hex.DecodeString(string(r[:min(len(r), 2*length)]))
	if err != nil || len(start) < length || start[0] != timestampTag {
		return 0, fmt.Errorf("the server's resume token %.40q is not one of MongoDB's; lakesync cannot follow a service that only imitates it", r)
	}
	var t clusterTime
	for _, b := range start[1:] {
		t = t<<8 | clusterTime(b)
	}
	return t, nil
}

// position has all events up to a cluster time, and none after it.
type position struct {
	// Cluster is the name of the replica set, or empty for a sharded cluster.
	Cluster string      `json:"cluster,omitempty"`
	Time    clusterTime `json:"time"`
	// Token is where the stream resumes. It and LastEvent are zero unless a stream has led here.
	Token     resumeToken `json:"token,omitempty"`
	LastEvent clusterTime `json:"last_event,omitempty"`
	// The copy finds new fields beside the log, so a log may be at a time both before and after it has told of some.
	// told is the version of the inventory that comes before the position, and awaited the one that has to.
	told, awaited int
}

// Covers implements cdc.Position.
func (p position) Covers(other cdc.Position) bool {
	o, ok := other.(position)
	return ok && o.Cluster == p.Cluster && o.Time <= p.Time && o.awaited <= p.told
}

func (p position) String() string { return p.Time.String() }

func (s *Source) at(t clusterTime) position { return position{Cluster: s.replicaSet, Time: t} }

// RestorePosition implements cdc.Source.
func (s *Source) RestorePosition(stored json.RawMessage) (cdc.Position, error) {
	return cdc.DecodePosition[position](stored)
}
