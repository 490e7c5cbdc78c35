package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"time"
)

// watcher follows the snapshots of a table.
type watcher struct {
	metadata, hint   string
	sequence         int64
	rows             int64 // live
	files, mostFiles int64
	// overwrites counts the snapshots that have changed rows, unlike those of the upkeep.
	overwrites int
	deadShare  float64
	bytes      map[string]int64 // added, by operation
}

func newWatcher(table string) (*watcher, error) {
	w := &watcher{metadata: table + "/metadata/", bytes: map[string]int64{}}
	_, err := w.next(context.Background())
	return w, err
}

// next waits for a new version of the table, takes note of its new snapshots, and returns when it appeared.
func (w *watcher) next(ctx context.Context) (seen time.Time, err error) {
	for began, old := time.Now(), w.hint; w.hint == old; time.Sleep(200 * time.Microsecond) {
		hint, err := os.ReadFile(w.metadata + "version-hint.text")
		w.hint, seen = string(hint), time.Now()
		if err != nil || ctx.Err() != nil {
			return seen, errors.Join(err, ctx.Err())
		} else if seen.Sub(began) > time.Minute {
			return seen, errors.New("there has been no commit for a minute")
		}
	}
	var table struct {
		Snapshots []struct {
			Sequence int64 `json:"sequence-number"`
			Summary  struct {
				Operation   string
				Bytes       int64 `json:"added-files-size,string"`
				DataFiles   int64 `json:"total-data-files,string"`
				DeleteFiles int64 `json:"total-delete-files,string"`
				Rows        int64 `json:"total-records,string"`
				DeadRows    int64 `json:"total-position-deletes,string"`
			}
		}
	}
	content, err := os.ReadFile(w.metadata + "v" + w.hint + ".metadata.json")
	if err == nil {
		err = json.Unmarshal(content, &table)
	}
	for _, snapshot := range table.Snapshots {
		if summary := snapshot.Summary; snapshot.Sequence > w.sequence {
			w.sequence, w.rows, w.files = snapshot.Sequence, summary.Rows-summary.DeadRows, summary.DataFiles+summary.DeleteFiles
			w.deadShare = float64(summary.DeadRows) / float64(max(summary.Rows, 1))
			if summary.Operation == "overwrite" {
				w.overwrites++
			}
			w.bytes[summary.Operation] += summary.Bytes
			w.mostFiles = max(w.mostFiles, w.files)
		}
	}
	return seen, err
}
