package store

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	icebergio "github.com/apache/iceberg-go/io"
)

// Op is a kind of call to the operating system.
type Op string

// The calls that the local store makes.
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

// Interceptor stands between a lake and the disk. It is how tests make calls
// fail, and lose what was not synced. path is what the call makes or touches.
type Interceptor func(op Op, path string, call func() error) error

type interceptorKey struct{}

// WithInterceptor returns a context whose stores make their calls through i.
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

// get is do for a call that returns something.
func get[T any](d disk, op Op, path string, call func() (T, error)) (result T, err error) {
	err = d.do(op, path, func() (err error) {
		result, err = call()
		return err
	})
	return result, err
}

func (d disk) Open(path string) (icebergio.File, error) {
	file, err := get(d, OpOpen, path, func() (*os.File, error) { return os.Open(Path(path)) })
	if err != nil {
		return nil, err
	}
	return diskFile{file, d}, nil
}

func (d disk) OpenSized(path string, _ int64) (icebergio.File, error) { return d.Open(path) }

func (d disk) Stat(path string) (Entry, error) {
	info, err := os.Stat(Path(path))
	if err != nil {
		return Entry{}, err
	}
	return entryOf(path, info), nil
}

func (d disk) ReadDir(dir string) (entries []Entry, err error) {
	listed, err := get(d, OpList, dir, func() ([]fs.DirEntry, error) { return os.ReadDir(Path(dir)) })
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range listed {
		entries = append(entries, Entry{Path: dir + "/" + entry.Name(), IsDir: entry.IsDir()})
	}
	return entries, err
}

func (d disk) Walk(dir string) (files []Entry, err error) {
	listed, err := walk(d, dir)
	for _, file := range listed {
		if file, err := d.Stat(file.Path); err == nil { // else it has just been removed
			files = append(files, file)
		}
	}
	return files, err
}

func (d disk) Remove(path string) error {
	return d.do(OpRemove, path, func() error { return os.Remove(Path(path)) })
}

func (d disk) Create(path string) (Writer, error) { return d.create(Path(path)) }

func (d disk) create(path string) (newFile, error) {
	if err := d.makeDir(filepath.Dir(path)); err != nil {
		return newFile{}, err
	}
	file, err := get(d, OpCreate, path, func() (*os.File, error) { return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666) })
	return newFile{file, d}, err
}

func (d disk) WriteFile(path string, content []byte) error { return writeFile(d, path, content) }

// Publish makes a hard link, which fails if the name is taken. That needs no
// claim file, so a killed writer leaves nothing that blocks the next.
func (d disk) Publish(path string, content []byte) error {
	return d.place(Path(path), content, OpLink, os.Link)
}

func (d disk) Replace(path string, content []byte) error {
	path = Path(path)
	if err := d.syncDir(filepath.Dir(path)); err != nil {
		return err
	}
	if err := d.place(path, content, OpRename, os.Rename); err != nil {
		return err
	}
	return d.syncDir(filepath.Dir(path))
}

// place gives path its content in one step, by a link or a rename.
func (d disk) place(path string, content []byte, op Op, move func(from, to string) error) error {
	temporary := beside(path)
	defer os.Remove(temporary)
	file, err := d.create(temporary)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.closeSynced()); err != nil {
		return err
	}
	return d.do(op, path, func() error { return move(temporary, path) })
}

// MakeDir makes a local directory that survives a power cut.
func (s *Stores) MakeDir(path string) error { return s.disk.makeDir(path) }

// Settle makes durable the names that other processes have put in a directory. Only a local disk shows any that are not.
func Settle(in Store, dir string) error {
	if d, local := in.(disk); local {
		return d.syncDir(Path(dir))
	}
	return nil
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

func (f newFile) Abort() {
	_ = f.file.Close()
	_ = f.disk.Remove(f.file.Name()) // left over, it only takes up room
}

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
	if _, durable := d.durable.Load(path); err == nil && (durable || d.root == "" || !strings.HasPrefix(path, d.root)) {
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
