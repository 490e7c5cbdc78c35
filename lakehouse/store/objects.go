package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	icebergio "github.com/apache/iceberg-go/io"
)

// bucket is what each object store provides. Its errors have passed through refusal.
type bucket interface {
	// get reads to the end if length is negative.
	get(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error)
	put(ctx context.Context, key string, body *io.SectionReader, onlyIfAbsent bool) error
	stat(ctx context.Context, key string) (Entry, error)
	// list gives keys for paths. A delimiter keeps it to one level.
	list(ctx context.Context, prefix, delimiter string, found func(Entry)) error
	remove(ctx context.Context, key string) error
}

// RequestTime bounds a request with its retries, so that a hung server counts as a failed one.
const RequestTime = 5 * time.Minute

// NewTransport returns one that keeps connections for as many requests as run at once.
func NewTransport() *http.Transport {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConnsPerHost, transport.ResponseHeaderTimeout = MaxRequests(), time.Minute
	return transport
}

// objects is the Store of all buckets.
type objects struct {
	settings Settings
	client   *http.Client
	ask      func() (Vended, error) // nil unless a catalog vends credentials
	// Clients for the user's settings are shared, and a table keeps those for its own.
	shared, own *clients
	// conditional holds the roots that have been seen to refuse an overwrite.
	conditional *sync.Map
}

type clients struct {
	mu     sync.Mutex
	byRoot map[string]client
}

type client struct {
	bucket
	settings Buckets
}

func newObjects(settings Settings) objects {
	return objects{settings: settings, client: &http.Client{Transport: NewTransport()}, shared: &clients{byRoot: map[string]client{}}, conditional: &sync.Map{}}
}

func (o objects) vended(ask func() (Vended, error)) objects {
	o.ask, o.own = ask, &clients{byRoot: map[string]client{}}
	return o
}

func (o objects) close() { o.client.CloseIdleConnections() }

func (o objects) bucket(ctx context.Context, l location) (_ bucket, err error) {
	settings, known := o.settings.Buckets, o.shared
	if o.ask != nil {
		vended, err := o.ask()
		if err != nil {
			return nil, err
		}
		settings = settings.with(vended, l)
		if settings != o.settings.Buckets {
			known = o.own
		}
	}
	known.mu.Lock()
	defer known.mu.Unlock()
	c := known.byRoot[l.root()]
	if c.bucket != nil && c.settings == settings {
		return c.bucket, nil
	}
	err = l.check()
	switch {
	case err != nil:
	case l.kind() == S3:
		c.bucket, err = openS3(ctx, o.client, l, settings.S3)
	case l.kind() == OSS:
		c.bucket, err = openS3(ctx, o.client, l, settings.OSS)
	case l.kind() == GCS:
		c.bucket, err = openGCS(o.client, l, settings.GCS)
	case l.kind() == Azure:
		c.bucket, err = openAzure(o.client, l, settings.Azure)
	default:
		err = fmt.Errorf("the file is on %s, and its table in an object store; a table's files have to be in one kind of storage", l.kind())
	}
	c.settings = settings
	if err == nil {
		known.byRoot[l.root()] = c
	}
	return c.bucket, err
}

// request calls a path's bucket.
func (o objects) request(verb, path string, call func(ctx context.Context, b bucket, key string) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), RequestTime)
	defer cancel()
	l := parse(path)
	b, err := o.bucket(ctx, l)
	if err == nil {
		err = call(ctx, b, l.key())
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", verb, path, err)
	}
	return nil
}

// refusal says what an HTTP status means to a lake. Zero stands for no answer.
func refusal(status int, err error, credentials string) error {
	switch {
	case status == http.StatusNotFound:
		return marked{err, fs.ErrNotExist}
	case status == http.StatusPreconditionFailed:
		return marked{err, fs.ErrExist}
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return fmt.Errorf("access is denied; check %s, and their permissions: %w", credentials, err)
	case IsPassing(status), status == http.StatusConflict:
		return Unavailable(err)
	}
	return err
}

// IsPassing reports whether the same request may get another HTTP status later.
// One that is no failure means that the answer broke off, or that none came.
func IsPassing(status int) bool {
	return status < http.StatusMultipleChoices || status == http.StatusRequestTimeout || status == http.StatusTooManyRequests ||
		status >= http.StatusInternalServerError && status != http.StatusNotImplemented
}

func noBucket(kind, name string, err error) error {
	return fmt.Errorf("there is no %s %s; create it, or check its name and the endpoint: %w", kind, name, err)
}

// fetch copies a range of an object.
func (o objects) fetch(path string, offset, length int64, take func(io.Reader) error) error {
	return o.request("read", path, func(ctx context.Context, b bucket, key string) error {
		body, err := b.get(ctx, key, offset, length)
		if err != nil {
			return err
		}
		defer body.Close()
		if err := take(body); err != nil {
			// Not %w: a reader would take an EOF of the connection for the file's.
			return Unavailable(errors.New("the answer broke off: " + err.Error()))
		}
		return nil
	})
}

