package recount

// A scan finds, of each value, its base and what the transactions that the scan
// sees have added. So each choice among the transactions in doubt implies a base
// for every value. The functions here keep just the bases that some choice allows.

// bases has a base for each value in doubt. A scan's are those that hold if it saw none of the transactions in doubt.
type bases map[*value]int64

// valuesOf returns the values that the transactions change, each with zero.
func valuesOf(transactions []transaction) bases {
	values := bases{}
	for _, txn := range transactions {
		for v := range txn {
			values[v] = 0
		}
	}
	return values
}

func (v *value) allows(base int64) bool { return v.least <= base && base <= v.most }

func (v *value) narrow(least, most int64) {
	v.least, v.most = max(v.least, least), min(v.most, most)
}

// narrowByPrefix is for a scan that saw the transactions up to some boundary, and none after it.
// A boundary is possible if every value allows the base that it implies. The result is false if none is.
func narrowByPrefix(doubtful []transaction, scanned bases) bool {
	// course is one value's way through the boundaries.
	type course struct {
		base int64
		// since is the number of possible boundaries before base began to hold.
		since int
		// least and most are of its bases at possible boundaries.
		least, most int64
	}
	courses := map[*value]*course{}
	var objections, possible int
	object := func(v *value, n int) {
		if !v.allows(courses[v].base) {
			objections += n
		}
	}
	leave := func(c *course) {
		if possible > c.since {
			c.least, c.most, c.since = min(c.least, c.base), max(c.most, c.base), possible
		}
	}
	for v, base := range scanned {
		courses[v] = &course{base: base, least: unbounded, most: -unbounded}
		object(v, 1)
	}
	if objections == 0 {
		possible++
	}
	for _, txn := range doubtful {
		for v, rows := range txn {
			leave(courses[v])
			object(v, -1)
			courses[v].base -= rows
			object(v, 1)
		}
		if objections == 0 {
			possible++
		}
	}
	for v, c := range courses {
		leave(c)
		v.narrow(c.least, c.most)
	}
	return possible > 0
}

// narrowBySubset is for a scan that may have seen any of the transactions.
func narrowBySubset(doubtful []transaction, scanned bases) {
	added, removed := bases{}, bases{}
	// An update moves a row from one value to another, so only deletes let the bases add up to more than the scan found.
	var total int64
	for _, txn := range doubtful {
		var net int64
		for v, rows := range txn {
			added[v] += max(rows, 0)
			removed[v] += max(-rows, 0)
			net += rows
		}
		total += max(-net, 0)
	}
	spare := total
	for v, base := range scanned {
		v.narrow(base-added[v], base+removed[v])
		spare += base - v.least
	}
	for v := range scanned {
		v.narrow(v.least, v.least+spare)
	}
}
