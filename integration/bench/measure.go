package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"
)

// process is a program that is being measured.
type process struct {
	*exec.Cmd
	complaints strings.Builder
	began      time.Time
	working    firstWrite
}

// firstWrite notes when a program first prints.
type firstWrite struct{ at time.Time }

func (w *firstWrite) Write(p []byte) (int, error) {
	if w.at.IsZero() {
		w.at = time.Now()
	}
	return len(p), nil
}

type measurement struct {
	wall, cpu time.Duration
	// startUp is the part of wall before a JVM's work began.
	startUp time.Duration
	// sourceCPU is what the server spent meanwhile.
	sourceCPU               time.Duration
	peakBytes, writtenBytes int64
}

// start runs a program with its output discarded.
func start(ctx context.Context, line []string) (*process, error) {
	// Linux counts the parent's peak memory as the child's, so ours is reset to little.
	debug.FreeOSMemory()
	if err := os.WriteFile("/proc/self/clear_refs", []byte("5"), 0); err != nil {
		return nil, err
	}
	p := &process{Cmd: exec.CommandContext(ctx, line[0], line[1:]...), began: time.Now()}
	p.Stderr = &p.complaints
	if line[0] == "java" {
		p.Stdout = &p.working
	}
	return p, p.Start()
}

func (p *process) wait() (measurement, error) {
	if err := p.Wait(); err != nil {
		return measurement{}, fmt.Errorf("%s: %w\n%s", p.Path, err, &p.complaints)
	}
	state := p.ProcessState
	usage := state.SysUsage().(*syscall.Rusage)
	return measurement{
		wall: time.Since(p.began), cpu: state.UserTime() + state.SystemTime(), startUp: max(p.working.at.Sub(p.began), 0),
		peakBytes: usage.Maxrss << 10, writtenBytes: usage.Oublock * 512,
	}, nil
}

// stop asks a continuous run to end.
func (p *process) stop() (measurement, error) {
	_ = p.Process.Signal(syscall.SIGTERM) // wait tells if it has ended otherwise
	return p.wait()
}

// measure runs a program that reads from the shop.
func (sh *shop) measure(ctx context.Context, line []string) (m measurement, err error) {
	syscall.Sync() // so that it does not wait for the writes of others
	before, err := cpuTime(sh.PID())
	if err != nil {
		return m, err
	}
	p, err := start(ctx, line)
	if err != nil {
		return m, err
	}
	if m, err = p.wait(); err != nil {
		return m, err
	}
	after, err := cpuTime(sh.PID())
	m.sourceCPU = after - before
	return m, err
}

func cpuTime(pid int) (time.Duration, error) {
	const tick, userTimeField = 10 * time.Millisecond, 13
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, err
	}
	var user, system time.Duration
	_, err = fmt.Sscan(strings.Join(strings.Fields(string(stat))[userTimeField:], " "), &user, &system)
	return (user + system) * tick, err
}

// result is the runs of one thing.
type result struct {
	name string
	rows int
	runs []measurement
}

func median[T cmp.Ordered](values []T) T { return slices.Sorted(slices.Values(values))[len(values)/2] }

func (r result) each(figure func(measurement) float64) (figures []float64) {
	for _, m := range r.runs {
		figures = append(figures, figure(m))
	}
	return figures
}

func wallSeconds(m measurement) float64 { return m.wall.Seconds() }

func (r result) seconds() float64 { return median(r.each(wallSeconds)) }

func (r result) startUp() float64 {
	return median(r.each(func(m measurement) float64 { return m.startUp.Seconds() }))
}

func (r result) peakMiB() float64 {
	return slices.Max(r.each(func(m measurement) float64 { return float64(m.peakBytes >> 20) }))
}

// report prints the medians and the highest peaks as a table, with each time as a multiple of the first.
func report(title string, results ...result) {
	fmt.Printf("\n| %s | Seconds | Range | Ratio | JVM start-up | Rows a second after it | CPU seconds | Peak MiB | Source's CPU seconds per million |\n%s|\n",
		title, strings.Repeat("|---", 9))
	for _, r := range results {
		walls := r.each(wallSeconds)
		fmt.Printf("| %s | %.2f | %.2f to %.2f | %.3f | %.1f | %.0f | %.2f | %.0f | %.2f |\n",
			r.name, r.seconds(), slices.Min(walls), slices.Max(walls), r.seconds()/results[0].seconds(), r.startUp(),
			float64(r.rows)/(r.seconds()-r.startUp()), median(r.each(func(m measurement) float64 { return m.cpu.Seconds() })), r.peakMiB(),
			median(r.each(func(m measurement) float64 { return m.sourceCPU.Seconds() }))*1e6/float64(r.rows))
	}
}

// reportCosts is report for programs that are judged by their own CPU time too, since they share the cores with their source.
func reportCosts(title string, results ...result) {
	fmt.Printf("\n| %s | Seconds | CPU seconds | Per CPU second | Peak MiB |\n|---|---|---|---|---|\n", title)
	for _, r := range results {
		cpu := median(r.each(func(m measurement) float64 { return m.cpu.Seconds() }))
		fmt.Printf("| %s | %.2f | %.2f | %.0f | %.0f |\n", r.name, r.seconds(), cpu, float64(r.rows)/cpu, r.peakMiB())
	}
}
