package factory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/url"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"lakesync/actions/engine/config"
	"lakesync/cdc"
	"lakesync/cdc/mongodb"
	"lakesync/cdc/mongodb/documents"
	"lakesync/schema"
	"lakesync/schema/expression"
	"lakesync/schema/join"
)

var mongodbSyncDatabase = command{
	name:    "mongodb_sync_database",
	summary: "Sync the collections of a MongoDB database, each into an Iceberg table",
	example: `lakesync mongodb_sync_database --warehouse ./lake --database ods \
  --mongodb_conf hosts=127.0.0.1:27017 --mongodb_conf username=cdc --mongodb_conf password=secret \
  --mongodb_conf database=shop --until caught_up`,
	factory: syncingDatabase(newMongoDBLayer),
}

var mongodbSyncTable = command{
	name:    "mongodb_sync_table",
	summary: "Sync one or many MongoDB collections into one Iceberg table",
	example: `lakesync mongodb_sync_table --warehouse ./lake --database ods --table orders \
  --mongodb_conf hosts=127.0.0.1:27017 --mongodb_conf username=cdc --mongodb_conf password=secret \
  --mongodb_conf database=shop --mongodb_conf collection=orders --until caught_up`,
	factory: syncingTable(newMongoDBLayer),
}

// mongodbLayer is what a sync from MongoDB adds.
type mongodbLayer struct {
	sync *syncLayer

	source                    mongodb.Config
	scheme, hosts, uriOptions string
	user                      string
	password                  password
	startsAtTime              bool
	names, paths              []string
}

func newMongoDBLayer(base *syncLayer) layer { return &mongodbLayer{sync: base} }

func (m *mongodbLayer) options() []option {
	return []option{{
		name: "mongodb_conf", value: "KEY=VALUE", required: true, repeats: true, usage: "A setting of the source.",
		conf: m.sync.withMasks(&conf{
			keys: slices.Concat(m.connectionKeys(), m.formKeys(), m.sync.copyKeys()),
			meaningless: slices.Concat(meaninglessCopyKeys, []string{
				"batch.size", "poll.max.batch.size", "poll.await.time.ms", "heartbeat.interval.ms", "scan.full-changelog", "scan.cursor.no-timeout",
				"scan.incremental.snapshot.chunk.size.mb", "scan.incremental.snapshot.chunk.samples",
			}),
			refused: map[string]string{
				"initial.snapshotting.pipeline": "select documents with --filter, and fields with --projection", "copy.existing.pipeline": "select documents with --filter, and fields with --projection",
			},
		}),
	}}
}

func (m *mongodbLayer) connectionKeys() []option {
	collection := option{name: "collection", set: func(string) error {
		return errors.New("a sync of a database selects collections with --including_tables")
	}}
	if m.sync.oneTable {
		collection = option{name: "collection", value: "PATTERN", required: true, set: appending(&m.sync.job.Selection.Tables.Include, pattern("--mongodb_conf collection")),
			usage: "The source collections. Only for `mongodb_sync_table`."}
	}
	return slices.Concat([]option{
		{name: "hosts", value: "HOST:PORT,...", required: true, set: into(&m.hosts, hostList), usage: "Some members of the replica set, or routers of the sharded cluster."},
		{name: "scheme", value: "SCHEME", fallback: "mongodb", set: into(&m.scheme, oneOf(map[string]string{"mongodb": "mongodb", "mongodb+srv": "mongodb+srv"})),
			usage: "With `mongodb+srv`, `hosts` is one name whose DNS records list the servers."},
		{name: "connection.options", value: "OPTIONS", secret: true, set: into(&m.uriOptions, anyText),
			usage: "The options of a MongoDB connection string, such as `authSource=shop&tls=true&tlsCAFile=ca.pem`."},
		{name: "username", value: "NAME", set: into(&m.user, someText), usage: "The user, who is looked for in the database `admin` unless `authSource` names another."},
	}, m.password.keys("The password."), []option{
		{name: "database", value: "NAME", required: true, set: into(&m.source.Database, someText), usage: "The source database."},
		collection,
		{name: "server-time-zone", value: "ZONE", fallback: "UTC", set: into(&m.sync.shape.Zone, schema.ParseZone), usage: "The zone in which expressions read an instant."},
		{name: "scan.startup.mode", value: "MODE", fallback: "initial", set: m.setStartupMode, usage: "How a table with no saved position begins: with a copy " +
			"(`initial`; `snapshot` also exits once caught up), or without one at `latest-offset` or at a `timestamp`."},
		{name: "scan.startup.timestamp-millis", value: "MILLISECONDS", applies: func() bool { return m.startsAtTime }, set: m.setStartTime,
			usage: "Where the mode `timestamp` begins. The oplog has only whole seconds, so it is rounded down."},
	})
}

