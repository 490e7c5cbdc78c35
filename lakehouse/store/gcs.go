package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"
	"google.golang.org/api/storage/v1"
)

// gcsBucket is a bucket of Google Cloud Storage. It takes an object in one request.
type gcsBucket struct {
	objects *storage.ObjectsService
	name    string
}

func openGCS(client *http.Client, l location, s GCSSettings) (bucket, error) {
	ctx := context.WithValue(context.Background(), oauth2.HTTPClient, client) // tokens are refreshed long after this call
	tokens, err := s.tokens(ctx)
	if err != nil {
		return nil, fmt.Errorf("found no credentials; give gcs.key-file in --catalog_conf, or set up Google's application default credentials: %w", err)
	}
	options := []option.ClientOption{option.WithHTTPClient(oauth2.NewClient(ctx, tokens))}
	if s.Endpoint != "" {
		options = append(options, option.WithEndpoint(strings.TrimSuffix(s.Endpoint, "/")+"/storage/v1/"))
	}
	service, err := storage.NewService(ctx, options...)
	if err != nil {
		return nil, err
	}
	return &gcsBucket{service.Objects, l.authority}, nil
}

func (s GCSSettings) tokens(ctx context.Context) (oauth2.TokenSource, error) {
	if s.Token != "" {
		return oauth2.StaticTokenSource(&oauth2.Token{AccessToken: s.Token}), nil
	} else if s.KeyFile == "" {
		return google.DefaultTokenSource(ctx, storage.DevstorageReadWriteScope)
	}
	key, err := ReadUserFile(s.KeyFile)
	if err != nil {
		return nil, err
	}
	account, err := google.JWTConfigFromJSON(key, storage.DevstorageReadWriteScope)
	if err != nil {
		return nil, err
	}
	return account.TokenSource(ctx), nil
}

func (*gcsBucket) failure(err error) error {
	var status int
	if answer, answered := errors.AsType[*googleapi.Error](err); answered {
		status = answer.Code
	} else if login, answered := errors.AsType[*oauth2.RetrieveError](err); answered && !IsPassing(login.Response.StatusCode) {
		status = http.StatusUnauthorized
	} else if err == nil {
		return nil
	}
	return refusal(status, err, "gcs.key-file, or whichever credentials stand in for it")
}

// persist makes a call a few times, which this SDK leaves to its caller. The
// pause is the one that the store wants between two writes of an object.
func (b *gcsBucket) persist(call func() error) error {
	const tries, pause = 3, time.Second
	for try := 1; ; try++ {
		if err := b.failure(call()); try == tries || !errors.Is(err, ErrUnavailable) {
			return err
		}
		time.Sleep(pause)
	}
}

func (b *gcsBucket) get(ctx context.Context, key string, offset, length int64) (body io.ReadCloser, err error) {
	call := b.objects.Get(b.name, key).Context(ctx)
	if length >= 0 {
		call.Header().Set("Range", byteRange(offset, length))
	}
	err = b.persist(func() error {
		response, err := call.Download()
		if err == nil {
			body = response.Body
		}
		return err
	})
	return body, err
}

func (b *gcsBucket) put(ctx context.Context, key string, body *io.SectionReader, onlyIfAbsent bool) error {
	return b.persist(func() error {
		// With no chunks the body is streamed, and not buffered.
		call := b.objects.Insert(b.name, &storage.Object{Name: key}).Context(ctx).
			Media(io.NewSectionReader(body, 0, body.Size()), googleapi.ChunkSize(0), googleapi.ContentType("application/octet-stream"))
		if onlyIfAbsent {
			call.IfGenerationMatch(0)
		}
		_, err := call.Do()
		return err
	})
}

func gcsEntry(o *storage.Object) (Entry, error) {
	modified, err := time.Parse(time.RFC3339, o.Updated)
	return Entry{Path: o.Name, Modified: modified, Size: int64(o.Size), Tag: strconv.FormatInt(o.Generation, 10)}, err
}

func (b *gcsBucket) stat(ctx context.Context, key string) (Entry, error) {
	var o *storage.Object
	err := b.persist(func() (err error) {
		o, err = b.objects.Get(b.name, key).Context(ctx).Do()
		return err
	})
	if err != nil {
		return Entry{}, err
	}
	return gcsEntry(o)
}

func (b *gcsBucket) list(ctx context.Context, prefix, delimiter string, found func(Entry)) error {
	err := b.objects.List(b.name).Prefix(prefix).Delimiter(delimiter).Pages(ctx, func(page *storage.Objects) error {
		for _, o := range page.Items {
			entry, err := gcsEntry(o)
			if err != nil {
				return err
			}
			found(entry)
		}
		for _, dir := range page.Prefixes {
			found(Entry{Path: dir, IsDir: true})
		}
		return nil
	})
	if answer, answered := errors.AsType[*googleapi.Error](err); answered && answer.Code == http.StatusNotFound {
		return noBucket("bucket", b.name, err)
	}
	return b.failure(err)
}

func (b *gcsBucket) remove(ctx context.Context, key string) error {
	return b.persist(func() error { return b.objects.Delete(b.name, key).Context(ctx).Do() })
}
