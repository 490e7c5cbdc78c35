package catalog

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	icebergio "github.com/apache/iceberg-go/io"
)

// Op is a kind of call to the operating system.
type Op string

// The calls that a directory catalog makes.
const (
	OpMkdir  Op = "mkdir"
	OpCreate Op = "create"
	OpWrite  Op = "write"
	OpSync   Op = "sync" // of a file or a directory
	OpLink   Op = "link"
	OpRename Op = "rename"
	OpRemove Op = "remove"
	OpOpen   Op = "open"
	OpRead   Op = "read"
	OpList   Op = "list"
)

// Interceptor stands between a catalog and the disk. It is how tests make calls
// fail, and lose what was not synced. path is what the call makes or touches.
type Interceptor func(op Op, path string, call func() error) error

type interceptorKey struct{}

// WithInterceptor returns a context whose catalogs make their calls through i.
func WithInterceptor(ctx context.Context, i Interceptor) context.Context {
	return context.WithValue(ctx, interceptorKey{}, i)
}

// disk is the local file system with the syncs that iceberg-go leaves out.
// Without them a power cut can keep the metadata and lose the files that it names.
type disk struct {
	do   Interceptor
	root string
	// durable holds the directories known to survive a power cut.
	durable *sync.Map
}

func newDisk(ctx context.Context, root string) disk {
	do, intercepted := ctx.Value(interceptorKey{}).(Interceptor)
	if !intercepted {
		do = func(_ Op, _ string, call func() error) error { return call() }
	}
	return disk{do: do, root: root, durable: &sync.Map{}}
}

// LocalPath drops the scheme with which other engines spell a local location. Two
// spellings of one path must come out alike, or a live file would pass for an orphan.
func LocalPath(location string) string {
	return filepath.Clean(strings.TrimPrefix(location, "file:"))
}

// get is do for a call that returns something.
func get[T any](d disk, op Op, path string, call func() (T, error)) (result T, err error) {
	err = d.do(op, path, func() (err error) {
		result, err = call()
		return err
	})
	return result, err
}

func (d disk) Open(name string) (icebergio.File, error) {
	file, err := get(d, OpOpen, name, func() (*os.File, error) { return os.Open(LocalPath(name)) })
	if err != nil {
		return nil, err
	}
	return diskFile{file, d}, nil
}

func (d disk) Remove(name string) error {
	return d.do(OpRemove, name, func() error { return os.Remove(LocalPath(name)) })
}

func (d disk) Create(name string) (icebergio.FileWriter, error) { return d.create(name) }

func (d disk) create(name string) (newFile, error) {
	if err := d.makeDir(filepath.Dir(name)); err != nil {
		return newFile{}, err
	}
	file, err := get(d, OpCreate, name, func() (*os.File, error) { return os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666) })
	return newFile{file, d}, err
}

func (d disk) WriteFile(name string, content []byte) error {
	file, err := d.Create(name)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Close())
}

func (d disk) readFile(name string) ([]byte, error) {
	return get(d, OpRead, name, func() ([]byte, error) { return os.ReadFile(name) })
}

// list takes a missing directory for an empty one.
func (d disk) list(dir string) ([]fs.DirEntry, error) {
	entries, err := get(d, OpList, dir, func() ([]fs.DirEntry, error) { return os.ReadDir(dir) })
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}

func (d disk) List(directory string) (files []File, err error) {
	entries, err := d.list(directory)
	for _, entry := range entries {
		path := filepath.Join(directory, entry.Name())
		if entry.IsDir() {
			below, failure := d.List(path)
			files, err = append(files, below...), errors.Join(err, failure)
		} else if info, failure := entry.Info(); failure == nil { // else it has just been removed
			files = append(files, File{path, info.ModTime()})
		}
	}
	return files, err
}

type diskFile struct {
	icebergio.File
	disk disk
}

func (f diskFile) name() string { return f.File.(*os.File).Name() }

func (f diskFile) Read(p []byte) (int, error) {
	return get(f.disk, OpRead, f.name(), func() (int, error) { return f.File.Read(p) })
}

func (f diskFile) ReadAt(p []byte, offset int64) (int, error) {
	return get(f.disk, OpRead, f.name(), func() (int, error) { return f.File.ReadAt(p, offset) })
}

// newFile is durable once closed.
type newFile struct {
	file *os.File
	disk disk
}

func (f newFile) Write(p []byte) (int, error) {
	return get(f.disk, OpWrite, f.file.Name(), func() (int, error) { return f.file.Write(p) })
}

func (f newFile) ReadFrom(r io.Reader) (int64, error) { return io.Copy(struct{ io.Writer }{f}, r) }

// closeSynced makes the content durable, and not yet the name.
func (f newFile) closeSynced() error {
	return errors.Join(f.disk.do(OpSync, f.file.Name(), f.file.Sync), f.file.Close())
}

func (f newFile) Close() error {
	if err := f.closeSynced(); err != nil {
		return err
	}
	return f.disk.syncDir(filepath.Dir(f.file.Name()))
}

func (d disk) syncDir(path string) error {
	return d.do(OpSync, path, func() error {
		dir, err := os.Open(path)
		if err != nil {
			return err
		}
		return errors.Join(dir.Sync(), dir.Close())
	})
}

// makeDir is os.MkdirAll that survives a power cut. A directory of ours that is
// there already may be from a run that was killed before it could sync it.
func (d disk) makeDir(path string) error {
	_, err := os.Stat(path)
	if _, durable := d.durable.Load(path); err == nil && (durable || !strings.HasPrefix(path, d.root)) {
		return nil
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := d.makeDir(filepath.Dir(path)); err != nil {
		return err
	}
	if err := d.do(OpMkdir, path, func() error { return os.Mkdir(path, 0o777) }); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := d.syncDir(filepath.Dir(path)); err != nil {
		return err
	}
	d.durable.Store(path, true)
	return nil
}
