package rig

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Daemon is a throw-away server with a directory and a port of its own.
type Daemon struct {
	Dir, Port string

	end     syscall.Signal
	process *exec.Cmd
	exited  chan struct{}
}

func newDaemon() (*Daemon, error) {
	port, err := FreePort()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "lakesync-daemon-")
	return &Daemon{Dir: dir, Port: strconv.Itoa(port), end: syscall.SIGKILL}, err
}

// StartProgram runs a server whose first argument is its address.
func StartProgram(program string, args ...string) (*Daemon, error) {
	d, err := newDaemon()
	if err != nil {
		return nil, err
	}
	return d, d.serve(d.command(nil, append([]string{program, d.Address()}, args...)...))
}

// Address returns the host and the port.
func (d *Daemon) Address() string { return "127.0.0.1:" + d.Port }

// URL returns that of a server of HTTP.
func (d *Daemon) URL() string { return "http://" + d.Address() }

func (d *Daemon) command(env []string, line ...string) *exec.Cmd {
	cmd := exec.CommandContext(context.Background(), line[0], line[1:]...)
	cmd.Dir, cmd.Env = d.Dir, slices.Concat([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + d.Dir, "AWS_EC2_METADATA_DISABLED=true"}, env)
	dieWithParent(cmd)
	return cmd
}

// start runs the process, and adds to a log all output that has no other place.
func (d *Daemon) start(cmd *exec.Cmd) error {
	log, err := os.OpenFile(filepath.Join(d.Dir, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stderr = log
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start %s, which integration/provision.sh installs: %w", cmd.Path, err)
	}
	d.process, d.exited = cmd, make(chan struct{})
	go func() {
		_ = cmd.Wait() // its log tells why
		close(d.exited)
	}()
	return nil
}

// serve starts the process, and waits until it listens and then passes the checks.
func (d *Daemon) serve(cmd *exec.Cmd, checks ...func() error) error {
	if err := d.start(cmd); err != nil {
		return err
	}
	listens := func() error {
		conn, err := (&net.Dialer{}).DialContext(context.Background(), "tcp", d.Address())
		if err != nil {
			return err
		}
		return conn.Close()
	}
	deadline := time.After(3 * time.Minute)
	for _, check := range append([]func() error{listens}, checks...) {
		for err := check(); err != nil; err = check() {
			select {
			case <-time.After(50 * time.Millisecond):
			case <-d.exited:
				return d.explain(err)
			case <-deadline:
				return d.explain(err)
			}
		}
	}
	return nil
}

// explain adds the end of the log to an error.
func (d *Daemon) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w\n%s", filepath.Base(d.process.Path), err, logEnd(filepath.Join(d.Dir, "log")))
}

func logEnd(path string) string {
	log, _ := os.ReadFile(path) // it only adds to another error
	return string(log[max(len(log)-8000, 0):])
}

// Remove ends the process and deletes its data.
func (d *Daemon) Remove() {
	if d.process != nil {
		_ = d.process.Process.Signal(d.end)
		<-d.exited
	}
	_ = os.RemoveAll(d.Dir)
}

// converse starts a process that answers each line with one.
func (d *Daemon) converse(cmd *exec.Cmd) (*dialogue, error) {
	requests, err := cmd.StdinPipe()
	answers, failure := cmd.StdoutPipe()
	if err = errors.Join(err, failure); err != nil {
		return nil, err
	}
	return newDialogue(requests, answers), d.start(cmd)
}

// Java returns the command line of a class in integration/jvm.
func Java(module string, options []string, class string, properties map[string]any, args ...string) []string {
	line := slices.Concat([]string{"java"}, options, []string{
		"-Duser.timezone=UTC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
		"-cp", Tool("jvm", module, "classes") + ":" + Tool("jvm", module, "dependency", "*"),
	})
	for _, opened := range strings.Fields("java.lang java.lang.invoke java.net java.nio java.util sun.nio.ch sun.util.calendar") {
		line = append(line, "--add-opens=java.base/"+opened+"=ALL-UNNAMED")
	}
	for name, value := range properties {
		line = append(line, fmt.Sprintf("-D%s=%v", name, value))
	}
	return slices.Concat(line, []string{class}, args)
}

// brief are the options of a JVM that does little, and shares two cores with many others.
var brief = []string{"-Xmx2g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Djava.net.preferIPv4Stack=true", "--add-opens=java.security.jgss/sun.security.krb5=ALL-UNNAMED"}
