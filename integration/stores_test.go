package integration

import (
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"path"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/sas"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
	"lakesync/lakehouse/store"
)

// The catalogs count on these points, which a sync meets only in a race.
func TestInteropStoresKeepTheirContract(t *testing.T) {
	t.Parallel()
	for name, place := range map[string]func(*testing.T, *store.Settings) string{
		"Disk": func(t *testing.T, _ *store.Settings) string { return t.TempDir() },
		"MinIO": func(t *testing.T, s *store.Settings) string {
			s.S3.AWSSettings = store.AWSSettings{Endpoint: use(t, minio).URL(), AccessKey: rig.AccessKey, SecretKey: rig.SecretKey}
			return "s3://" + rig.Bucket
		},
		"Azurite": func(t *testing.T, s *store.Settings) string {
			all := sas.ContainerPermissions{Read: true, Write: true, Create: true, Delete: true, List: true}
			address, token, _ := strings.Cut(must(must(rig.AzureContainer(use(t, azurite))).GetSASURL(all, time.Now().Add(time.Hour), nil)), "?")
			s.Azure = store.AzureSettings{Endpoint: strings.TrimSuffix(address, "/"+rig.Bucket), SASToken: token}
			return "wasbs://" + rig.Bucket + "@" + rig.AzureAccount + ".blob.core.windows.net"
		},
		"FakeGCS": func(t *testing.T, s *store.Settings) string {
			s.GCS = store.GCSSettings{Endpoint: use(t, fakeGCS).URL(), Token: "any"}
			return "gs://" + rig.Bucket
		},
		"HDFS": func(t *testing.T, s *store.Settings) string {
			s.HDFS.ConfDir = use(t, plainHadoop.hdfs).Dir
			return "hdfs://lake/open"
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			settings := store.Settings{CacheDir: t.TempDir()}
			dir := place(t, &settings) + "/contract" + strconv.Itoa(rand.Int()) + "/é a+b=%41&#?"
			stores := store.New(t.Context(), settings, "")
			defer stores.Close()
			files := stores.At(dir)

			_, err := files.Stat(dir + "/v1")
			assert.ErrorIs(t, err, fs.ErrNotExist)
			_, err = store.ReadFile(files, dir+"/v1")
			assert.ErrorIs(t, err, fs.ErrNotExist)
			assert.Empty(t, must(files.Walk(dir)))

			require.NoError(t, files.Publish(dir+"/v1", []byte("first")))
			first := must(files.Stat(dir + "/v1"))
			assert.ErrorIs(t, files.Publish(dir+"/v1", []byte("second")), fs.ErrExist)
			assert.Equal(t, "first", string(must(store.ReadFile(files, dir+"/v1"))))
			require.NoError(t, files.Replace(dir+"/v1", []byte("replaced")))
			assert.NotEqual(t, first.Tag, must(files.Stat(dir+"/v1")).Tag)

			// Exactly two parts of an upload, written across their border.
			content := make([]byte, 16<<20)
			_, _ = rand.NewChaCha8([32]byte{}).Read(content)
			for _, name := range []string{"/deep/kept", "/deep/aborted"} {
				w := must(files.Create(dir + name))
				must(w.Write(content[:5]))
				must(w.Write(content[5:]))
				if name == "/deep/kept" {
					require.NoError(t, w.Close())
				} else {
					w.Abort()
				}
			}
			file := must(files.OpenSized(dir+"/deep/kept", int64(len(content))))
			defer file.Close()
			// The third is just past where the second ends, counted within a block of HDFS.
			for _, offset := range []int{0, 4<<20 + 10, 200, 8<<20 - 50, len(content) - 64<<10 - 50, len(content) - 100} {
				part := make([]byte, 100)
				must(file.ReadAt(part, int64(offset)))
				assert.Equal(t, content[offset:][:100], part)
			}
			n, err := file.ReadAt(make([]byte, 100), int64(len(content)-1))
			assert.True(t, n == 1 && errors.Is(err, io.EOF), "%d, %v", n, err)

			var listed []string
			for _, entry := range must(files.Walk(dir)) {
				listed = append(listed, entry.Path)
				assert.False(t, entry.Modified.IsZero())
			}
			assert.ElementsMatch(t, []string{dir + "/v1", dir + "/deep/kept"}, listed)
			require.NoError(t, files.Remove(dir+"/v1"))
			top := must(files.ReadDir(dir))
			assert.True(t, len(top) == 1 && top[0].IsDir && top[0].Path == dir+"/deep", "%v", top)
		})
	}
}

