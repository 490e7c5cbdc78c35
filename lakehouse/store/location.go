package store

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/uuid"
)

// Kind is a kind of storage.
type Kind string

// The kinds.
const (
	Local Kind = "a local disk"
	S3    Kind = "S3"
	OSS   Kind = "OSS"
	GCS   Kind = "GCS"
	Azure Kind = "Azure"
	HDFS  Kind = "HDFS"
)

var schemes = map[string]Kind{
	"file": Local, "s3": S3, "s3a": S3, "s3n": S3, "oss": OSS, "gs": GCS, "hdfs": HDFS,
	"abfs": Azure, "abfss": Azure, "wasb": Azure, "wasbs": Azure,
}

// Schemes returns those that a location may have.
func Schemes() []string { return slices.Sorted(maps.Keys(schemes)) }

// location is no URL: Iceberg escapes nothing in it, so "%", "?" and "#" are plain characters.
type location struct{ scheme, authority, path string }

func parse(text string) location {
	scheme, rest, found := strings.Cut(text, ":/")
	if !found || strings.Contains(scheme, "/") {
		return location{scheme: "file", path: text}
	}
	l := location{scheme: strings.ToLower(scheme), path: "/" + rest}
	rest, found = strings.CutPrefix(rest, "/")
	if found {
		l.authority, rest, _ = strings.Cut(rest, "/")
		l.path = "/" + rest
	}
	return l
}

func (l location) kind() Kind { return schemes[l.scheme] }

func (l location) root() string { return l.scheme + "://" + l.authority }

// key is an object's name in its bucket.
func (l location) key() string { return strings.TrimPrefix(l.path, "/") }

func (l location) check() error {
	switch kind := l.kind(); {
	case kind == "":
		return fmt.Errorf("lakesync does not write to %s:; it knows %s", l.scheme, strings.Join(Schemes(), ", "))
	case kind == Azure && !strings.Contains(l.authority, "@"):
		return fmt.Errorf("a location on Azure is spelled %s://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH", l.scheme)
	case kind != Local && kind != HDFS && (l.authority == "" || kind != Azure && strings.ContainsAny(l.authority, "@:")):
		return fmt.Errorf("a location on %s is spelled %s://BUCKET/PATH; endpoints and credentials go into --catalog_conf", kind, l.scheme)
	}
	return nil
}

// KindOf returns "" for a scheme that is unknown.
func KindOf(location string) Kind { return parse(location).kind() }

// IsObjects reports whether the kind is an object store.
func (k Kind) IsObjects() bool { return k != Local && k != HDFS }

// Clean checks a location that a user gave, and returns it without a last slash.
// A local one becomes an absolute path.
func Clean(text string) (string, error) {
	l := parse(text)
	if l.kind() == Local {
		return filepath.Abs(strings.TrimPrefix(l.path, "file:"))
	}
	return l.root() + strings.TrimSuffix(path.Clean(l.path), "/"), l.check()
}

// Path drops the scheme and the authority, which engines spell in many ways. Two
// spellings of one file must come out alike, or a live file would pass for an orphan.
func Path(location string) string { return path.Clean(parse(location).path) }

// Same reports whether two locations are one directory.
func Same(a, b string) bool {
	x, y := parse(a), parse(b)
	if x.kind() == Local && y.kind() == Local {
		here, _ := os.Stat(x.path)
		there, _ := os.Stat(y.path)
		return os.SameFile(here, there)
	}
	// An account on Azure has a host for each protocol.
	bucket := func(l location) string { return cmp.Or(azureAccount(l), l.authority) }
	return x.kind() == y.kind() && bucket(x) == bucket(y) && Path(a) == Path(b)
}

func azureAccount(l location) string {
	if l.kind() != Azure {
		return ""
	}
	return strings.Replace(l.authority, ".dfs.", ".blob.", 1)
}

// beside returns a name for a file that is used in passing, in the directory of another.
func beside(file string) string {
	return file[:strings.LastIndex(file, "/")] + "/." + uuid.NewString() + ".tmp"
}

// IsTemporary reports whether a file's name is one that a store uses in passing.
func IsTemporary(name string) bool {
	return strings.HasPrefix(name, ".") && strings.HasSuffix(name, ".tmp")
}
