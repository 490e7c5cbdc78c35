package store

import (
	"cmp"
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// s3Bucket is a bucket of S3, of OSS, or of anything else with that interface.
type s3Bucket struct {
	client     *s3.Client
	name       string
	oss        bool
	encryption types.ServerSideEncryption
	kmsKey     *string
}

func openS3(ctx context.Context, client *http.Client, l location, s S3Settings) (bucket, error) {
	b := &s3Bucket{name: l.authority, oss: l.kind() == OSS, encryption: types.ServerSideEncryption(s.Encryption), kmsKey: unlessEmpty(s.KMSKey)}
	switch {
	case b.oss && (s.Endpoint == "" || s.AccessKey == ""):
		return nil, errors.New("give fs.oss.endpoint, fs.oss.accessKeyId and fs.oss.accessKeySecret in --catalog_conf")
	case s.Endpoint == "" || strings.Contains(s.Endpoint, "://"):
	case s.Plain:
		s.Endpoint = "http://" + s.Endpoint
	default:
		s.Endpoint = "https://" + s.Endpoint
	}
	cfg, err := s.Config(ctx)
	if err != nil {
		return nil, err
	}
	// The SDK's own client has the certificates of AWS_CA_BUNDLE.
	if own, hasBundle := cfg.HTTPClient.(*awshttp.BuildableClient); !hasBundle || own.GetTransport().TLSClientConfig.RootCAs == nil {
		cfg.HTTPClient = client
	}
	connect := func(region string) {
		b.client = s3.NewFromConfig(cfg, func(o *s3.Options) {
			o.BaseEndpoint, o.Region, o.UsePathStyle = s.EndpointOr(o.BaseEndpoint), cmp.Or(region, anyRegion), s.PathStyle
			o.Retryer = retry.NewStandard(func(o *retry.StandardOptions) { o.RateLimiter = ratelimit.None })
			// Most stores but AWS's refuse the newer checksums.
			o.RequestChecksumCalculation, o.ResponseChecksumValidation = aws.RequestChecksumCalculationWhenRequired, aws.ResponseChecksumValidationWhenRequired
		})
	}
	connect(cfg.Region)
	if cfg.Region == "" {
		if cfg.Region, err = b.region(ctx); err != nil {
			return nil, err
		}
		connect(cfg.Region)
	}
	return b, nil
}

// region asks the bucket, which tells even in a refusal.
func (b *s3Bucket) region(ctx context.Context) (string, error) {
	head, err := b.client.HeadBucket(ctx, &s3.HeadBucketInput{Bucket: &b.name})
	if err == nil {
		return aws.ToString(head.BucketRegion), nil
	} else if refused, answered := errors.AsType[*smithyhttp.ResponseError](err); answered && !IsPassing(refused.HTTPStatusCode()) {
		return refused.Response.Header.Get("X-Amz-Bucket-Region"), nil
	}
	return "", b.failure(err)
}

func unlessEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

func (b *s3Bucket) failure(cause error) error {
	if cause == nil {
		return nil
	}
	err := AsAWSError(cause)
	switch err.Code {
	case "NoSuchBucket":
		return noBucket("bucket", b.name, err)
	case "PermanentRedirect", "AuthorizationHeaderMalformed":
		return fmt.Errorf("the bucket is in another region; set s3.region: %w", err)
	case "FileAlreadyExists":
		return marked{err, fs.ErrExist}
	case "ExpiredToken", "RequestTimeout":
		return Unavailable(err)
	}
	if b.oss {
		return refusal(err.Status, err, "fs.oss.accessKeyId and fs.oss.accessKeySecret")
	}
	return refusal(err.Status, err, "s3.access-key and s3.secret-key, or whichever credentials stand in for them")
}

func (b *s3Bucket) get(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	in := &s3.GetObjectInput{Bucket: &b.name, Key: &key}
	if length >= 0 {
		in.Range = new(byteRange(offset, length))
	}
	out, err := b.client.GetObject(ctx, in)
	if err != nil {
		return nil, b.failure(err)
	}
	return out.Body, nil
}

func byteRange(offset, length int64) string {
	return fmt.Sprintf("bytes=%d-%d", offset, offset+length-1)
}

// digest is the one checksum that every store takes. A bucket with Object Lock takes no upload without one.
func digest(body *io.SectionReader) (string, error) {
	sum := md5.New()
	_, err := io.Copy(sum, io.NewSectionReader(body, 0, body.Size()))
	return base64.StdEncoding.EncodeToString(sum.Sum(nil)), err
}

func (b *s3Bucket) putInput(key string, body *io.SectionReader) (*s3.PutObjectInput, error) {
	sum, err := digest(body)
	return &s3.PutObjectInput{Bucket: &b.name, Key: &key, Body: body, ContentMD5: &sum, ServerSideEncryption: b.encryption, SSEKMSKeyId: b.kmsKey}, err
}

func (b *s3Bucket) put(ctx context.Context, key string, body *io.SectionReader, onlyIfAbsent bool) error {
	in, err := b.putInput(key, body)
	if err != nil {
		return err
	}
	var options []func(*s3.Options)
	if onlyIfAbsent && b.oss {
		options = append(options, s3.WithAPIOptions(smithyhttp.SetHeaderValue("X-Oss-Forbid-Overwrite", "true")))
	} else if onlyIfAbsent {
		in.IfNoneMatch = new("*")
	}
	_, err = b.client.PutObject(ctx, in, options...)
	return b.failure(err)
}

// swap is as Swapper.Swap.
func (b *s3Bucket) swap(ctx context.Context, key string, body *io.SectionReader, tag string) (string, error) {
	in, err := b.putInput(key, body)
	if err != nil {
		return "", err
	}
	in.IfMatch = unlessEmpty(tag)
	if tag == "" {
		in.IfNoneMatch = new("*")
	}
	out, err := b.client.PutObject(ctx, in)
	if err != nil {
		return "", b.failure(err)
	}
	return aws.ToString(out.ETag), nil
}

func (b *s3Bucket) stat(ctx context.Context, key string) (Entry, error) {
	out, err := b.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &b.name, Key: &key})
	if err != nil {
		return Entry{}, b.failure(err)
	}
	return Entry{Modified: aws.ToTime(out.LastModified), Tag: aws.ToString(out.ETag)}, nil
}

