package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// benchOrders sets lakesync beside MySQL's own clients.
func benchOrders(ctx context.Context, s *stage) error {
	sh, err := s.newShop(ctx, integerKey, *rows)
	if err == nil {
		_, _, err = contest(ctx, s.mysql(sh), s.mysqlbinlog(sh), s.lakesync("lakesync", sh))
	}
	return err
}

// benchVerify sets a verification beside the copy that it checks, and then has it read a backlog as well.
func benchVerify(ctx context.Context, s *stage) error {
	sh, err := s.newShop(ctx, integerKey, *rows)
	if err != nil {
		return err
	}
	t := s.lakesync("lakesync", sh)
	verify := t.sync()
	verify[1] = "mysql_verify_database" // which fails on any difference
	copies, equal, lagging := result{name: "copy", rows: sh.made}, result{name: "verify", rows: sh.made}, result{name: "verify, lagging", rows: sh.made}
	for range *runs {
		if err := errors.Join(t.afresh(ctx, &copies), t.forget(), t.time(ctx, verify, &equal)); err != nil {
			return err
		}
	}
	if err := sh.change(ctx, sh.made/2); err != nil {
		return err
	}
	t.checksum = nil
	for range *runs {
		if err := errors.Join(t.forget(), t.time(ctx, verify, &lagging)); err != nil {
			return err
		}
	}
	report("Verification", copies, equal, lagging)
	return nil
}

// benchPeers adds the programs that people would otherwise use.
func benchPeers(ctx context.Context, s *stage) error {
	s.flavor = "mysql-8.0" // Flink CDC 3.5 needs SHOW MASTER STATUS, which 8.4 has dropped
	sh, err := s.newShop(ctx, integerKey, *rows)
	if err != nil {
		return err
	}
	copies, catchUps, err := contest(ctx, s.mysql(sh), s.mysqlbinlog(sh), s.lakesync("lakesync", sh), s.duckDB(sh), s.debezium(sh), s.paimon(sh))
	if err != nil {
		return err
	}
	return drawChart(copies, catchUps)
}

func benchUUID(ctx context.Context, s *stage) error {
	integers, err := s.newShop(ctx, integerKey, *rows)
	if err != nil {
		return err
	}
	uuids, err := s.newShop(ctx, uuidKey, *rows)
	if err == nil {
		_, _, err = contest(ctx, s.lakesync("integer key", integers), s.lakesync("UUID key", uuids))
	}
	return err
}

// benchScale takes ten times the rows and changes, and then few changes to the large table.
func benchScale(ctx context.Context, s *stage) error {
	small, err := s.newShop(ctx, integerKey, *rows)
	if err != nil {
		return err
	}
	large, err := s.newShop(ctx, integerKey, 10**rows)
	if err != nil {
		return err
	}
	t := s.lakesync("ten times", large)
	copies, _, err := contest(ctx, s.lakesync("once", small), t)
	if err != nil {
		return err
	}

	const changes = 100
	cold, warm := result{name: "100 changes, cold cache", rows: changes}, result{name: "100 changes, warm cache", rows: changes}
	for range *runs {
		if err := t.forget(); err != nil {
			return err
		}
		for _, r := range []*result{&cold, &warm} {
			if err := large.change(ctx, changes); err != nil {
				return err
			}
			if err := t.time(ctx, t.catchUp(), r); err != nil {
				return err
			}
		}
	}
	report("Cron", copies[1], cold, warm)
	return nil
}

// contest has the tools take turns at the copy, and then at catching up from their last one.
func contest(ctx context.Context, tools ...*tool) (copies, catchUps []result, err error) {
	copiers := slices.DeleteFunc(slices.Clone(tools), func(t *tool) bool { return t.copy == nil })
	copies, err = takeTurns(copiers, func(t *tool, r *result) error {
		r.rows = t.shop.made
		return t.afresh(ctx, r)
	})
	if err != nil {
		return nil, nil, err
	}
	report("Copy", copies...)

	followers := slices.DeleteFunc(tools, func(t *tool) bool { return t.catchUp == nil })
	for _, t := range followers {
		err = errors.Join(os.MkdirAll(t.dir, 0o777), os.Rename(t.dir, t.dir+".copied"))
		if err == nil && t.shop.changes == 0 {
			err = t.shop.change(ctx, t.shop.made/2)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	catchUps, err = takeTurns(followers, func(t *tool, r *result) error {
		if err := errors.Join(os.RemoveAll(t.dir), os.CopyFS(t.dir, os.DirFS(t.dir+".copied")), t.forget()); err != nil {
			return err
		}
		r.rows = t.shop.changes
		return t.time(ctx, t.catchUp(), r)
	})
	if err == nil {
		report("Catch-up", catchUps...)
	}
	return copies, catchUps, err
}

func takeTurns(tools []*tool, turn func(*tool, *result) error) ([]result, error) {
	results := make([]result, len(tools))
	for range *runs {
		for i, t := range tools {
			results[i].name = t.name
			if err := turn(t, &results[i]); err != nil {
				return nil, fmt.Errorf("%s: %w", t.name, err)
			}
		}
	}
	return results, nil
}

// afresh times a first run.
func (t *tool) afresh(ctx context.Context, r *result) error {
	return errors.Join(os.RemoveAll(t.dir), os.MkdirAll(t.dir, 0o777), t.forget(), t.time(ctx, t.copy(), r))
}

// time adds a run to r, and checks what it wrote.
func (t *tool) time(ctx context.Context, line []string, r *result) error {
	m, err := t.shop.measure(ctx, line)
	r.runs = append(r.runs, m)
	if err != nil {
		return err
	}
	return t.check(ctx)
}

func (t *tool) check(ctx context.Context) error {
	if t.verify != nil {
		return t.run(ctx, t.verify)
	}
	if t.checksum == nil {
		return nil
	}
	checksum, err := t.checksum(ctx)
	if err != nil {
		return err
	}
	return t.shop.expect(checksum)
}

// forget empties the tool's cache, and the system's of its files.
func (t *tool) forget() error {
	unix.Sync()
	return errors.Join(os.RemoveAll(t.cache()), filepath.WalkDir(t.dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		return unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
	}))
}