func hostList(text string) (string, error) {
	if text == "" || strings.ContainsAny(text, "/@?") {
		return "", errors.New("it takes only a comma list such as db1:27017,db2:27017; give the rest of a connection string as scheme, username, password and connection.options")
	}
	return strings.Join(schema.SplitList(text), ","), nil
}

func (m *mongodbLayer) setStartupMode(text string) error {
	mode, err := oneOf(map[string]string{"initial": "", "snapshot": "bounded", "latest-offset": "latest", "timestamp": "time"})(text)
	m.startsAtTime, m.source.WithoutCopy, m.sync.job.Bounded = mode == "time", mode == "time" || mode == "latest", m.sync.job.Bounded || mode == "bounded"
	return err
}

func (m *mongodbLayer) setStartTime(text string) error {
	millis, err := number[int64](1000, math.MaxUint32*1000)(text)
	m.source.StartTime = time.UnixMilli(millis)
	return err
}

func (m *mongodbLayer) formKeys() []option {
	modes := map[string]mongodb.Mode{"dynamic": mongodb.Dynamic, "specified": mongodb.Specified, "document": mongodb.Document}
	isSpecified := func() bool { return m.source.Mode == mongodb.Specified }
	return []option{
		{name: "schema.start.mode", value: "MODE", fallback: "dynamic", set: into(&m.source.Mode, oneOf(modes)),
			usage: "The columns besides `_id`: one for each top-level field (`dynamic`), those of `field.name` (`specified`), or one with the whole `document`."},
		{name: "field.name", value: "COLUMNS", set: into(&m.names, nameList), usage: "The columns of the mode `specified`, with `_id` among them."},
		{name: "parser.path", value: "PATHS", applies: isSpecified, usage: "A JsonPath for each of those columns, such as `$._id,$.address.city`.",
			set: func(text string) error {
				m.paths = schema.SplitList(text)
				return nil
			}},
		{name: "default.id.generation", value: boolean, fallback: "true", set: into(&m.source.WrapsObjectIDs, untruth),
			usage: "With false, an `_id` that is an ObjectId is stored as `{\"$oid\":\"...\"}`, and not as its 24 digits."},
	}
}

func (m *mongodbLayer) finish() (err error) {
	source, job := &m.source, &m.sync.job
	source.Client, err = m.client()
	if m.startsAtTime && source.StartTime.IsZero() {
		err = errors.Join(err, errors.New("--mongodb_conf scan.startup.mode=timestamp needs scan.startup.timestamp-millis"))
	}
	if err = errors.Join(err, m.finishColumns(), m.checkForm()); err != nil {
		return err
	}
	source.Selection, source.ExcludeColumns, source.Scratch, source.Log = job.Selection, job.ExcludedColumns, m.sync.lake.Cache.Scratch, job.Log
	source.KeepsVersions, source.HasSecrets = m.keepsVersions, job.ExcludedColumns != nil || !job.Stages.IsEmpty()
	job.Stages.ColumnsAppear, job.Stages.ExtendedJSON = source.Mode == mongodb.Dynamic, true
	job.Keyless = cmp.Or(job.Keyless, config.SyncKeyless)
	// As stable as selectionID has to be.
	job.Name = cmp.Or(job.Name, nameJob(source.Database, []byte("mongodb "+source.Database+" "+job.SelectionID)))
	job.Sources = append(job.Sources, func(ctx context.Context) (cdc.Database, error) { return mongodb.Open(ctx, *source) })
	return nil
}

