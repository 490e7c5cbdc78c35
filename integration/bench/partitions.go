package main

import (
	"context"
	"fmt"
	"path/filepath"
)

// benchPartitions copies the orders into partitions that do not follow their key, and then catches up on changes to all of them.
func benchPartitions(ctx context.Context, s *stage) error {
	sh, err := s.newShop(ctx, integerKey, *rows)
	if err != nil {
		return err
	}
	tools := []*tool{s.lakesync("unpartitioned", sh)}
	for _, partitions := range []int{1000, 2000} {
		tools = append(tools, s.lakesync(fmt.Sprint(partitions, " partitions"), sh, "--partition_keys", fmt.Sprintf("bucket(%d, customer_id)", partitions)))
	}
	if _, _, err := contest(ctx, tools...); err != nil {
		return err
	}
	for _, t := range tools {
		// No snapshot has expired, so each file that was written is still there.
		written, err := filepath.Glob(filepath.Join(t.dir+".copied", "ods", "orders", "data", "*"))
		if err != nil {
			return err
		}
		fmt.Printf("%s: the copy wrote %d files\n", t.name, len(written))
	}
	return nil
}
