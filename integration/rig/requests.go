package rig

import (
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
)

// Requests counts those to S3 by their kind, such as "PUT hint of the job". It is safe for concurrent use.
type Requests struct {
	mu     sync.Mutex
	byKind Tally
}

// Tally has a count for each kind of request.
type Tally map[string]int

// Count is a Meddler. It counts a request once that is answered.
func (c *Requests) Count(w http.ResponseWriter, r *http.Request, pass http.Handler) {
	kind := kindOf(r)
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.byKind == nil {
			c.byKind = Tally{}
		}
		c.byKind[kind]++
	}()
	pass.ServeHTTP(w, r)
}

// Since returns the requests that an earlier result lacks. With nil, that is all.
func (c *Requests) Since(earlier Tally) Tally {
	c.mu.Lock()
	defer c.mu.Unlock()
	since := Tally{}
	for kind, n := range c.byKind {
		if n > earlier[kind] {
			since[kind] = n - earlier[kind]
		}
	}
	return since
}

// The kinds of request that commit.
const (
	TargetCommit = "PUT version"
	JobCommit    = TargetCommit + " of the job"
)

func kindOf(r *http.Request) (kind string) {
	query, name := r.URL.Query(), path.Base(r.URL.Path)
	switch {
	case query.Has("list-type"):
		kind = "LIST"
	case query.Has("delete"):
		kind = "DELETE many"
	case name == "version-hint.text":
		kind = r.Method + " hint"
	case strings.HasSuffix(name, ".metadata.json"):
		kind = r.Method + " version"
	case path.Ext(name) == ".parquet", path.Ext(name) == ".avro":
		purpose, _, _ := strings.Cut(name, "-")
		kind = r.Method + " " + purpose
	default:
		kind = r.Method + " other"
	}
	if strings.Contains(r.URL.Path+query.Get("prefix"), "/lakesync_job_") {
		kind += " of the job"
	}
	return kind
}

// Total counts all kinds.
func (t Tally) Total() (total int) {
	for _, n := range t {
		total += n
	}
	return total
}

func (t Tally) String() string {
	var parts []string
	for _, kind := range slices.Sorted(maps.Keys(t)) {
		parts = append(parts, fmt.Sprint(t[kind], " ", kind))
	}
	return fmt.Sprintf("%d requests: %s", t.Total(), strings.Join(parts, ", "))
}