func (m *mongodbLayer) client() (*options.ClientOptions, error) {
	// The job has retries of its own, and the driver's half a minute would only put off the news of a wrong address.
	client := options.Client().SetAppName("lakesync").SetServerSelectionTimeout(5 * time.Second)
	password, err := m.password.read("mongodb", m.sync.job.Log)
	if err != nil {
		return nil, err
	}
	address := url.URL{Scheme: m.scheme, Host: m.hosts, Path: "/", RawQuery: strings.TrimPrefix(m.uriOptions, "?")}
	switch {
	case m.user != "" && password != nil:
		address.User = url.UserPassword(m.user, *password)
	case m.user != "":
		address.User = url.User(m.user)
	case password != nil:
		return nil, errors.New("--mongodb_conf has a password and no username")
	}
	if err := client.ApplyURI(address.String()).Validate(); err != nil {
		return nil, fmt.Errorf("--mongodb_conf: check hosts, username and connection.options: %w", err)
	}
	return client, nil
}

func (m *mongodbLayer) finishColumns() error {
	switch isSpecified := m.source.Mode == mongodb.Specified; {
	case !isSpecified && m.names != nil: // the other fields would be synced too, and may be secret
		return errors.New("--mongodb_conf field.name needs schema.start.mode=specified")
	case !isSpecified:
		return nil
	case len(m.names) != len(m.paths) || !slices.Contains(m.names, mongodb.IDColumn):
		return fmt.Errorf("--mongodb_conf schema.start.mode=specified needs a field.name with _id among its columns, and a parser.path with as many paths; they have %d and %d",
			len(m.names), len(m.paths))
	}
	for i, name := range m.names {
		path, err := documents.ParsePath(m.paths[i])
		if err != nil {
			return fmt.Errorf("--mongodb_conf parser.path: %w", err)
		}
		if name == mongodb.IDColumn && !path.IsField(mongodb.IDColumn) {
			return fmt.Errorf("--mongodb_conf parser.path: the path of _id is %s, and has to be $._id, since a delete event carries only the document's _id", m.paths[i])
		}
		m.source.Columns = append(m.source.Columns, mongodb.Column{Name: name, Path: m.paths[i]})
	}
	return nil
}

// checkForm refuses the options that would find no column to apply to.
func (m *mongodbLayer) checkForm() error {
	switch isDocument := m.source.Mode == mongodb.Document; {
	case isDocument && m.sync.job.Stages.Masks != nil:
		return errors.New("the masks debezium.column.* apply to columns, and schema.start.mode=document puts all fields in one column; leave fields out with --excluding_columns, or pick them with --projection")
	case !isDocument && m.sync.shape.Mapping.HasVariants():
		return errors.New("--type_mapping json-to-variant needs --mongodb_conf schema.start.mode=document, since a field's column may have both JSON and plain text")
	}
	return nil
}

// keepsVersions reports whether some table shows what a document was before its latest change.
func (m *mongodbLayer) keepsVersions(name schema.Name) bool {
	job := &m.sync.job
	return job.Lake.IgnoreDeletes || job.Wides != nil && (job.History != nil || job.Changelog != nil || slices.ContainsFunc(job.Wides, hasLookupJoin)) ||
		slices.ContainsFunc(job.Naming.Fanned(name), func(name schema.Name) bool {
			isSoft, _ := job.Shape.SoftDelete.MatchTable(name, job.Naming.Target(name)) // the check of names reports an error
			return isSoft || job.HasHistory(name) || job.HasChangelog(name)
		})
}

func hasLookupJoin(wide join.Definition) bool {
	return slices.ContainsFunc(wide.Query.Tables, func(t expression.TableReference) bool { return t.IsLookup })
}
