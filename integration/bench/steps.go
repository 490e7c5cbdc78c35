package main

import (
	"context"
	"fmt"
	"slices"
)

// step is a bounded run, and what precedes it.
type step struct {
	name    string
	prepare func() error
}

func nothing() error { return nil }

// runSteps measures each once, on the lake that the one before has left.
func (t *tool) runSteps(ctx context.Context, rows int, steps ...step) (results []result, err error) {
	for _, s := range steps {
		if err := s.prepare(); err != nil {
			return nil, err
		}
		m, err := t.shop.measure(ctx, t.copy())
		if err != nil {
			return nil, fmt.Errorf("%s: %w", s.name, err)
		}
		results = append(results, result{name: s.name, rows: rows, runs: []measurement{m}})
	}
	return results, nil
}

// verifyAll has lakesync compare every target with its source.
func (t *tool) verifyAll(ctx context.Context) error {
	line := slices.Replace(t.copy(), 1, 2, "mysql_verify_database")
	return t.run(ctx, line[:slices.Index(line, "--until")])
}
