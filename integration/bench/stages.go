package main

import (
	"context"
	"slices"
)

// benchStages sets a sync with stages beside a plain one. The filter keeps nearly every row, so that it saves no work.
func benchStages(ctx context.Context, s *stage) error {
	sh, err := s.newShop(ctx, integerKey, *rows)
	if err != nil {
		return err
	}
	staged := func(name, more string) *tool {
		flags := []string{"--filter", "orders=amount >= 1 AND status <> 'lost'", "--projection", "orders=*, amount * quantity AS total, YEAR(created) AS placed" + more}
		t := s.lakesync(name, sh, flags...)
		t.checksum, t.verify = nil, slices.Replace(t.sync(flags...), 1, 2, "mysql_verify_database")
		return t
	}
	_, _, err = contest(ctx, s.lakesync("plain", sh), staged("filtered, with two computed columns", ""), staged("hashed too", ", SHA256(email) AS email"))
	return err
}
