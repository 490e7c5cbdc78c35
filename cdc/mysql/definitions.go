package mysql

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"lakesync/cdc/mysql/ddl"
	"lakesync/schema"
)

// definitionReader asks the server for each table's definition once, however many children the table has.
type definitionReader struct {
	source *Source
	shown  map[schema.Name]shown // by folded name
}

// shown is an answer to SHOW CREATE TABLE.
type shown struct {
	sql string // empty if there is no such table
	err error
}

func (s *Source) newDefinitionReader() *definitionReader {
	return &definitionReader{source: s, shown: map[schema.Name]shown{}}
}

func (r *definitionReader) show(ctx context.Context, name schema.Name) (string, error) {
	answer, known := r.shown[r.source.fold(name)]
	if known {
		return answer.sql, answer.err
	}
	rows, err := r.source.pool.Query(ctx, "SHOW CREATE TABLE "+quoteName(name))
	switch {
	case missing(err):
	case err != nil:
		answer.err = err
	case strings.HasPrefix(rows[0][1], "CREATE TABLE"):
		answer.sql = rows[0][1]
	}
	r.shown[r.source.fold(name)] = answer
	return answer.sql, answer.err
}

// definition returns nil unless name is a table that holds data of its own. It leaves out the ancestors.
func (r *definitionReader) definition(ctx context.Context, name schema.Name) (*ddl.Table, error) {
	s := r.source
	if shadow, err := s.isShadow(ctx, name); shadow || err != nil {
		return nil, err
	}
	sql, err := r.show(ctx, name)
	if denied(err) { // as it is for a view, without SHOW VIEW
		if tables, _, listErr := s.tablesIn(ctx, name.Database); listErr == nil && !slices.Contains(tables, name.OnServer().Table) {
			return nil, nil
		}
		return nil, notReadable(err)
	}
	if sql == "" {
		return nil, err
	}
	def, err := ddl.ParseCreateTable(sql, s.dialect(0))
	if err != nil {
		return nil, unfit{fmt.Errorf("%w; leave it out with --excluding_tables", err)}
	}
	if slices.Contains(rowlessEngines, def.Engine) {
		return nil, nil
	}
	return def, nil
}

// withAncestors is definition with the ancestors.
func (r *definitionReader) withAncestors(ctx context.Context, name schema.Name) (*ddl.Table, error) {
	def, err := r.definition(ctx, name)
	if def == nil || def.ForeignKeys == nil {
		return def, err
	}
	lineage := ddl.NewLineage(name, def, r.source.fold)
	err = lineage.Complete(func(ancestor schema.Name) error { return r.addAncestor(ctx, lineage, ancestor) })
	if err != nil {
		return nil, err
	}
	return lineage.Attach(def), nil
}

// addAncestor fails with an unfit if the binlog will not tell of the table's cascades.
func (r *definitionReader) addAncestor(ctx context.Context, lineage *ddl.Lineage, name schema.Name) error {
	def, err := r.ancestor(ctx, name)
	_, isUnfit := errors.AsType[unfit](err)
	switch {
	case isUnfit && r.source.LogsCascades():
		lineage.Put(&ddl.Ancestor{Name: name, Hidden: true})
	case err != nil:
		return err
	default:
		lineage.Add(name, def)
	}
	return nil
}

func (r *definitionReader) ancestor(ctx context.Context, name schema.Name) (*ddl.Table, error) {
	const cause = "its foreign keys cascade from"
	if r.source.leavesOut(name.Database) {
		return nil, unfit{fmt.Errorf("%s %s, whose database the binlog leaves out; change binlog-do-db or binlog-ignore-db "+
			"in the server's configuration, and restart it", cause, name)}
	}
	sql, err := r.show(ctx, name)
	if denied(err) {
		return nil, unfit{fmt.Errorf("%s %s, whose definition the user may not read; grant SELECT on %s: %w", cause, name, quoteName(name), err)}
	}
	if sql == "" {
		return nil, err
	}
	// A definition that comes with an error cannot be synced, but is good enough for an ancestor.
	def, err := ddl.ParseCreateTable(sql, r.source.dialect(0))
	if def == nil {
		return nil, unfit{fmt.Errorf("%s %s: %w; leave the table with those foreign keys out with --excluding_tables", cause, name, err)}
	}
	return def, nil
}
