package catalog

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/apache/iceberg-go"
	icebergcatalog "github.com/apache/iceberg-go/catalog"
	"github.com/apache/iceberg-go/catalog/rest"
	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse/metacache"
	"lakesync/lakehouse/store"
)

// restCatalog speaks Iceberg's REST protocol.
type restCatalog struct {
	client    *rest.Catalog
	transport *http.Transport
	stores    *store.Stores
	cache     *metacache.Cache
	namespace table.Identifier
	// placesTables is for Glue, which wants to be told where a table goes.
	placesTables bool
	vendors      sync.Map // table name to *vendor
}

// A page has 20 names unless we ask for more.
const pageSize = 1000

func openREST(ctx context.Context, cfg Config, database string) (_ *restCatalog, err error) {
	r := &restCatalog{transport: store.NewTransport(), stores: store.New(ctx, cfg.Storage, ""), cache: cfg.Metadata, namespace: strings.Split(database, ".")}
	r.placesTables = cfg.REST.SigV4 && cfg.REST.SigningName == "glue"
	if r.client, err = cfg.REST.connect(ctx, cfg.URI, cfg.Warehouse, r.transport); err != nil {
		r.transport.CloseIdleConnections()
		if !isDenial(err) && errors.Is(err, rest.ErrRESTError) {
			err = fmt.Errorf("check uri and warehouse; lakesync speaks Iceberg's REST protocol, not Paimon's: %w", err)
		}
		return nil, restFailure(err)
	}
	return r, nil
}

func (r *restCatalog) Close() {
	_ = r.client.Close() // it has nothing to flush
	r.transport.CloseIdleConnections()
	r.stores.Close()
}

// unfitForPath matches what servers read differently, or refuse, in the path of a request.
var unfitForPath = regexp.MustCompile(`[/%+;\\[:cntrl:]]|^\.{0,2}$`)

