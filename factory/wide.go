package factory

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"lakesync/factory/yamlfile"
	"lakesync/schema"
	"lakesync/schema/expression"
	"lakesync/schema/join"
)

func (s *syncLayer) wideOptions() []option {
	return []option{
		{name: "wide_table", value: "NAME=QUERY", repeats: true, set: appending(&s.job.Wides, join.Parse),
			usage: "Keep a table equal to a SELECT that joins targets by their keys, such as `'enriched=SELECT o.id, u.name FROM orders o JOIN users u ON o.buyer = u.id'`."},
	}
}

// finishWides follows the scope's layer, which tells how targets are named.
func (s *syncLayer) finishWides() error {
	job := &s.job
	switch {
	case len(job.Wides) == 0:
		return nil
	case job.Streams != nil:
		return errors.New("--wide_table needs its tables at one transaction boundary, which topics do not have; sync the tables from their database")
	case s.lake.IgnoreDeletes:
		return errors.New("--wide_table has to remove rows, which ignore-delete forbids; keep deleted rows with --soft_delete_tables")
	}
	for i := range job.Wides {
		name := s.shape.Name(job.Wides[i].Name)
		if database, table, isQualified := strings.Cut(name, "."); isQualified {
			if name = job.Naming.Qualify(database, table); database != job.Naming.Home && !job.Naming.IsQualified() {
				return fmt.Errorf("--wide_table: %s.%s is outside the database %s, where all of the job's tables are", database, table, job.Naming.Home)
			}
		}
		if job.Naming.IsReserved(name) {
			return fmt.Errorf("--wide_table: names that begin with %s are lakesync's own; choose another name", schema.ReservedPrefix)
		}
		if slices.ContainsFunc(job.Wides[:i], func(other join.Definition) bool { return other.Name == name }) {
			return fmt.Errorf("--wide_table: two are named %s; give each wide table its own name", name)
		}
		if partitions := s.shape.TargetPartition[job.Wides[i].Name]; partitions != nil {
			delete(s.shape.TargetPartition, job.Wides[i].Name)
			s.shape.TargetPartition[name] = partitions
		}
		job.Wides[i].Name = name
	}
	return nil
}

func wideTableKeys() []key {
	return []key{
		{name: "sink-table", usage: "Its name, as `table` or `database.table`.", take: later},
		{name: "query", usage: "The SELECT that it is to equal.", take: later},
		{name: "partition-keys", usage: "Its partitions.", take: later},
		{name: "description", take: later},
	}
}

func (p *pipeline) takeWideTables(list *yamlfile.Node) {
	if strings.EqualFold(p.file.Get("sink").Get("type").String(), "kafka") {
		p.fail(list, "a wide table is kept in a lake, and this sink is Kafka; remove the wide tables, or use a sink of type iceberg")
	}
	for _, rule := range p.rules(list, wideTableKeys(), "sink-table", "query") {
		wide := join.Definition{Name: strings.TrimSpace(rule.Get("sink-table").Text)}
		var err error
		wide.Query, err = expression.ParseQuery(rule.Get("query").Text)
		p.check(rule.Get("query"), err)
		p.base.job.Wides = append(p.base.job.Wides, wide)
		if n := rule.Get("partition-keys"); n != nil {
			partitions, err := schema.ParsePartitions(strings.ReplaceAll(n.Text, "`", ""))
			p.check(n, err)
			setEntry(&p.base.shape.TargetPartition, wide.Name, partitions)
		}
	}
}
