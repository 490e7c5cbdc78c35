package main

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

// process is a program that is being measured, with its output discarded.
type process struct {
	*exec.Cmd
	complaints strings.Builder
	began      time.Time
}

type measurement struct {
	wall, cpu               time.Duration
	peakBytes, writtenBytes int64
}

func start(ctx context.Context, line []string) (*process, error) {
	p := &process{Cmd: exec.CommandContext(ctx, line[0], line[1:]...), began: time.Now()}
	p.Stderr = &p.complaints
	return p, p.Start()
}

func (p *process) wait() (measurement, error) {
	if err := p.Wait(); err != nil {
		return measurement{}, fmt.Errorf("%s: %w\n%s", p.Path, err, &p.complaints)
	}
	state := p.ProcessState
	usage := state.SysUsage().(*syscall.Rusage)
	if runtime.GOOS == "linux" {
		usage.Maxrss *= 1024
	}
	return measurement{time.Since(p.began), state.UserTime() + state.SystemTime(), usage.Maxrss, usage.Oublock * 512}, nil
}

func measure(ctx context.Context, line []string) (measurement, error) {
	p, err := start(ctx, line)
	if err != nil {
		return measurement{}, err
	}
	return p.wait()
}

// report prints the median times and the highest peak, and returns the median seconds.
func report(name string, runs []measurement) float64 {
	slices.SortFunc(runs, func(a, b measurement) int { return cmp.Compare(a.wall, b.wall) })
	median := runs[len(runs)/2]
	peak := slices.MaxFunc(runs, func(a, b measurement) int { return cmp.Compare(a.peakBytes, b.peakBytes) }).peakBytes
	fmt.Printf("%-16s %6.2f s (%.2f to %.2f) %6.2f CPU s %5d MiB at the peak\n",
		name, median.wall.Seconds(), runs[0].wall.Seconds(), runs[len(runs)-1].wall.Seconds(), median.cpu.Seconds(), peak>>20)
	return median.wall.Seconds()
}
