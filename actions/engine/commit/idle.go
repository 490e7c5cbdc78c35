package commit

// turnsAtMost is how many idle intervals it may take to look at all targets: an hour, with the default lease.
const turnsAtMost = 60

// idleLooks chooses the targets that a round reads, to see what others have done to them. A commit reads its own target anyway.
type idleLooks struct {
	// takeTurns keeps the cost of an idle job from growing with every table.
	takeTurns bool
	// last names the target that has had the latest turn.
	last string
}

func (l *idleLooks) next(targets []Target) (chosen []Target) {
	if !l.takeTurns {
		return targets
	}
	first := 0
	for i, t := range targets {
		if t.Name == l.last {
			first = i + 1
		}
	}
	for i := range (len(targets) + turnsAtMost - 1) / turnsAtMost {
		t := targets[(first+i)%len(targets)]
		l.last = t.Name
		if t.Stamp == nil {
			chosen = append(chosen, t)
		}
	}
	return chosen
}