// minioBehind is directoryOnMinIO with a meddler between lakesync and the store.
func minioBehind(t *testing.T, meddle rig.Meddler) *fixture {
	b := directoryOnMinIO(t)
	b.conf = append(b.conf, s3Conf(startRelay(t, use(t, minio), meddle).URL)...)
	return newRemoteFixture(t, b)
}

func TestInteropMinIOWithARoleAndKMS(t *testing.T) {
	t.Parallel()
	var withoutToken, withoutDigest atomic.Int64
	f := minioBehind(t, func(w http.ResponseWriter, r *http.Request, pass http.Handler) {
		if r.Header.Get("X-Amz-Security-Token") == "" {
			withoutToken.Add(1)
		}
		if r.Method == http.MethodPut && r.Header.Get("Content-Md5") == "" {
			withoutDigest.Add(1)
		}
		pass.ServeHTTP(w, r)
	})
	f.remote.conf = append(f.remote.conf, "fs.s3a.server-side-encryption-algorithm=SSE-KMS", "s3.encryption.key="+rig.KMSKey,
		"s3.assumed.role.arn=arn:aws:iam::000000000000:role/lake", "s3.assumed.role.sts.endpoint="+use(t, minio).URL(), "s3.region="+rig.Region)
	f.remote.env = []string{"AWS_ENDPOINT_URL_S3=http://127.0.0.1:" + strconv.Itoa(must(rig.FreePort()))} // over which the key wins
	f.copiesAndChanges()
	assert.Zero(t, withoutToken.Load())
	assert.Zero(t, withoutDigest.Load(), "Object Lock asks for one")

	client := s3.NewFromConfig(rig.AWS(use(t, minio).URL()))
	all := must(client.ListObjectsV2(t.Context(), &s3.ListObjectsV2Input{Bucket: new(rig.Bucket), Prefix: new("directory/" + f.db + "/")}))
	require.NotEmpty(t, all.Contents)
	for _, object := range all.Contents {
		head := must(client.HeadObject(t.Context(), &s3.HeadObjectInput{Bucket: new(rig.Bucket), Key: object.Key}))
		assert.Equal(t, "arn:aws:kms:"+rig.KMSKey, aws.ToString(head.SSEKMSKeyId), *object.Key)
	}
}

func TestInteropMinIOServesOnlyTheKeysToAnIndex(t *testing.T) {
	t.Parallel()
	var read atomic.Int64
	f := minioBehind(t, func(w http.ResponseWriter, r *http.Request, pass http.Handler) {
		pass.ServeHTTP(w, r)
		if r.Method == http.MethodGet && path.Ext(r.URL.Path) == ".parquet" {
			read.Add(must(strconv.ParseInt(w.Header().Get("Content-Length"), 10, 64)))
		}
	})
	f.sql("CREATE TABLE t (before_key BLOB, id INT PRIMARY KEY, after_key BLOB)", "INSERT INTO t SELECT RANDOM_BYTES(500), n, RANDOM_BYTES(500) FROM "+numbers(5000))
	f.sync()
	assert.Zero(t, read.Load())
	f.sql("DELETE FROM t WHERE id = 77")
	f.sync()
	assert.Positive(t, read.Load())
	assert.Less(t, read.Load(), int64(100<<10), "of 5 MB: the tail with the footer, and 5,000 keys")
	f.requireEqual("t")
}

func TestInteropHDFSFailsOver(t *testing.T) {
	t.Parallel()
	f := newRemoteFixture(t, secureHadoop.directory(t))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (0)")
	p := f.start()
	for round := range 2 {
		p.await(f.equal("t"))
		require.NoError(t, use(t, secureHadoop.hdfs).FailOver())
		f.sql("UPDATE t SET id = " + strconv.Itoa(round+1))
	}
	p.await(f.equal("t"))
	p.stop()
}
