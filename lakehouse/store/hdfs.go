package store

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	icebergio "github.com/apache/iceberg-go/io"
	"github.com/colinmarc/hdfs/v2"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// clusters is the Store of all HDFS clusters.
type clusters struct {
	settings HDFSSettings

	mu      sync.Mutex
	clients map[string]*cluster // by authority
}

// cluster is a connection, with what it gives to new files.
type cluster struct {
	*hdfs.Client
	defaults hdfs.ServerDefaults
	umask    fs.FileMode
	logout   func()

	first       sync.Mutex
	transferred atomic.Bool
}

// transfer lets the first read or write go alone: in it the client stores its key for the DataNodes, without a lock.
// A cluster that has none would be asked again for each block, so an empty key, which counts as none, takes its place.
func (c *cluster) transfer(do func() (int, error)) (int, error) {
	if c.transferred.Load() {
		return do()
	}
	c.first.Lock()
	defer c.first.Unlock()
	n, err := do()
	if n > 0 && !c.transferred.Load() {
		if key := privateField(c.Client, "encryptionKey"); key.IsNil() {
			key.Set(reflect.New(key.Type().Elem()))
		}
		c.transferred.Store(true)
	}
	return n, err
}

func privateField(client *hdfs.Client, name string) reflect.Value {
	field := reflect.ValueOf(client).Elem().FieldByName(name)
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
}

func (c *cluster) close() {
	if c.Client != nil {
		_ = c.Close() // whatever is open fails by itself
	}
	c.logout()
}

func newClusters(settings HDFSSettings) *clusters {
	return &clusters{settings: settings, clients: map[string]*cluster{}}
}

func (c *clusters) qualify(l location) (string, error) {
	if l.authority == "" {
		conf, err := c.settings.conf()
		if err != nil {
			return "", err
		}
		usual := parse(conf["fs.defaultFS"])
		l.authority = usual.authority
		if usual.kind() != HDFS || usual.authority == "" {
			return "", errors.New("hdfs:/// needs Hadoop's fs.defaultFS; set HADOOP_CONF_DIR or hadoop-conf-dir, or name the NameNode, as in hdfs://HOST:8020/PATH")
		}
	}
	return l.root() + strings.TrimSuffix(l.path, "/"), nil
}

