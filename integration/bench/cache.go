package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"lakesync/integration/rig"
)

// meteredLake is lakesync with a lake on MinIO, 30 ms away, and what it reads of data and delete files.
type meteredLake struct {
	*tool
	reads, downloaded atomic.Int64
	// tableBytes is the size of its files as of the last check.
	tableBytes float64
}

func (s *stage) newMeteredLake(name string, sh *shop, minio *rig.Daemon) (l *meteredLake, stop func()) {
	l = &meteredLake{}
	relay := rig.StartRelay(minio, func(w http.ResponseWriter, r *http.Request, pass http.Handler) {
		time.Sleep(30 * time.Millisecond)
		pass.ServeHTTP(w, r)
		var first, last int64
		if _, err := fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-%d", &first, &last); err == nil {
			l.reads.Add(1)
			l.downloaded.Add(last + 1 - first)
		}
	})
	warehouse := "s3://" + rig.Bucket + "/" + name
	var flags []string
	for _, pair := range []string{"warehouse=" + warehouse, "s3.endpoint=" + relay.URL, "s3.region=" + rig.Region, "s3.access-key=" + rig.AccessKey, "s3.secret-key=" + rig.SecretKey} {
		flags = append(flags, "--catalog_conf", pair)
	}
	l.tool = s.lakesync(name, sh, flags...)
	l.checksum = func(context.Context) (string, error) {
		table, err := s.reader.Read(rig.Scan{Location: warehouse + "/ods/orders", Mode: rig.Checksum, Catalog: rig.S3Properties(minio)})
		if err != nil {
			return "", err
		}
		l.tableBytes, err = strconv.ParseFloat(table.Snapshots[len(table.Snapshots)-1].Summary["total-files-size"], 64)
		return fmt.Sprint(table.Count, table.Checksum), err
	}
	return l, relay.Close
}

func (t *tool) cacheBytes() (bytes int64, err error) {
	err = filepath.WalkDir(t.cache(), func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			bytes += info.Size()
		}
		return err
	})
	return bytes, err
}

// benchCache applies changes to orders with UUID keys on S3, each time from a cold cache, which has more or less room.
func benchCache(ctx context.Context, s *stage) error {
	minio, err := rig.StartMinIO()
	if minio != nil {
		defer minio.Remove()
	}
	if err != nil {
		return err
	}
	sh, err := s.newShop(ctx, uuidKey, *rows)
	if err != nil {
		return err
	}
	l, stop := s.newMeteredLake("cache", sh, minio)
	defer stop()
	if err := l.afresh(ctx, &result{}); err != nil {
		return err
	}
	tableBytes := l.tableBytes
	fmt.Printf("\n| A table of %.0f MB | Seconds | Reads | MB read | Share of the table | Cache, MB | Peak MiB |\n%s|\n", tableBytes/1e6, strings.Repeat("|---", 7))

	// A limit of zero on the size of files makes every write to the cache fail, and needs no privilege.
	onFullDisk := slices.Concat([]string{"/bin/sh", "-c", `ulimit -f 0 && exec "$@"`, "sh"}, l.catchUp())
	for _, step := range []struct {
		name    string
		changes int
		line    []string
	}{
		{"100 changes", 100, l.catchUp()},
		{"10,000 changes", 10_000, l.catchUp()},
		{"The same, with --cache_size 8MiB", 10_000, append(l.catchUp(), "--cache_size", "8MiB")},
		{"The same, with a full disk", 10_000, onFullDisk},
	} {
		var r result
		l.reads.Store(0)
		l.downloaded.Store(0)
		for range *runs {
			if err := errors.Join(sh.change(ctx, step.changes), os.RemoveAll(l.cache()), l.time(ctx, step.line, &r)); err != nil {
				return fmt.Errorf("%s: %w", step.name, err)
			}
		}
		cached, err := l.cacheBytes()
		if err != nil {
			return err
		}
		read := float64(l.downloaded.Load()) / float64(*runs)
		fmt.Printf("| %s | %.2f | %d | %.1f | %.1f%% | %.1f | %.0f |\n",
			step.name, r.seconds(), l.reads.Load()/int64(*runs), read/1e6, 100*read/tableBytes, float64(cached)/1e6, r.peakMiB())
	}
	return nil
}
