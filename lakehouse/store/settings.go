package store

import (
	"cmp"
	"strconv"
	"strings"
	"time"
)

// Settings say how each kind of storage is reached. What is unset is left to its SDK's usual sources.
type Settings struct {
	Buckets
	HDFS HDFSSettings
	// CacheDir is where the parts of an upload wait.
	CacheDir string
	// Recent, if set, spares reading the files that this process has just written.
	Recent *Recent
}

// Buckets are the settings of the object stores.
type Buckets struct {
	S3, OSS S3Settings
	GCS     GCSSettings
	Azure   AzureSettings
}

// AWSSettings are those of any service of AWS.
type AWSSettings struct {
	Endpoint, Region                   string
	AccessKey, SecretKey, SessionToken string
	// Role is assumed with the credentials.
	Role, RoleEndpoint string
}

// S3Settings are those of a store with S3's interface.
type S3Settings struct {
	AWSSettings
	PathStyle bool
	// Plain means HTTP for an endpoint without a scheme.
	Plain bool
	// Encryption is "", "AES256", "aws:kms" or "aws:kms:dsse".
	Encryption, KMSKey string
}

// GCSSettings are those of Google Cloud Storage.
type GCSSettings struct{ Endpoint, KeyFile, Token string }

// AzureSettings are those of one storage account.
type AzureSettings struct{ Endpoint, AccountKey, SASToken string }

// HDFSSettings are those of Hadoop's file system.
type HDFSSettings struct {
	ConfDir           string
	Keytab, Principal string
	// Overrides win over the files in ConfDir.
	Overrides map[string]string
}

// Vended is what a catalog says of a table's storage, as Iceberg's properties.
type Vended map[string]string

// Expiry returns when the first of the credentials ends.
func (v Vended) Expiry() (first time.Time, expires bool) {
	for key, value := range v {
		if ms, err := strconv.ParseInt(value, 10, 64); err == nil && strings.Contains(key, "token-expires-at") && (!expires || ms < first.UnixMilli()) {
			first, expires = time.UnixMilli(ms), true
		}
	}
	return first, expires
}

// with returns the settings for a location. Vended credentials win, and otherwise what the user has set.
func (b Buckets) with(v Vended, l location) Buckets {
	if key := v["s3.access-key-id"]; key != "" {
		b.S3.AccessKey, b.S3.SecretKey, b.S3.SessionToken, b.S3.Role = key, v["s3.secret-access-key"], v["s3.session-token"], ""
	}
	if b.S3.Endpoint == "" {
		b.S3.Endpoint, b.S3.PathStyle = v["s3.endpoint"], b.S3.PathStyle || strings.EqualFold(v["s3.path-style-access"], "true")
	}
	if kind := Encryptions[strings.ToLower(v["s3.sse.type"])]; b.S3.Encryption == "" && kind != "" {
		b.S3.Encryption, b.S3.KMSKey = kind, v["s3.sse.key"]
	}
	b.S3.Region = cmp.Or(b.S3.Region, v["s3.region"], v["client.region"])
	b.GCS.Endpoint, b.GCS.Token = cmp.Or(b.GCS.Endpoint, v["gcs.service.host"]), cmp.Or(v["gcs.oauth2.token"], b.GCS.Token)

	_, host, _ := strings.Cut(l.authority, "@")
	account, _, _ := strings.Cut(host, ".")
	if token := cmp.Or(v["adls.sas-token."+host], v["adls.sas-token."+account]); token != "" {
		b.Azure.AccountKey, b.Azure.SASToken = "", token
	}
	return b
}

// Encryptions maps Hadoop's and Iceberg's names for the kinds of server-side encryption to S3's.
var Encryptions = map[string]string{
	"none": "", "s3": "AES256", "aes256": "AES256", "sse-s3": "AES256", "kms": "aws:kms", "sse-kms": "aws:kms", "dsse-kms": "aws:kms:dsse",
}