func (b *s3Bucket) list(ctx context.Context, prefix, delimiter string, found func(Entry)) error {
	pages := s3.NewListObjectsV2Paginator(b.client, &s3.ListObjectsV2Input{Bucket: &b.name, Prefix: &prefix, Delimiter: unlessEmpty(delimiter)})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return b.failure(err)
		}
		for _, o := range page.Contents {
			found(Entry{Path: aws.ToString(o.Key), Modified: aws.ToTime(o.LastModified), Size: aws.ToInt64(o.Size), Tag: aws.ToString(o.ETag)})
		}
		for _, dir := range page.CommonPrefixes {
			found(Entry{Path: aws.ToString(dir.Prefix), IsDir: true})
		}
	}
	return nil
}

func (b *s3Bucket) remove(ctx context.Context, key string) error {
	_, err := b.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.name, Key: &key})
	return b.failure(err)
}

// removeAll takes up to PageSize keys.
func (b *s3Bucket) removeAll(ctx context.Context, keys []string) error {
	all := &types.Delete{Quiet: new(true)}
	for i := range keys {
		all.Objects = append(all.Objects, types.ObjectIdentifier{Key: &keys[i]})
	}
	// Older stores know only this checksum.
	out, err := b.client.DeleteObjects(ctx, &s3.DeleteObjectsInput{Bucket: &b.name, Delete: all}, s3.WithAPIOptions(smithyhttp.AddContentChecksumMiddleware))
	if err == nil && len(out.Errors) > 0 {
		return fmt.Errorf("could not delete %s: %s", aws.ToString(out.Errors[0].Key), aws.ToString(out.Errors[0].Message))
	}
	return b.failure(err)
}

func (b *s3Bucket) begin(ctx context.Context, key string) (string, error) {
	out, err := b.client.CreateMultipartUpload(ctx, &s3.CreateMultipartUploadInput{Bucket: &b.name, Key: &key, ServerSideEncryption: b.encryption, SSEKMSKeyId: b.kmsKey})
	if err != nil {
		return "", b.failure(err)
	}
	return aws.ToString(out.UploadId), nil
}

func (b *s3Bucket) putPart(ctx context.Context, key, id string, number int, body *io.SectionReader) (string, error) {
	sum, err := digest(body)
	if err != nil {
		return "", err
	}
	out, err := b.client.UploadPart(ctx, &s3.UploadPartInput{Bucket: &b.name, Key: &key, UploadId: &id, PartNumber: new(int32(number)), Body: body, ContentMD5: &sum})
	if err != nil {
		return "", b.failure(err)
	}
	return aws.ToString(out.ETag), nil
}

func (b *s3Bucket) complete(ctx context.Context, key, id string, tags []string) error {
	var parts types.CompletedMultipartUpload
	for i := range tags {
		parts.Parts = append(parts.Parts, types.CompletedPart{PartNumber: new(int32(i + 1)), ETag: &tags[i]})
	}
	_, err := b.client.CompleteMultipartUpload(ctx, &s3.CompleteMultipartUploadInput{Bucket: &b.name, Key: &key, UploadId: &id, MultipartUpload: &parts})
	return b.failure(err)
}

func (b *s3Bucket) abandon(ctx context.Context, key, id string) error {
	_, err := b.client.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: &b.name, Key: &key, UploadId: &id})
	return b.failure(err)
}
