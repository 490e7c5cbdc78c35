// Package erase removes the bytes of some rows from a target, and from all that is derived from it.
//
// It first collects the keys of the versions that meet a condition, in every file of those tables.
// It then has package lakehouse erase all versions of those keys, from one table after the other.
package erase

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"lakesync/actions/engine/state"
	"lakesync/actions/maintain"
	"lakesync/lakehouse"
	"lakesync/schema"
	"lakesync/schema/expression"
)

// Condition says which rows to erase.
type Condition struct {
	*expression.Expression
	// Key is that of HMAC_SHA256, by which a masked value can be named.
	Key []byte
}

// Rows returns the job that erases those of a target which meet a condition. With a read-only lake it only counts them.
func Rows(target string, where Condition) maintain.Job {
	return func(ctx context.Context, cfg lakehouse.Config) ([]maintain.Result, error) {
		lake, err := lakehouse.Open(ctx, cfg)
		if err != nil {
			return nil, err
		}
		defer lake.Close()
		s, err := openScope(ctx, lake, target, where)
		if err != nil {
			return nil, err
		}
		note, err := readKeyNote(s.target, s.subject)
		if err != nil {
			return nil, err
		}
		isFound, err := s.collectKeys(ctx)
		if err != nil {
			return nil, err
		}
		if isFound || note.isStored {
			if err := s.findWides(ctx); err != nil {
				return nil, err
			}
		}
		results, err := s.count(ctx, isFound || note.isStored)
		if err == nil && !cfg.ReadOnly && (isFound || note.isStored) {
			results, err = s.erase(ctx, note, results)
		}
		if err == nil {
			results[0].OutOfReach = slices.Concat(s.outOfReach, outOfReach(cfg, lake))
		}
		return results, err
	}
}

func openScope(ctx context.Context, lake *lakehouse.Lake, name string, where Condition) (s *scope, err error) {
	s = &scope{lake: lake}
	if s.target, err = lake.OpenExisting(ctx, name); err != nil {
		return nil, err
	}
	if s.stored, err = state.Of(s.target); err != nil {
		return nil, err
	}
	switch phase := s.stored.Phase(); {
	case len(s.stored.Routes) == 0 && s.stored.Wide == nil:
		return nil, schema.Usagef("%s is no target of a sync; give --table the synced table itself, and the rows are also erased from its history, changelog and dead letters", s.target)
	case phase == state.Copying || phase == state.Recopying:
		return nil, fmt.Errorf("%s is being copied, and does not show yet what its source has; erase the rows once its sync has finished that", s.target)
	}
	if s.subject, err = newSubject(s.target, s.stored, where); err != nil {
		return nil, err
	}
	return s, s.findHolders(ctx)
}

// collectKeys reports whether any row meets the condition.
func (s *scope) collectKeys(ctx context.Context) (isFound bool, err error) {
	s.subject.isCollecting = true
	defer func() { s.subject.isCollecting = false }()
	for _, h := range s.holders {
		found, err := h.lake.Search(ctx, h.name, h.Filter)
		if err != nil {
			return false, err
		}
		isFound = isFound || found.Rows > 0
	}
	return isFound, nil
}

// count returns a result for each holder, or refuses the rows that the source still has.
func (s *scope) count(ctx context.Context, mayHaveAny bool) (results []maintain.Result, err error) {
	for _, h := range slices.Concat(s.holders, s.wideHolders) {
		var found lakehouse.Matches
		if mayHaveAny {
			if found, err = h.lake.Search(ctx, h.name, h.Filter); err != nil {
				return nil, err
			}
		}
		if h.RefusesCurrent && found.Current > 0 {
			return nil, s.refusal(schema.Count(found.Current, "matching row"))
		}
		results = append(results, maintain.Result{
			Table: h.lake.FullName(h.name), Erased: &maintain.Erased{Keys: int64(len(s.subject.keys)), Rows: found.Rows, Files: found.Files},
			Summary: fmt.Sprintf("erased %s from %s", schema.Count(found.Rows, "stored row"), schema.Count(found.Files, "file")),
		})
	}
	if keys := int64(len(s.subject.keys)); keys > 0 {
		results[0].Summary += ", with " + schema.Count(keys, "key")
	}
	return results, nil
}

func (s *scope) refusal(rows string) error {
	return fmt.Errorf("%s shows %s that its source still has, and that would come back, so nothing was erased from it\ndelete the matching rows at the source, wait until the sync has committed the delete, and erase again", s.target, rows)
}

// erase takes every holder, even one without rows: after a kill, its metadata may be all that is left to erase.
func (s *scope) erase(ctx context.Context, note *keyNote, results []maintain.Result) ([]maintain.Result, error) {
	isResumed := note.isStored
	if err := note.write(s.subject); err != nil {
		return nil, err
	}
	// The wide tables go first, since their rows are found through the target's.
	all := slices.Concat(s.holders, s.wideHolders)
	for turn := range all {
		i := (turn + len(s.holders)) % len(all)
		h := all[i]
		erased, err := h.lake.Erase(ctx, h.name, h.Erasure)
		if errors.Is(err, lakehouse.ErrCurrentRows) && !isResumed && erased.Snapshot == 0 {
			return nil, errors.Join(s.refusal("a matching row"), note.remove())
		} else if err != nil {
			return nil, fmt.Errorf("erase from %s: %w; run the same command again to finish", results[i].Table, err)
		}
		r := &results[i]
		r.Snapshot, r.AddedFiles, r.RemovedFiles, r.RemovedSnapshots, r.MovedRefs = erased.Snapshot, erased.AddedFiles, erased.RemovedFiles, erased.RemovedSnapshots, erased.MovedRefs
		if len(erased.Left) > 0 {
			s.outOfReach = append(s.outOfReach, fmt.Sprintf("%s of %s that another engine has written in the last day, and may yet commit; erase again tomorrow, or run remove_orphan_files",
				schema.Count(int64(len(erased.Left)), "metadata file"), r.Table))
		}
	}
	if s.lake.OwnsFiles() {
		return results, s.target.WriteNote(note.name, nil) // such a catalog lets no writer remove it
	}
	return results, note.remove()
}

// outOfReach tells of the places that may keep the rows of any target.
func outOfReach(cfg lakehouse.Config, lake *lakehouse.Lake) []string {
	places := []string{"earlier versions of the files, in a versioned bucket, a file system's snapshots or a backup"}
	if lake.OwnsFiles() {
		places = append(places, "the old files themselves, which this catalog removes in its own time")
	}
	return append(places,
		"the caches of other hosts, and any on this one but "+cfg.CacheDir+"; they have keys, and may be deleted at any time",
		"Kafka topics that the rows came from or were published to, and the source's own log",
		"lakesync's logs and a job's last error, which may name a row that could not be converted",
	)
}
