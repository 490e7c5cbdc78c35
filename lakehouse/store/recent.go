package store

import (
	"bytes"
	"container/list"
	"sync"

	icebergio "github.com/apache/iceberg-go/io"
)

// smallBytes bounds a file that Recent keeps, and so also what each open Writer holds for it.
const smallBytes = 64 << 10

// Recent keeps the small files that this process has written last. A sync soon reads those again, to index,
// merge and expire them, and in an object store each read would be a request. It is safe for concurrent use.
type Recent struct {
	mu     sync.Mutex
	room   int64
	byPath map[string]*list.Element
	// byUse has each recentFile, with the last used in front.
	byUse list.List
}

type recentFile struct {
	path    string
	content []byte
}

func (f recentFile) bytes() int64 { return int64(len(f.path) + cap(f.content)) }

// NewRecent returns one that holds at most so many bytes.
func NewRecent(bytes int64) *Recent { return &Recent{room: bytes, byPath: map[string]*list.Element{}} }

// Over returns an object store as one that uses r, which may be nil, and any other as it is.
// That is for files that never change, and it may still read one that another process has removed.
func (r *Recent) Over(files Store) Store {
	if _, isPaidFor := files.(objects); r == nil || !isPaidFor {
		return files
	}
	return withRecent{files, r}
}

func (r *Recent) add(path string, content []byte) {
	if len(content) > smallBytes {
		return
	}
	file := recentFile{path, bytes.Clone(content)}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.drop(r.byPath[path])
	r.byPath[path] = r.byUse.PushFront(file)
	r.room -= file.bytes()
	for r.room < 0 {
		r.drop(r.byUse.Back())
	}
}

func (r *Recent) drop(e *list.Element) {
	if e == nil {
		return
	}
	file := r.byUse.Remove(e).(recentFile)
	delete(r.byPath, file.path)
	r.room += file.bytes()
}

func (r *Recent) forget(paths ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, path := range paths {
		r.drop(r.byPath[path])
	}
}

// open returns nil for a file that is not kept.
func (r *Recent) open(path string) icebergio.File {
	r.mu.Lock()
	defer r.mu.Unlock()
	e := r.byPath[path]
	if e == nil {
		return nil
	}
	r.byUse.MoveToFront(e)
	return remoteFile{section(e.Value.(recentFile).content), nil}
}

type withRecent struct {
	Store
	recent *Recent
}

func (s withRecent) Open(path string) (icebergio.File, error) {
	if file := s.recent.open(path); file != nil {
		return file, nil
	}
	return s.Store.Open(path)
}

func (s withRecent) OpenSized(path string, size int64) (icebergio.File, error) {
	if file := s.recent.open(path); file != nil {
		return file, nil
	}
	return s.Store.OpenSized(path, size)
}

func (s withRecent) WriteFile(path string, content []byte) error {
	err := s.Store.WriteFile(path, content)
	if err == nil {
		s.recent.add(path, content)
	}
	return err
}

func (s withRecent) Remove(path string) error {
	s.recent.forget(path)
	return s.Store.Remove(path)
}

func (s withRecent) removeBatch(paths []string) error {
	s.recent.forget(paths...)
	return removeBatch(s.Store, paths)
}

func (s withRecent) Create(path string) (Writer, error) {
	w, err := s.Store.Create(path)
	if err != nil {
		return nil, err
	}
	return &recordingWriter{Writer: w, recent: s.recent, path: path}, nil
}

// recordingWriter keeps what is written, for as long as that is little.
type recordingWriter struct {
	Writer
	recent  *Recent
	path    string
	content []byte
	givenUp bool
}

func (w *recordingWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	if w.givenUp || err != nil || len(w.content)+n > smallBytes {
		w.content, w.givenUp = nil, true
	} else {
		w.content = append(w.content, p...)
	}
	return n, err
}

func (w *recordingWriter) Close() error {
	err := w.Writer.Close()
	if err == nil && !w.givenUp {
		w.recent.add(w.path, w.content)
	}
	w.content, w.givenUp = nil, true
	return err
}

func (w *recordingWriter) Abort() {
	w.content, w.givenUp = nil, true
	w.recent.forget(w.path)
	w.Writer.Abort()
}