func (c *clusters) client(l location) (*cluster, error) {
	if l.kind() != HDFS {
		return nil, errors.New("the file is outside HDFS, and its table is in HDFS; a table's files have to be in one kind of storage")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if client := c.clients[l.authority]; client != nil {
		return client, nil
	}
	client, err := c.settings.connect(l.authority)
	if err == nil {
		c.clients[l.authority] = client
	}
	return client, err
}

func (c *clusters) close() { c.drop(func(*cluster) bool { return true }) }

func (c *clusters) drop(which func(*cluster) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for authority, client := range c.clients {
		if which(client) {
			delete(c.clients, authority)
			client.close()
		}
	}
}

// request calls a path's cluster.
func (c *clusters) request(verb, path string, call func(client *cluster, path string) error) error {
	l := parse(path)
	client, err := c.client(l)
	if err != nil {
		return fmt.Errorf("%s %s: %w", verb, path, err)
	}
	return c.failure(client, verb, path, call(client, l.path))
}

// failure gives up a connection that has failed: it renews neither a ticket from kinit nor its key for the DataNodes.
func (c *clusters) failure(client *cluster, verb, path string, err error) error {
	err = hdfsFailure(verb, path, err)
	if errors.Is(err, ErrUnavailable) {
		c.drop(func(other *cluster) bool { return other == client })
	}
	return err
}

// hdfsFailure takes all but a few refusals for passing, as safe mode, a failover and a lost DataNode are.
func hdfsFailure(verb, path string, err error) error {
	if err == nil {
		return nil
	}
	if inner, hasPath := errors.AsType[*fs.PathError](err); hasPath {
		err = inner.Err
	}
	var exception string
	if remote, answered := errors.AsType[hdfsError](err); answered {
		exception = remote.Exception()[strings.LastIndex(remote.Exception(), ".")+1:]
	}
	err = fmt.Errorf("%s %s: %w", verb, path, err)
	switch {
	case errors.Is(err, fs.ErrExist), exception == "FileAlreadyExistsException":
		return marked{err, fs.ErrExist}
	case errors.Is(err, fs.ErrPermission), exception == "AccessControlException":
		return fmt.Errorf("%w; check the directory's permissions, and HADOOP_USER_NAME or the Kerberos settings", err)
	case errors.Is(err, fs.ErrNotExist), exception == "InvalidPathException", exception == "ParentNotDirectoryException":
		return err
	}
	return Unavailable(err)
}

type hdfsError interface {
	error
	hdfs.Error
}

func (c *clusters) Open(path string) (icebergio.File, error) {
	file, err := c.OpenSized(path, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content := make([]byte, file.(remoteFile).Size())
	if _, err := io.ReadFull(file, content); err != nil {
		return nil, err
	}
	return remoteFile{section(content), nil}, nil
}

func (c *clusters) OpenSized(path string, _ int64) (icebergio.File, error) {
	r := &hdfsReader{hdfsFile: hdfsFile{store: c, path: path}}
	err := c.request("read", path, func(client *cluster, path string) (err error) {
		r.client = client
		r.file, err = client.Open(path)
		return err
	})
	if err != nil {
		return nil, err
	}
	return remoteFile{io.NewSectionReader(r, 0, r.file.Stat().Size()), r.file}, nil
}

type hdfsFile struct {
	store  *clusters
	client *cluster
	path   string
}

func (f hdfsFile) failure(verb string, err error) error {
	return f.store.failure(f.client, verb, f.path, err)
}

// hdfsReader takes one read at a time, since the client's file has one position.
type hdfsReader struct {
	hdfsFile
	mu   sync.Mutex
	file *hdfs.FileReader
}

func (r *hdfsReader) ReadAt(p []byte, offset int64) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	_ = r.file.SetDeadline(time.Now().Add(RequestTime)) // a closed connection fails the read too
	// The client would reuse its stream by an offset in the block, taken for one in the
	// file, and so deliver another block's bytes. At the file's end it has no stream.
	if at, _ := r.file.Seek(0, io.SeekCurrent); at != offset {
		_, _ = r.file.Seek(0, io.SeekEnd) // fails only if the read does too
	}
	n, err := r.client.transfer(func() (int, error) { return r.file.ReadAt(p, offset) })
	if n == len(p) {
		return n, nil
	} else if errors.Is(err, io.EOF) { // the range is within the file
		err = errors.New("the DataNode's answer broke off")
	}
	return n, r.failure("read", err)
}

func (c *clusters) Stat(path string) (entry Entry, err error) {
	err = c.request("look up", path, func(client *cluster, name string) error {
		info, err := client.Stat(name)
		if err == nil {
			entry = entryOf(path, info)
		}
		return err
	})
	return entry, err
}

func (c *clusters) ReadDir(dir string) (entries []Entry, err error) {
	err = c.request("list", dir, func(client *cluster, name string) error {
		listed, err := client.ReadDir(name)
		for _, info := range listed {
			entries = append(entries, entryOf(dir+"/"+info.Name(), info))
		}
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}

func (c *clusters) Walk(dir string) ([]Entry, error) { return walk(c, dir) }

func (c *clusters) Remove(path string) error {
	return c.request("remove", path, (*cluster).Remove)
}

func (c *clusters) Create(file string) (Writer, error) {
	w := &hdfsWriter{hdfsFile: hdfsFile{store: c, path: file}}
	return w, c.request("create", file, func(client *cluster, name string) error {
		create := func() (err error) {
			w.client = client
			w.file, err = client.CreateFile(name, client.defaults.Replication, client.defaults.BlockSize, 0o666&^client.umask)
			return err
		}
		err := create()
		if errors.Is(err, fs.ErrNotExist) {
			err = client.MkdirAll(path.Dir(name), 0o777&^client.umask)
			if err == nil {
				err = create()
			}
		}
		return err
	})
}

type hdfsWriter struct {
	hdfsFile
	file *hdfs.FileWriter
}

func (w *hdfsWriter) Write(p []byte) (int, error) {
	_ = w.file.SetDeadline(time.Now().Add(RequestTime)) // a closed connection fails the write too
	n, err := w.client.transfer(func() (int, error) { return w.file.Write(p) })
	return n, w.failure("write", err)
}

// Close waits until the NameNode has heard of the last block.
func (w *hdfsWriter) Close() error {
	_ = w.file.SetDeadline(time.Now().Add(RequestTime))
	err := w.file.Close()
	for wait := time.Millisecond; errors.Is(err, hdfs.ErrReplicating) && wait < time.Minute; wait *= 2 {
		time.Sleep(wait)
		err = w.file.Close()
	}
	return w.failure("write", err)
}

func (w *hdfsWriter) Abort() {
	_ = w.file.Close()
	_ = w.store.Remove(w.path) // left over, it only takes up room
}

func (c *clusters) WriteFile(path string, content []byte) error { return writeFile(c, path, content) }

func (c *clusters) Publish(path string, content []byte) error {
	return c.place(path, content, renameIfAbsent)
}

func (c *clusters) Replace(path string, content []byte) error {
	return c.place(path, content, (*hdfs.Client).Rename)
}

func (c *clusters) place(path string, content []byte, rename func(client *hdfs.Client, from, to string) error) error {
	temporary := beside(path)
	err := c.WriteFile(temporary, content)
	if err == nil {
		err = c.request("write", path, func(client *cluster, name string) error { return rename(client.Client, Path(temporary), name) })
	}
	if err != nil {
		_ = c.Remove(temporary) // left over, it only takes up room
	}
	return err
}

// renameIfAbsent is how Iceberg's Hadoop catalog commits. The client's Rename
// always overwrites, which could undo another engine's commit, and it exports
// neither its connection nor its messages. So this finds both by name.
func renameIfAbsent(client *hdfs.Client, from, to string) error {
	requestType, err := protoregistry.GlobalTypes.FindMessageByName("hadoop.hdfs.Rename2RequestProto")
	responseType, failure := protoregistry.GlobalTypes.FindMessageByName("hadoop.hdfs.Rename2ResponseProto")
	if err = errors.Join(err, failure); err != nil {
		return err
	}
	request := requestType.New()
	fields := request.Descriptor().Fields()
	request.Set(fields.ByName("src"), protoreflect.ValueOfString(from))
	request.Set(fields.ByName("dst"), protoreflect.ValueOfString(to))
	request.Set(fields.ByName("overwriteDest"), protoreflect.ValueOfBool(false))

	namenode := privateField(client, "namenode").Interface().(interface {
		Execute(method string, request, response proto.Message) error
	})
	return namenode.Execute("rename2", request.Interface(), responseType.New().Interface())
}
