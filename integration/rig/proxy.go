package rig

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strconv"
	"time"
)

// Proxy is a Toxiproxy in front of one server.
type Proxy struct {
	Address string
	api     string
	process *exec.Cmd
}

// StartProxy starts a proxy that passes everything on to upstream.
func StartProxy(ctx context.Context, upstream string) (*Proxy, error) {
	port, err := FreePort()
	if err != nil {
		return nil, err
	}
	p := &Proxy{api: "http://127.0.0.1:" + strconv.Itoa(port)}
	p.process = exec.CommandContext(context.WithoutCancel(ctx), Tool("toxiproxy", "server"), "-host", "127.0.0.1", "-port", strconv.Itoa(port))
	dieWithParent(p.process)
	if err := p.process.Start(); err != nil {
		return nil, fmt.Errorf("start Toxiproxy, which integration/provision.sh installs: %w", err)
	}
	port, err = FreePort()
	if err == nil {
		p.Address = "127.0.0.1:" + strconv.Itoa(port)
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
			err = p.post(ctx, "/proxies", map[string]any{"name": "source", "listen": p.Address, "upstream": upstream})
			if err == nil {
				return p, nil
			}
		}
	}
	p.Close()
	return nil, err
}

// Close ends the proxy's process.
func (p *Proxy) Close() {
	_ = p.process.Process.Kill()
	_ = p.process.Wait()
}

// DropAfter closes each connection once so many more bytes have come from the server.
func (p *Proxy) DropAfter(ctx context.Context, bytes int) error {
	return p.addToxic(ctx, "limit_data", map[string]int{"bytes": bytes})
}

// Throttle slows what comes from the server to so many kilobytes a second.
func (p *Proxy) Throttle(ctx context.Context, rate int) error {
	return p.addToxic(ctx, "bandwidth", map[string]int{"rate": rate})
}

// Hang lets nothing more through from the server, and closes nothing.
func (p *Proxy) Hang(ctx context.Context) error {
	return p.addToxic(ctx, "timeout", map[string]int{"timeout": 0})
}

// Redirect closes all connections, and leads new ones to another server.
func (p *Proxy) Redirect(ctx context.Context, upstream string) error {
	return p.post(ctx, "/proxies/source", map[string]any{"upstream": upstream})
}

// Mend ends the drops, the throttling and the hang. The connections that were hung are closed.
func (p *Proxy) Mend(ctx context.Context) error { return p.post(ctx, "/reset", nil) }

func (p *Proxy) addToxic(ctx context.Context, kind string, attributes map[string]int) error {
	return p.post(ctx, "/proxies/source/toxics", map[string]any{"type": kind, "stream": "downstream", "attributes": attributes})
}

func (p *Proxy) post(ctx context.Context, path string, body any) error {
	encoded, err := json.Marshal(body)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, p.api+path, bytes.NewReader(encoded))
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusMultipleChoices {
		return errors.Join(fmt.Errorf("toxiproxy %s: %s", path, answer), err)
	}
	return err
}