func (r *restCatalog) identifier(name string) (table.Identifier, error) {
	id := append(append(table.Identifier{}, r.namespace...), name)
	for _, part := range id {
		if unfitForPath.MatchString(part) {
			return nil, badName(part, errors.New(`a REST catalog puts names into URLs, so they cannot have / % + ; or \`))
		}
	}
	return id, nil
}

func (r *restCatalog) Databases(ctx context.Context) (names []string, err error) {
	namespaces, err := r.client.ListNamespaces(r.client.SetPageSize(ctx, pageSize), nil)
	for _, namespace := range namespaces {
		names = append(names, strings.Join(namespace, "."))
	}
	return sorted(names, restFailure(err))
}

func (r *restCatalog) List(ctx context.Context) (names []string, err error) {
	for id, err := range r.client.ListTables(r.client.SetPageSize(ctx, pageSize), r.namespace) {
		if errors.Is(err, icebergcatalog.ErrNoSuchNamespace) {
			break
		} else if err != nil {
			return nil, restFailure(err)
		}
		names = append(names, id[len(id)-1])
	}
	return sorted(names, nil)
}

func (r *restCatalog) Load(ctx context.Context, name string) (table.Metadata, error) {
	id, err := r.identifier(name)
	if err != nil {
		return nil, err
	}
	t, err := r.client.LoadTable(ctx, id)
	if errors.Is(err, icebergcatalog.ErrNoSuchTable) {
		return nil, ErrNoTable
	} else if err != nil {
		return nil, restFailure(err)
	}
	return r.remember(ctx, name, t)
}

// Drop has the server remove the files. Where that is not allowed, they stay.
func (r *restCatalog) Drop(ctx context.Context, name string, _ table.Metadata) error {
	id, err := r.identifier(name)
	if err != nil {
		return err
	}
	if err = r.client.PurgeTable(ctx, id); isDenial(err) {
		err = r.client.DropTable(ctx, id)
	}
	return restFailure(err)
}

func (r *restCatalog) Create(ctx context.Context, name string, schema *iceberg.Schema, spec *iceberg.PartitionSpec, properties iceberg.Properties) (table.Metadata, error) {
	id, err := r.identifier(name)
	if err != nil {
		return nil, err
	}
	create := func() (*table.Table, error) {
		options := []icebergcatalog.CreateTableOpt{icebergcatalog.WithPartitionSpec(spec), icebergcatalog.WithProperties(properties)}
		if r.placesTables {
			namespace, err := r.client.LoadNamespaceProperties(ctx, r.namespace)
			if err != nil {
				return nil, err
			} else if home := namespace["location"]; home != "" {
				options = append(options, icebergcatalog.WithLocation(strings.TrimSuffix(home, "/")+"/"+directoryName(name)))
			}
		}
		return r.client.CreateTable(ctx, id, schema, options...)
	}
	t, err := create()
	if errors.Is(err, icebergcatalog.ErrNoSuchNamespace) {
		err = r.client.CreateNamespace(ctx, r.namespace, iceberg.Properties{})
		if err == nil || errors.Is(err, icebergcatalog.ErrNamespaceAlreadyExists) {
			t, err = create()
		}
	}
	if errors.Is(err, icebergcatalog.ErrTableAlreadyExists) {
		return nil, ErrConflict
	} else if err != nil {
		return nil, restFailure(err)
	}
	// A server gives out the ids anew, and our files already count on ours.
	if made := t.Metadata().PartitionSpec(); !SameSchema(t.Schema(), schema) || !made.Equals(*spec) {
		return nil, fmt.Errorf("the catalog created the table with other columns or partitions than lakesync asked for; drop the table in the catalog: %s", t.Schema())
	}
	return r.remember(ctx, name, t)
}

// commitOf asserts all that the protocol can. The server applies the updates to whatever else has changed.
func (r *restCatalog) commitOf(change Change) (commit table.TableCommit, next table.Metadata, err error) {
	base := change.Base
	commit.Updates, commit.Requirements = change.Updates, []table.Requirement{
		table.AssertTableUUID(base.TableUUID()), table.AssertCurrentSchemaID(base.CurrentSchema().ID),
		table.AssertLastAssignedFieldID(base.LastColumnID()), table.AssertDefaultSpecID(base.DefaultPartitionSpec()),
	}
	if last := base.LastPartitionSpecID(); last != nil {
		commit.Requirements = append(commit.Requirements, table.AssertLastAssignedPartitionID(*last))
	}
	// The server's answer may hold later commits, which the caller has not seen.
	next, err = table.UpdateTableMetadata(base, change.Updates, "")
	if err == nil {
		next, err = r.cache.Hold(next, nil)
	}
	if err != nil {
		return commit, nil, err
	}
	heads := map[string]*int64{table.MainBranch: nil}
	for _, name := range change.Absent {
		heads[name] = nil
	}
	for name := range next.Refs() {
		heads[name] = nil
	}
	for name, ref := range base.Refs() {
		heads[name] = &ref.SnapshotID
	}
	for name, head := range heads {
		commit.Requirements = append(commit.Requirements, table.AssertRefSnapshotID(name, head))
	}
	commit.Identifier, err = r.identifier(change.Name)
	return commit, next, err
}

func (r *restCatalog) Commit(ctx context.Context, change Change) (table.Metadata, error) {
	commit, next, err := r.commitOf(change)
	if err != nil {
		return nil, err
	}
	_, _, err = r.client.CommitTable(ctx, commit.Identifier, commit.Requirements, commit.Updates)
	if errors.Is(err, rest.ErrCommitFailed) || errors.Is(err, rest.ErrBadRequest) || errors.Is(err, icebergcatalog.ErrNoSuchTable) {
		return nil, r.explain(ctx, change, commit, next, err)
	} else if err != nil {
		return nil, restFailure(err)
	}
	return next, nil
}

// explain reads a table whose commit was refused. A request that a proxy repeats conflicts
// with itself, and some servers call a sequence number that has been taken a bad request.
func (r *restCatalog) explain(ctx context.Context, change Change, commit table.TableCommit, next table.Metadata, refusal error) error {
	latest, err := r.Load(ctx, change.Name)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrOvertaken, err)
	}
	for _, snapshot := range next.Snapshots() {
		if id := snapshot.SnapshotID; change.Base.SnapshotByID(id) == nil && mayHave(latest, snapshot) {
			return ErrOvertaken
		}
	}
	outdated := slices.ContainsFunc(commit.Requirements, func(r table.Requirement) bool { return r.Validate(latest) != nil })
	switch {
	case outdated, latest.LastSequenceNumber() != change.Base.LastSequenceNumber():
		return ErrConflict
	case errors.Is(refusal, rest.ErrBadRequest):
		return fmt.Errorf("the catalog refused the commit: %w", refusal)
	}
	return unexplainedConflict{refusal}
}

// unexplainedConflict is a conflict on a table that nobody has changed. Some catalogs refuse so what they
// do not support. It counts as ErrOvertaken, since the first of two requests may be on its way still.
type unexplainedConflict struct{ refusal error }

func (e unexplainedConflict) Error() string {
	return "the catalog refused the commit, although no other writer has changed the table: " + e.refusal.Error()
}

func (e unexplainedConflict) Unwrap() []error { return []error{ErrOvertaken, e.refusal} }

// mayHave reports whether a table has a snapshot, or has expired whichever had its sequence number.
func mayHave(metadata table.Metadata, snapshot table.Snapshot) bool {
	for _, s := range metadata.Snapshots() {
		if s.SequenceNumber == snapshot.SequenceNumber {
			return s.SnapshotID == snapshot.SnapshotID
		}
	}
	return metadata.LastSequenceNumber() >= snapshot.SequenceNumber
}

// CommitAll implements Transactional.
func (r *restCatalog) CommitAll(ctx context.Context, changes []Change) (_ []table.Metadata, err error) {
	commits, next := make([]table.TableCommit, len(changes)), make([]table.Metadata, len(changes))
	for i, change := range changes {
		if commits[i], next[i], err = r.commitOf(change); err != nil {
			return nil, err
		}
	}
	err = restFailure(r.client.CommitTransaction(ctx, commits))
	switch {
	case err == nil:
		return next, nil
	case errors.Is(err, rest.ErrCommitFailed):
		return nil, r.explainAll(ctx, changes, commits, next, err)
	case errors.Is(err, store.ErrUnavailable), errors.Is(err, rest.ErrUnauthorized), errors.Is(err, errLogin):
		return nil, err
	}
	// Servers say in many ways that they lack the endpoint. If a table is at fault, its own commit will tell.
	return nil, fmt.Errorf("%w: %w", ErrOneByOne, err)
}

// explainAll is explain for several tables.
func (r *restCatalog) explainAll(ctx context.Context, changes []Change, commits []table.TableCommit, next []table.Metadata, refusal error) error {
	for i, change := range changes {
		if _, unchanged := errors.AsType[unexplainedConflict](r.explain(ctx, change, commits[i], next[i], refusal)); !unchanged {
			return fmt.Errorf("%w: %w", ErrOvertaken, refusal)
		}
	}
	return unexplainedConflict{refusal}
}
