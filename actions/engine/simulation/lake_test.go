package simulation

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse/catalog"
	"lakesync/lakehouse/store"
)

const warehouse = "s3://simulated/"

// memoryLake is a catalog and an object store.
type memoryLake struct {
	// afterCommit is called with the lock held, and so sees the lake as the commit has left it.
	afterCommit func(name string)

	mu     sync.Mutex
	tables map[string]table.Metadata
	files  map[string]object
}

type object struct {
	content  []byte
	modified time.Time
}

func newMemoryLake() *memoryLake {
	return &memoryLake{tables: map[string]table.Metadata{}, files: map[string]object{}}
}

func (l *memoryLake) lock() (unlock func()) {
	l.mu.Lock()
	return l.mu.Unlock
}

// commit makes all the changes or none.
func (l *memoryLake) commit(changes ...catalog.Change) (next []table.Metadata, err error) {
	for _, change := range changes {
		if l.tables[change.Name] != change.Base {
			return nil, catalog.ErrConflict
		}
		metadata, err := table.UpdateTableMetadata(change.Base, change.Updates, "")
		if err != nil {
			return nil, err
		}
		next = append(next, metadata)
	}
	for i, change := range changes {
		l.tables[change.Name] = next[i]
	}
	for _, change := range changes {
		l.afterCommit(change.Name)
	}
	return next, nil
}

// lakeClient is one process's catalog.Catalog and store.Store.
type lakeClient struct {
	lake    *memoryLake
	process *process
}

const reads, writes = false, true

func request[T any](c lakeClient, subject string, isWrite bool, answer func() (T, error)) (T, error) {
	var result, none T
	err := c.process.call(subject, isWrite, func() (err error) {
		defer c.lake.lock()()
		result, err = answer()
		return err
	})
	if err != nil {
		return none, err
	}
	return result, nil
}

func (lakeClient) Databases(context.Context) ([]string, error) { return nil, errors.ErrUnsupported }

func (c lakeClient) List(context.Context) ([]string, error) {
	return request(c, "list the tables", reads, func() ([]string, error) { return slices.Sorted(maps.Keys(c.lake.tables)), nil })
}

func (c lakeClient) Load(_ context.Context, name string) (table.Metadata, error) {
	return request(c, "load "+name, reads, func() (table.Metadata, error) {
		if c.lake.tables[name] == nil {
			return nil, catalog.ErrNoTable
		}
		return c.lake.tables[name], nil
	})
}

func (c lakeClient) Create(_ context.Context, name string, schema *iceberg.Schema, spec *iceberg.PartitionSpec, properties iceberg.Properties) (table.Metadata, error) {
	return request(c, "create "+name, writes, func() (table.Metadata, error) {
		if c.lake.tables[name] != nil {
			return nil, catalog.ErrConflict
		}
		metadata, err := table.NewMetadata(schema, spec, table.UnsortedSortOrder, warehouse+name, maps.Clone(properties))
		if err != nil {
			return nil, err
		}
		c.lake.tables[name] = metadata
		c.lake.afterCommit(name)
		return metadata, nil
	})
}

func (c lakeClient) Commit(_ context.Context, change catalog.Change) (table.Metadata, error) {
	next, err := request(c, "commit "+change.Name, writes, func() ([]table.Metadata, error) { return c.lake.commit(change) })
	if err != nil {
		return nil, err
	}
	return next[0], nil
}

func (lakeClient) Drop(context.Context, string, table.Metadata) error { return errors.ErrUnsupported }

func (c lakeClient) Files(string, table.Metadata) store.Store { return fileClient(c) }

func (lakeClient) Close() {}

// transactionalClient implements catalog.Transactional.
type transactionalClient struct{ lakeClient }

func (c transactionalClient) CommitAll(_ context.Context, changes []catalog.Change) ([]table.Metadata, error) {
	next, err := request(c.lakeClient, "commit all", writes, func() ([]table.Metadata, error) { return c.lake.commit(changes...) })
	if errors.Is(err, catalog.ErrConflict) {
		return nil, catalog.ErrOneByOne
	}
	return next, err
}

// fileClient is the store.Store of a lakeClient.
type fileClient lakeClient

// subjectOf leaves out the part of a file's name that is drawn at random.
func subjectOf(verb, file string) string {
	kind, _, _ := strings.Cut(path.Base(file), "-")
	return fmt.Sprintf("%s %s/%s", verb, path.Dir(file), kind)
}

func (c fileClient) get(verb, file string) (object, error) {
	return request(lakeClient(c), subjectOf(verb, file), reads, func() (object, error) {
		o, exists := c.lake.files[file]
		if !exists {
			return o, fmt.Errorf("%s %s: %w", verb, file, fs.ErrNotExist)
		}
		return o, nil
	})
}

func (c fileClient) change(verb, file string, do func()) error {
	_, err := request(lakeClient(c), subjectOf(verb, file), writes, func() (struct{}, error) {
		do()
		return struct{}{}, nil
	})
	return err
}

type openFile struct{ *bytes.Reader }

func (openFile) Stat() (fs.FileInfo, error) { return nil, errors.ErrUnsupported }
func (openFile) Close() error               { return nil }

func (c fileClient) Open(file string) (icebergio.File, error) {
	o, err := c.get("read", file)
	if err != nil {
		return nil, err
	}
	return openFile{bytes.NewReader(o.content)}, nil
}

func (c fileClient) OpenSized(file string, _ int64) (icebergio.File, error) { return c.Open(file) }

func (c fileClient) Stat(file string) (store.Entry, error) {
	o, err := c.get("look up", file)
	return store.Entry{Path: file, Modified: o.modified}, err
}

func (c fileClient) Walk(dir string) ([]store.Entry, error) {
	return request(lakeClient(c), "list "+dir, reads, func() (entries []store.Entry, _ error) {
		for file, o := range c.lake.files {
			if strings.HasPrefix(file, dir+"/") {
				entries = append(entries, store.Entry{Path: file, Modified: o.modified, Size: int64(len(o.content))})
			}
		}
		slices.SortFunc(entries, func(a, b store.Entry) int { return a.Modified.Compare(b.Modified) })
		return entries, nil
	})
}

func (c fileClient) WriteFile(file string, content []byte) error {
	return c.change("write", file, func() { c.lake.files[file] = object{bytes.Clone(content), time.Now()} })
}

func (c fileClient) Remove(file string) error {
	return c.change("remove", file, func() { delete(c.lake.files, file) })
}

func (c fileClient) Create(file string) (store.Writer, error) {
	return &upload{client: c, file: file}, nil
}

// Only a catalog that is a directory needs these.
func (fileClient) ReadDir(string) ([]store.Entry, error) { return nil, errors.ErrUnsupported }
func (fileClient) Publish(string, []byte) error          { return errors.ErrUnsupported }

func (c fileClient) Replace(file string, content []byte) error { return c.WriteFile(file, content) }

// upload is a store.Writer, whose file appears when it is closed.
type upload struct {
	bytes.Buffer
	client fileClient
	file   string
}

func (u *upload) Close() error { return u.client.WriteFile(u.file, u.Bytes()) }

func (u *upload) Abort() { _ = u.client.Remove(u.file) } // left over, it only takes up room
