package store

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/bloberror"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
)

// azureContainer is reached through the Blob interface, which accounts with a hierarchical namespace have too.
type azureContainer struct {
	client *container.Client
	name   string
}

func openAzure(client *http.Client, l location, s AzureSettings) (_ bucket, err error) {
	name, host, _ := strings.Cut(azureAccount(l), "@")
	account, _, _ := strings.Cut(host, ".")
	address := strings.TrimSuffix(cmp.Or(s.Endpoint, "https://"+host), "/") + "/" + name
	c, options := &azureContainer{name: name}, &container.ClientOptions{ClientOptions: azcore.ClientOptions{Transport: client}}
	switch {
	case s.AccountKey != "":
		key, err := container.NewSharedKeyCredential(account, s.AccountKey)
		if err != nil {
			return nil, fmt.Errorf("check azure.account-key: %w", err)
		}
		c.client, err = container.NewClientWithSharedKeyCredential(address, key, options)
		return c, err
	case s.SASToken != "":
		c.client, err = container.NewClientWithNoCredential(address+"?"+strings.TrimPrefix(s.SASToken, "?"), options)
		return c, err
	}
	identity, err := azidentity.NewDefaultAzureCredential(nil)
	if err == nil {
		c.client, err = container.NewClient(address, identity, options)
	}
	return c, err
}

// azureError is in one line, where the SDK's has the whole exchange.
type azureError struct{ *azcore.ResponseError }

func (e azureError) Error() string {
	return fmt.Sprintf("Azure answered %d %s", e.StatusCode, e.ErrorCode)
}
func (e azureError) Unwrap() error { return e.ResponseError }

func (c *azureContainer) failure(err error) error {
	var status int
	if answer, answered := errors.AsType[*azcore.ResponseError](err); answered {
		status, err = answer.StatusCode, azureError{answer}
	}
	switch {
	case err == nil:
		return nil
	case bloberror.HasCode(err, bloberror.ContainerNotFound):
		return noBucket("container", c.name, err)
	case bloberror.HasCode(err, bloberror.BlobAlreadyExists):
		return marked{err, fs.ErrExist}
	}
	return refusal(status, withoutQuery(err), "azure.account-key or azure.sas-token, or whichever credentials stand in for them")
}

func (c *azureContainer) get(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	out, err := c.client.NewBlobClient(key).DownloadStream(ctx, &blob.DownloadStreamOptions{Range: blob.HTTPRange{Offset: offset, Count: max(length, 0)}})
	return out.Body, c.failure(err)
}

func (c *azureContainer) put(ctx context.Context, key string, body *io.SectionReader, onlyIfAbsent bool) error {
	var options blockblob.UploadOptions
	if onlyIfAbsent {
		options.AccessConditions = &blob.AccessConditions{ModifiedAccessConditions: &blob.ModifiedAccessConditions{IfNoneMatch: new(azcore.ETagAny)}}
	}
	_, err := c.client.NewBlockBlobClient(key).Upload(ctx, streaming.NopCloser(body), &options)
	return c.failure(err)
}

func (c *azureContainer) stat(ctx context.Context, key string) (Entry, error) {
	out, err := c.client.NewBlobClient(key).GetProperties(ctx, nil)
	if err != nil {
		return Entry{}, c.failure(err)
	}
	return Entry{Modified: *out.LastModified, Tag: string(*out.ETag)}, nil
}

func (c *azureContainer) list(ctx context.Context, prefix, delimiter string, found func(Entry)) error {
	options := &container.ListBlobsHierarchyOptions{Prefix: &prefix, Include: container.ListBlobsInclude{Metadata: true}}
	for pages := c.client.NewListBlobsHierarchyPager("/", options); pages.More(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return c.failure(err)
		}
		for _, item := range page.Segment.BlobItems {
			if item.Metadata["hdi_isfolder"] == nil {
				found(Entry{Path: *item.Name, Modified: *item.Properties.LastModified, Size: *item.Properties.ContentLength})
			}
		}
		for _, dir := range page.Segment.BlobPrefixes {
			if delimiter != "" {
				found(Entry{Path: *dir.Name, IsDir: true})
			} else if err := c.list(ctx, *dir.Name, "", found); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *azureContainer) remove(ctx context.Context, key string) error {
	_, err := c.client.NewBlobClient(key).Delete(ctx, nil)
	return c.failure(err)
}

// Blocks belong to their blob's name, and Azure drops those that are never committed.
func (*azureContainer) begin(context.Context, string) (string, error) { return "blocks", nil }
func (*azureContainer) abandon(context.Context, string, string) error { return nil }

func (c *azureContainer) putPart(ctx context.Context, key, _ string, number int, body *io.SectionReader) (string, error) {
	id := base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%06d", number))
	_, err := c.client.NewBlockBlobClient(key).StageBlock(ctx, id, streaming.NopCloser(body), nil)
	return id, c.failure(err)
}

func (c *azureContainer) complete(ctx context.Context, key, _ string, tags []string) error {
	_, err := c.client.NewBlockBlobClient(key).CommitBlockList(ctx, tags, nil)
	return c.failure(err)
}

// withoutQuery keeps a SAS token, which is a part of each URL, out of messages.
func withoutQuery(err error) error {
	if failed, hasURL := errors.AsType[*url.Error](err); hasURL {
		address, _, _ := strings.Cut(failed.URL, "?")
		return &url.Error{Op: failed.Op, URL: address, Err: failed.Err}
	}
	return err
}
