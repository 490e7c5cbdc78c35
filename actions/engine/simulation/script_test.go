package simulation

import (
	"math/rand/v2"
	"slices"
	"time"

	"lakesync/schema"
)

// script is all that decides one simulation.
type script struct {
	seed    uint64
	options options
	steps   []step
}

// step draws its choices from a seed of its own, so it does much the same once other steps are removed.
type step struct {
	action *action
	seed   uint64
	// pause is the time since the step before.
	pause time.Duration
}

// action is a kind of step. do returns what it has done, or "" if that was not possible.
type action struct {
	weight int
	do     func(w *world, random *rand.Rand) string
}

var actions = []*action{
	{820, (*world).transact},
	{30, (*world).alterTable},
	{6, (*world).truncateTable},
	{12, (*world).createTable},
	{5, (*world).dropTable},
	{6, (*world).renameTable},
	{5, (*world).writePastTheLog},

	{16, (*world).crash},
	{4, (*world).stop},
	{5, (*world).takeOver},
	{3, (*world).recopy},
	{3, (*world).requestRecopy},
	{6, (*world).restage},
	{2, (*world).eraseGuest},
	{10, (*world).failLake},
	{8, (*world).loseReplies},
	{8, (*world).slowLake},
	{8, (*world).failSource},
	{6, (*world).slowSource},

	{2, (*world).settle},
	{2, (*world).verify},
	{1, (*world).dryRun},
}

type sourceKind string

const (
	binlog sourceKind = "binlog"
	slot   sourceKind = "slot"
	stream sourceKind = "stream"
)

// options are what differs between the jobs of two scripts.
type options struct {
	Source  sourceKind
	Servers int
	// Tables are those that the database may have besides its customers. Each costs time in every round, so a script has only some.
	Tables []schema.Name
	// Transactional means that the catalog commits a round's tables in one step.
	Transactional, Changelog, Rule, Tags bool
	History, SoftDeletes                 bool
	Wide                                 wideQuery
	// WithoutOrders leaves out the table through which cascades reach another.
	WithoutOrders, SetsNull bool
	// Stages are those of the first run. Restages lets later runs have others, and FansOut gives each table two targets.
	Stages            stages
	Restages, FansOut bool
	// EndsBounded has the last run be one that catches up and exits.
	EndsBounded                     bool
	Parallelism                     int
	BufferBytes, CommitTransactions int64
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func upTo(random *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(limit)))
}

func newScript(seed uint64, length int) script {
	random := rand.New(rand.NewPCG(seed, 0))
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	s := script{seed: seed, options: options{
		Source: pick(random, binlog, binlog, slot, stream), Servers: pick(random, 1, 1, 2),
		Transactional: oneIn(3), Changelog: oneIn(2), Rule: oneIn(2), Tags: oneIn(2), WithoutOrders: oneIn(5), SetsNull: oneIn(2), EndsBounded: oneIn(2),
		Parallelism: pick(random, 1, 2, 3), BufferBytes: pick[int64](random, 2<<10, 1<<20, 1<<20), CommitTransactions: pick[int64](random, 0, 0, 0, 7),
	}}
	family, others := []schema.Name{orders, items}, pick(random, []schema.Name{notes, memos}, []schema.Name{clicks}, shards, shards)
	s.options.Tables = pick(random, family, others, others, others, slices.Concat(family, others))
	if o := &s.options; oneIn(2) {
		o.Stages, o.FansOut, o.Restages = pick(random, allStages...), o.Source != stream && oneIn(3), o.Source != stream && !o.Changelog
		o.Stages.Filters = o.Stages.Filters && (o.Source != stream || !o.Changelog) // which the job refuses
	}
	s.options.History, s.options.SoftDeletes = oneIn(3), oneIn(3)
	// No copy could bring back the deleted rows, so a job refuses other stages that call for one.
	s.options.Restages = s.options.Restages && !s.options.SoftDeletes
	var weighted []*action
	for _, a := range actions {
		for range a.weight {
			weighted = append(weighted, a)
		}
	}
	if !slices.Contains(s.options.Tables, shards[1]) {
		s.options.Servers = 1
	}
	for range length {
		s.steps = append(s.steps, step{action: pick(random, weighted...), seed: random.Uint64(), pause: upTo(random, 100*time.Millisecond)})
	}
	if s.options.Source != stream && oneIn(2) {
		s.options.Wide = newWideQuery(random, s.options, false)
	}
	return s
}