func (o objects) Open(path string) (icebergio.File, error) {
	var content bytes.Buffer
	err := o.fetch(path, 0, -1, func(body io.Reader) error {
		_, err := content.ReadFrom(body)
		return err
	})
	if err != nil {
		return nil, err
	}
	return remoteFile{section(content.Bytes()), nil}, nil
}

func (o objects) OpenSized(path string, size int64) (icebergio.File, error) {
	return remoteFile{io.NewSectionReader(&object{objects: o, path: path, size: size}, 0, size), nil}, nil
}

func section(content []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(content), 0, int64(len(content)))
}

// object reads ranges. One request brings its tail, which has a footer or is all of a small file.
type object struct {
	objects
	path string
	size int64
	tail atomic.Pointer[[]byte]
}

func (o *object) ReadAt(p []byte, offset int64) (int, error) {
	const tailBytes = 64 << 10
	fill := func(p []byte, offset int64) error {
		return o.fetch(o.path, offset, int64(len(p)), func(body io.Reader) error {
			_, err := io.ReadFull(body, p)
			return err
		})
	}
	start := max(o.size-tailBytes, 0)
	if offset < start {
		if err := fill(p, offset); err != nil {
			return 0, err
		}
		return len(p), nil
	}
	if o.tail.Load() == nil {
		tail := make([]byte, o.size-start)
		if err := fill(tail, start); err != nil {
			return 0, err
		}
		o.tail.Store(&tail)
	}
	return copy(p, (*o.tail.Load())[offset-start:]), nil
}

// remoteFile is what iceberg-go takes for a file.
type remoteFile struct {
	*io.SectionReader
	held io.Closer
}

func (f remoteFile) Stat() (fs.FileInfo, error) { return nil, errors.ErrUnsupported }

func (f remoteFile) Close() error {
	if f.held == nil {
		return nil
	}
	return f.held.Close()
}

func (o objects) Stat(path string) (entry Entry, err error) {
	err = o.request("look up", path, func(ctx context.Context, b bucket, key string) error {
		entry, err = b.stat(ctx, key)
		return err
	})
	entry.Path = path
	return entry, err
}

func (o objects) ReadDir(dir string) ([]Entry, error) { return o.list(dir, "/") }

func (o objects) Walk(dir string) ([]Entry, error) { return o.list(dir, "") }

func (o objects) list(dir, delimiter string) (entries []Entry, err error) {
	err = o.request("list", dir, func(ctx context.Context, b bucket, key string) error {
		prefix := strings.TrimPrefix(key+"/", "/")
		return b.list(ctx, prefix, delimiter, func(entry Entry) {
			// Hadoop marks a directory with an empty object.
			if name := strings.TrimPrefix(entry.Path, prefix); name != "" && (entry.IsDir || !strings.HasSuffix(name, "/")) {
				entry.Path = dir + "/" + strings.TrimSuffix(name, "/")
				entries = append(entries, entry)
			}
		})
	})
	return entries, err
}

func (o objects) put(path string, body *io.SectionReader, onlyIfAbsent bool) error {
	return o.request("write", path, func(ctx context.Context, b bucket, key string) error { return b.put(ctx, key, body, onlyIfAbsent) })
}

func (o objects) Create(path string) (Writer, error) { return newUpload(o, path) }

func (o objects) WriteFile(path string, content []byte) error {
	return o.put(path, section(content), false)
}

func (o objects) Replace(path string, content []byte) error { return o.WriteFile(path, content) }

func (o objects) Remove(path string) error {
	return o.request("remove", path, func(ctx context.Context, b bucket, key string) error { return b.remove(ctx, key) })
}

func (o objects) Publish(path string, content []byte) error {
	return o.publish(path, content, func() error { return o.put(path, section(content), true) })
}

func (o objects) publish(path string, content []byte, putIfAbsent func() error) error {
	if err := o.checkConditional(path); err != nil {
		return err
	}
	refused := putIfAbsent()
	if !errors.Is(refused, fs.ErrExist) {
		return refused
	}
	// The SDK repeats a request whose answer was lost, so the file may be this one.
	there, err := ReadFile(o, path)
	if err != nil || bytes.Equal(there, content) {
		return err
	}
	return refused
}

// checkConditional tries the store once, since some ignore the condition and overwrite.
func (o objects) checkConditional(path string) error {
	root, probe := parse(path).root(), beside(path)
	if _, passed := o.conditional.Load(root); passed {
		return nil
	}
	if err := o.WriteFile(probe, []byte("first")); err != nil {
		return err
	}
	err := o.put(probe, section([]byte("second")), true)
	_ = o.Remove(probe) // left over, it only takes up room
	if errors.Is(err, ErrUnavailable) {
		return err
	} else if !errors.Is(err, fs.ErrExist) {
		return errors.Join(fmt.Errorf("%s does not honour conditional writes, so two writers could overwrite each other's commits; "+
			"keep the files there, and set metastore to rest, hive, jdbc or glue", root), err)
	}
	o.conditional.Store(root, true)
	return nil
}
