package logminer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"lakesync/cdc"
)

// check is a setting of the server. If the server lacks the setting, it passes.
type check struct {
	// good has the answers to query that pass, with | between them.
	query, good, problem string
	// A mild one only warns.
	mild, withoutContainer bool
}

// preflight reports all that is wrong at once, and changes nothing.
func (s *Source) preflight(ctx context.Context) error {
	if err := s.classify(s.root.PingContext(ctx)); err != nil {
		code, _ := s.code(err)
		return cdc.ExplainLogin(s.Address(), err, slices.Contains(s.refused, code))
	}

	var problems []string
	var away error
	note := func(err error, problem string) {
		if errors.Is(err, cdc.ErrUnavailable) {
			away = cmp.Or(away, err)
		} else if err != nil {
			problems = append(problems, fmt.Sprintf("%s (%s)", problem, strings.TrimSpace(err.Error())))
		}
	}
	user := s.cfg.URL.User.Username()
	for _, view := range s.views {
		note(s.row(ctx, s.root, "SELECT 1 FROM "+view+" WHERE 1 = 0", nil), "the user cannot read "+view+"; run "+s.grant(view, user))
	}
	if s.cfg.Container != "" {
		note(s.classify(s.local.PingContext(ctx)), "the user cannot enter "+s.cfg.Container+"; check that name, and run GRANT SET CONTAINER TO "+user+" CONTAINER=ALL")
	}
	ungranted := problems != nil
	for _, c := range s.checks {
		var answer string
		err := s.row(ctx, s.root, c.query, nil, nullable(&answer))
		switch {
		case err != nil && (ungranted || c.mild):
		case err != nil:
			note(err, "the server cannot answer "+c.query)
		case answer == "", slices.Contains(strings.Split(c.good, "|"), answer), c.withoutContainer && s.cfg.Container != "":
		case c.mild:
			s.cfg.Log.Warn(c.problem, "server", s.Address())
		default:
			problems = append(problems, c.problem)
		}
	}
	if problems == nil && away == nil {
		note(s.tryMining(ctx), "the user cannot mine the log; run "+fmt.Sprintf(s.miningRemedy, user))
	}
	return cmp.Or(cdc.SettingsError(s.Address(), problems), away)
}

func (s *Source) tryMining(ctx context.Context) error {
	if _, err := s.Now(ctx); err != nil {
		return err
	}
	threads, err := s.listThreads(ctx)
	if err != nil {
		return err
	}
	w, err := s.openWindow(ctx, threads, threads.minable(), span{threads.minable() - 1, threads.minable()}, "1 = 0")
	if err != nil {
		return err
	}
	defer w.close()
	_, err = w.next()
	return err
}
