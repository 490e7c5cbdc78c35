package integration

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"github.com/stretchr/testify/require"
)

// holdAt says where a gate holds a chunk.
type holdAt string

const (
	// The statement waits, so the server will read what happens meanwhile.
	beforeTheRead holdAt = "before"
	// The rows wait, so they are stale by what happens meanwhile.
	afterTheRead holdAt = "after"
)

// gate is a proxy to the fixture's server that holds up one chunk's SELECT.
type gate struct {
	address string
	held    atomic.Bool
	opened  chan struct{}
	open    func()
}

func (g *gate) flags() []string {
	return append(conf("hostname="+g.address), conf("jdbc.properties.useSSL=false")...)
}

func (g *gate) holding() error { return expect(g.held.Load(), "the chunk has not come") }

// gate holds the first prepared statement that contains sql.
func (f *fixture) gate(sql string, at holdAt) *gate { return f.nthGate(1, sql, at) }

// nthGate holds the nth one, from 1.
func (f *fixture) nthGate(n int64, sql string, at holdAt) *gate {
	listener, err := (&net.ListenConfig{}).Listen(context.Background(), "tcp", "127.0.0.1:0")
	require.NoError(f.t, err)
	g := &gate{address: listener.Addr().String(), opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	f.defers(func() {
		g.open()
		_ = listener.Close()
	})
	var seen atomic.Int64
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := (&net.Dialer{}).DialContext(context.Background(), "tcp", f.server.Address())
			if err != nil {
				_ = client.Close()
				continue
			}
			const commandAt, prepare, execute = 4, 0x16, 0x17
			var chosen, executing atomic.Bool
			go relay(server, client, func(packet []byte) {
				switch command := packet[min(commandAt, len(packet)-1)]; {
				case command == prepare && bytes.Contains(packet, []byte(sql)) && seen.Add(1) == n:
					chosen.Store(true)
					if at == beforeTheRead {
						g.hold()
					}
				case command == execute:
					executing.Store(chosen.Load())
				}
			})
			go relay(client, server, func([]byte) {
				if executing.Load() && at == afterTheRead {
					g.hold()
				}
			})
		}
	}()
	return g
}

func (g *gate) hold() {
	g.held.Store(true)
	<-g.opened
}

// relay shows each read to inspect before it passes it on.
func relay(to io.WriteCloser, from io.Reader, inspect func([]byte)) {
	defer to.Close()
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		inspect(buffer[:n])
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}
