package actions

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"

	"lakesync/actions/engine/status"
	"lakesync/schema"
)

// Console carries the log and, on a terminal, a line of progress below it.
type Console struct {
	Log *slog.Logger

	asJSON   bool
	out      io.Writer
	terminal *os.File // nil if out is none
	mu       sync.Mutex
	line     string // as shown
}

// NewConsole returns a console that writes to out.
func NewConsole(out io.Writer) *Console {
	c := &Console{out: out}
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		c.terminal = file
	}
	c.Configure(false, slog.LevelInfo)
	return c
}

// Configure sets the form of the log, and the least level that it shows.
func (c *Console) Configure(asJSON bool, level slog.Level) {
	options := &slog.HandlerOptions{Level: level}
	c.Log, c.asJSON = slog.New(slog.NewTextHandler(c, options)), asJSON
	if asJSON {
		options.ReplaceAttr = byName
		c.Log, c.terminal = slog.New(slog.NewJSONHandler(c, options)), nil
	}
}

// byName has JSON show tables, positions and durations as text does.
func byName(_ []string, a slog.Attr) slog.Attr {
	if named, ok := a.Value.Any().(fmt.Stringer); ok && a.Value.Kind() != slog.KindTime {
		a.Value = slog.StringValue(named.String())
	}
	return a
}

// Fail reports the error that ends the process.
func (c *Console) Fail(err error) {
	if c.asJSON {
		c.Log.Error(err.Error())
	} else {
		_, _ = fmt.Fprintln(c.out, "lakesync:", err) // there is nowhere else to say it
	}
}

const eraseLine = "\r\x1b[K"

// Write puts a log record above the line of progress.
func (c *Console) Write(record []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.line == "" {
		return c.out.Write(record)
	}
	_, err := fmt.Fprintf(c.out, "%s%s%s", eraseLine, record, c.line)
	return len(record), err
}

func (c *Console) setLine(line string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// A line that wraps could not be erased.
	if width, _, err := term.GetSize(int(c.terminal.Fd())); err == nil && width > 0 {
		line = line[:min(len(line), width-1)]
	}
	c.line = line
	_, _ = io.WriteString(c.out, eraseLine+line) // progress is no reason to fail
}

// show reports on a job until stop is called.
func (c *Console) show(progress *status.Progress) (stop func()) {
	interval, report := 10*time.Second, c.logProgress()
	if c.terminal != nil {
		interval, report = 200*time.Millisecond, func(m measure) { c.setLine(m.String()) }
	}
	done := make(chan struct{})
	var reporter sync.WaitGroup
	reporter.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		var copyBegan measure
		for {
			select {
			case <-done:
				return
			case now := <-ticker.C:
				m := measure{Job: progress.Job(), at: now}
				if copyBegan.at.IsZero() {
					copyBegan.at = now.Add(-interval)
				}
				m.rate = float64(m.CopiedRows-copyBegan.CopiedRows) / now.Sub(copyBegan.at).Seconds()
				if m.Phase != status.Copying {
					copyBegan = m
				}
				report(m)
			}
		}
	})
	return func() {
		close(done)
		reporter.Wait()
		if c.terminal != nil {
			c.setLine("")
		}
	}
}

// logProgress logs each measure of a copy, and later one a minute.
func (c *Console) logProgress() func(measure) {
	var last time.Time
	return func(m measure) {
		switch {
		case m.Phase == status.Copying:
			c.Log.Info("copying", "tables", m.TablesCopying, "rows", m.CopiedRows, "rows_per_second", int64(m.rate), "time_left", m.timeLeft())
		case m.Phase == status.Following && m.at.Sub(last) >= time.Minute:
			c.Log.Info("following the log", "changes", m.Changes, "lag", m.Lag.Round(time.Millisecond))
			last = m.at
		}
	}
}

// measure is a status with the rate of the copy so far.
type measure struct {
	status.Job
	at   time.Time
	rate float64
}

func (m measure) timeLeft() string {
	if m.rate < 1 || m.RowsLeft == 0 {
		return "unknown"
	}
	return (time.Duration(1+float64(m.RowsLeft)/m.rate) * time.Second).String()
}

func (m measure) String() string {
	switch m.Phase {
	case status.Copying:
		return fmt.Sprintf("Copying %s: %s, %s rows/s, time left %s",
			schema.Count(m.TablesCopying, "table"), schema.Count(m.CopiedRows, "row"), humanize.Comma(int64(m.rate)), m.timeLeft())
	case status.Following:
		return fmt.Sprintf("Following the log: %s, lag %.1fs", schema.Count(m.Changes, "change"), m.Lag.Seconds())
	case status.StandingBy:
		return "Standing by"
	default:
		return "Connecting"
	}
}
