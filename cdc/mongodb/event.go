package mongodb

import (
	"encoding/hex"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"lakesync/cdc"
	"lakesync/cdc/mongodb/documents"
)

// rowOperations has the events of single documents.
var rowOperations = map[string]cdc.Op{"insert": cdc.Insert, "update": cdc.Update, "replace": cdc.Update, "delete": cdc.Delete}

// replacingOperations are the events after which a name stands for other documents, or for documents with another key.
// Dropping a database drops each collection first. $out is a rename over its target, without a drop.
var replacingOperations = []string{"create", "drop", "rename", "shardCollection", "reshardCollection", "refineCollectionShardKey"}

// event is one of a change stream.
type event struct {
	operation string
	token     resumeToken
	time      clusterTime
	// wallTime is in milliseconds.
	wallTime int64
	// collection and renamedTo are empty if they are in another database.
	collection, renamedTo string
	uuid                  string
	isInTransaction       bool

	// key is the documentKey. before and after are nil where the stream lacks them.
	key, before, after bson.Raw
	// removed and set are the paths that an update has changed. Only the outline changedFields has them.
	removed, set []string
}

func (e *event) replaces() bool { return slices.Contains(replacingOperations, e.operation) }

func (e *event) size() int { return len(e.key) + len(e.before) + len(e.after) }

// read takes an event of a database, or one of the fragments that a large one comes in, and keeps parts of it. It reports whether the event is complete.
func (e *event) read(fragment []byte, database string) (isComplete bool) {
	isComplete = true
	for name, value := range documents.Fields(fragment) {
		document, _ := value.DocumentOK()
		switch string(name) {
		case "_id":
			token, _ := document.Lookup("_data").StringValueOK() // resumeToken.time refuses an empty one
			e.token = resumeToken(token)
		case "operationType":
			e.operation = value.StringValue()
		case "clusterTime":
			e.time = timeOf(value.Timestamp())
		case "wallTime":
			e.wallTime = value.DateTime()
		case "ns":
			e.collection = collectionIn(database, document)
		case "to":
			e.renamedTo = collectionIn(database, document)
		case "collectionUUID":
			_, uuid := value.Binary()
			e.uuid = hex.EncodeToString(uuid)
		case "txnNumber":
			e.isInTransaction = true
		case "documentKey":
			e.key = bson.Raw(document)
		case "fullDocumentBeforeChange":
			e.before = bson.Raw(document)
		case "fullDocument":
			e.after = bson.Raw(document)
		case "removed":
			e.removed = textsIn(value)
		case "set":
			e.set = textsIn(value)
		case "splitEvent":
			isComplete = document.Lookup("fragment").AsInt64() == document.Lookup("of").AsInt64()
		}
	}
	return isComplete
}

// textsIn returns those of an array, and none for null.
func textsIn(value documents.Value) (texts []string) {
	if array, isArray := value.ArrayOK(); isArray {
		for _, element := range documents.Fields(array) {
			texts = append(texts, element.StringValue())
		}
	}
	return texts
}

func collectionIn(database string, namespace bsoncore.Document) string {
	name, _ := namespace.Lookup("coll").StringValueOK()
	if string(documents.StringBytes(namespace.Lookup("db"))) != database {
		return ""
	}
	return name
}
