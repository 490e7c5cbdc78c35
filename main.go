// Lakesync keeps an Apache Iceberg copy of a whole database equal to its source.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	_ "time/tzdata" // a static binary may run where there is no zone database

	"lakesync/factory"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal asks for a last commit. The second ends the process, which is as safe.
	context.AfterFunc(ctx, stop)
	os.Exit(factory.Run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}
