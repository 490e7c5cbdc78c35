package router

import (
	"context"
	"errors"
	"maps"
	"slices"

	"lakesync/actions/engine/config"
	"lakesync/actions/engine/route"
	"lakesync/actions/engine/state"
	"lakesync/actions/engine/transformed"
	"lakesync/cdc"
	"lakesync/schema"
)

// Connection is the open sources of one attempt. The zero Connection has none, and can be closed.
type Connection struct {
	Sources route.Sources
	// Listings has what each database had when it was opened.
	Listings []cdc.Listing
	// Assignment is nil unless the sources are streams.
	Assignment cdc.Assignment
	// Reached means that every source has answered.
	Reached bool

	conns []cdc.Source
}

// Open connects for as long as ctx lasts. With peek it takes all of a job's streams, and leaves their group alone.
// recorded is where the job's checkpoint has each server.
func (c *Connection) Open(ctx context.Context, job *config.Job, recorded state.Positions, peek bool) error {
	if err := c.dial(ctx, job, peek); err != nil {
		return err
	}
	c.Reached = true
	if err := recogniseMoved(ctx, c.conns, recorded); err != nil {
		return err
	}
	for _, conn := range c.conns {
		// The position is taken before the listing, so that the log shows any table that the listing misses.
		source, err := route.NewSource(ctx, conn)
		if err != nil {
			return err
		}
		c.Sources = append(c.Sources, source)
		if !source.CanCopy() {
			continue
		}
		listing, err := source.Database.Tables(ctx)
		if err != nil {
			return err
		}
		c.Listings = append(c.Listings, listing)
	}
	if listed := c.Inventory(); listed.Listed {
		return job.Selection.Check(listed.Databases, listed.Tables)
	}
	return nil
}

func (c *Connection) dial(ctx context.Context, job *config.Job, peek bool) (err error) {
	options := transformed.Options{Rules: &job.Stages, Naming: job.Naming}
	if job.Streams == nil {
		var problems []error
		for _, open := range job.Sources {
			conn, err := open(ctx)
			problems = append(problems, err)
			if err == nil {
				c.conns = append(c.conns, options.Database(conn))
			}
		}
		return errors.Join(problems...)
	}
	open := job.Streams.Join
	if peek {
		open = job.Streams.Peek
	}
	assignment, err := open(ctx)
	if err != nil {
		return err
	}
	c.Assignment = assignment
	for _, stream := range assignment.Streams() {
		c.conns = append(c.conns, options.Stream(stream))
	}
	return nil
}

// recogniseMoved gives each of several servers that has a new address the one by which the job knows it. Its rows in merged targets bear that.
// A server is recognised by a position that only its log has.
func recogniseMoved(ctx context.Context, conns []cdc.Source, recorded state.Positions) error {
	if len(conns) < 2 {
		return nil
	}
	for _, former := range slices.Sorted(maps.Keys(recorded)) {
		if slices.ContainsFunc(conns, func(conn cdc.Source) bool { return conn.Address() == former }) {
			continue
		}
		var candidates []cdc.Relocatable
		for _, conn := range conns {
			server, canMove := conn.(cdc.Relocatable)
			if !canMove || recorded[conn.Address()] != nil {
				continue
			}
			position, err := conn.RestorePosition(recorded[former])
			if err != nil {
				return err
			}
			switch err := conn.CheckPositions(ctx, []cdc.Position{position}); {
			case err == nil:
				candidates = append(candidates, server)
			case errors.Is(err, cdc.ErrUnavailable), !errors.Is(err, cdc.ErrPositionLost):
				return err
			}
		}
		if len(candidates) == 1 {
			candidates[0].KeepAddress(former)
		}
	}
	return nil
}

// Inventory returns the names that the databases have listed.
func (c *Connection) Inventory() schema.Inventory {
	inventory := schema.Inventory{Listed: len(c.Listings) > 0}
	for _, listing := range c.Listings {
		inventory.Databases = append(inventory.Databases, listing.Databases...)
		inventory.Tables = append(inventory.Tables, listing.Tables...)
		inventory.Selected = append(inventory.Selected, listing.Selected...)
	}
	return inventory
}

// Close ends the logs, which nothing may be reading, and the connections.
func (c *Connection) Close() {
	for _, source := range c.Sources {
		if source.Log != nil {
			source.Log.Close()
		}
	}
	for _, conn := range c.conns {
		conn.Close()
	}
	if c.Assignment != nil {
		c.Assignment.Close()
	}
}
