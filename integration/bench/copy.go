package main

import (
	"context"
	"fmt"
	"strconv"

	"lakesync/integration/rig"
)

// benchCopy times the copy beside the mysql client printing the same rows.
func benchCopy(ctx context.Context, s *stage) error {
	if err := loadOrders(ctx, s.server, 2_000_000); err != nil {
		return err
	}
	var client, lakesync []measurement
	var lakes []string
	for run := range *runs {
		m, err := measure(ctx, []string{
			rig.Tool("mysql-8.4", "bin", "mysql"), "--no-defaults", "--quick", "--ssl-mode=DISABLED", "--get-server-public-key",
			"-h127.0.0.1", "-P" + strconv.Itoa(s.server.Port), "-u" + rig.User, "-p" + rig.Password, "-e", "SELECT * FROM shop.orders",
		})
		if client = append(client, m); err != nil {
			return err
		}
		lakes = append(lakes, strconv.Itoa(run))
		m, err = measure(ctx, s.sync(lakes[run], "--until", "caught_up"))
		if lakesync = append(lakesync, m); err != nil {
			return err
		}
	}
	baseline := report("mysql --quick", client)
	fmt.Printf("lakesync takes %.2fx the time of mysql --quick\n", report("lakesync", lakesync)/baseline)
	return s.check(ctx, lakes...)
}
