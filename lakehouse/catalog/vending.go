package catalog

import (
	"context"
	"maps"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse/store"
)

// carrier is the file system that the library builds for a table.
// It does nothing but carry the catalog's settings to our own store.
type carrier struct {
	icebergio.IO
	properties map[string]string
}

var registerVending = sync.OnceFunc(func() {
	for _, scheme := range store.Schemes() {
		if store.KindOf(scheme + "://").IsObjects() {
			icebergio.Register(scheme, func(_ context.Context, _ *url.URL, properties map[string]string) (icebergio.IO, error) {
				return carrier{properties: properties}, nil
			})
		}
	}
})

// vendor is a table's store, with the credentials that came with its latest load.
type vendor struct {
	files  store.Store
	loaded atomic.Pointer[load]
}

// load is what a table's latest load has brought. It does not keep the library's table, which has all the metadata parsed.
type load struct {
	location string
	vended   store.Vended
	err      error
	at       time.Time
}

// newLoad leaves out the table's own properties, which the library mixes in: they must not redirect our requests.
func newLoad(ctx context.Context, t *table.Table) *load {
	l := &load{location: t.Location(), at: time.Now()}
	if !store.KindOf(l.location).IsObjects() {
		return l
	}
	files, err := t.FS(ctx)
	carried, isCarried := files.(carrier)
	if err != nil {
		l.err = restFailure(err)
	} else if isCarried {
		own := t.Properties()
		l.vended = store.Vended{}
		for key, value := range carried.properties {
			if ownValue, isOwn := own[key]; !isOwn || value != ownValue {
				l.vended[key] = value
			}
		}
	}
	return l
}

func (l *load) isFresh() bool {
	expiry, expires := l.vended.Expiry()
	return l.err == nil && (!expires || time.Until(expiry) > min(expiry.Sub(l.at)/4, time.Minute))
}

// ask loads the table again for new credentials, which every catalog that vends any allows.
func (r *restCatalog) ask(name string, v *vendor) (store.Vended, error) {
	if !v.loaded.Load().isFresh() {
		if _, err := r.Load(context.Background(), name); err != nil {
			return nil, err
		}
	}
	latest := v.loaded.Load()
	return maps.Clone(latest.vended), latest.err
}

func (r *restCatalog) remember(ctx context.Context, name string, t *table.Table) (table.Metadata, error) {
	v, latest := &vendor{}, newLoad(ctx, t)
	v.loaded.Store(latest)
	v.files = r.stores.Vended(latest.location, func() (store.Vended, error) { return r.ask(name, v) })
	if known, was := r.vendors.LoadOrStore(name, v); was && known.(*vendor).loaded.Load().location == latest.location {
		known.(*vendor).loaded.Store(latest) // for the uploads that are under way
	} else if was {
		r.vendors.Store(name, v)
	}
	return r.cache.Hold(t.Metadata(), nil)
}

func (r *restCatalog) Files(name string, _ table.Metadata) store.Store {
	known, _ := r.vendors.Load(name)
	return known.(*vendor).files
}
