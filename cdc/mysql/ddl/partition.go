package ddl

// partitionClause reads a clause about partitions, which is always the last.
func (a *alteration) partitionClause() bool {
	switch {
	case a.parser.accept("DROP PARTITION", "TRUNCATE PARTITION"):
		a.effect.RowsRemoved = true
	case a.parser.accept("REBUILD PARTITION"):
		// It drops the rows that an exchange WITHOUT VALIDATION brought in, and that fit no partition.
		a.effect.RowsRemoved = true
	case a.parser.accept("REORGANIZE PARTITION"):
		// The server drops, without a word, the rows that fit none of the new partitions.
		a.effect.RowsRemoved = !a.parser.hasUnboundedRange()
	case a.parser.accept("ADD PARTITION", "PARTITION BY", "REMOVE PARTITIONING", "COALESCE PARTITION",
		"ANALYZE PARTITION", "CHECK PARTITION", "OPTIMIZE PARTITION"):
	default:
		return false
	}
	for !a.parser.atEnd() {
		if a.parser.accept("ENGINE =", "ENGINE") {
			// The engine that all partitions name becomes the table's.
			a.moveTo(a.parser.engine())
		} else {
			a.parser.advance()
		}
	}
	return true
}

// hasUnboundedRange reports whether the partitions that follow include a range without an upper bound, so that every row fits one.
func (p *parser) hasUnboundedRange() bool {
	for ahead := *p; !ahead.atEnd(); ahead.advance() {
		if ahead.accept("LESS THAN MAXVALUE", "LESS THAN ( MAXVALUE") {
			return true
		}
	}
	return false
}
