package mysql

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/go-mysql-org/go-mysql/replication"

	"lakesync/cdc"
	"lakesync/cdc/mysql/ddl"
	"lakesync/schema"
)

// Start implements cdc.Database.
//
// Today's definition of a table says nothing about rows logged before its last
// DDL, or that of an ancestor. A table that has such rows after the start is copied after all.
func (s *Source) Start(ctx context.Context, names []schema.Name) ([]cdc.Found, error) {
	found, err := s.Describe(ctx, names)
	if err != nil || s.cfg.Startup.Mode == Initial || len(found) == 0 {
		return found, err
	}
	histories := map[schema.Name]*history{}
	for i, f := range found {
		found[i].WithoutCopy = true
		histories[s.fold(f.Table.Schema().Name)] = &history{Found: &found[i], described: f.Since.(position)}
	}
	if s.cfg.Startup.Mode == Latest {
		return found, nil
	}
	if err := s.rewind(ctx, histories); err != nil {
		if errors.Is(err, cdc.ErrPositionLost) {
			return nil, schema.Usagef("the binlog of %s does not have the position that scan.startup.mode asks for; see SHOW BINARY LOGS", s.cfg.Address)
		}
		return nil, fmt.Errorf("find the startup position: %w", err)
	}
	return found, nil
}

// history is what happened to a table between the startup position and now.
type history struct {
	*cdc.Found
	described position
	hasRows   bool
}

// rewind moves each table's Since back to its first change after the startup position.
func (s *Source) rewind(ctx context.Context, histories map[schema.Name]*history) error {
	from, err := s.startupPosition(ctx)
	if err != nil {
		return err
	}
	end, err := s.now(ctx)
	if err != nil {
		return err
	}
	started := false
	return s.scan(ctx, from, func(r *transactionReader, txn *transaction) (bool, error) {
		started = started || txn.micros >= s.cfg.Startup.Time.UnixMicro()
		if !started {
			return true, nil
		}
		for !txn.spool.Drained() {
			tag, body, err := txn.spool.Next()
			if err != nil {
				return false, err
			}
			if replication.EventType(tag) == replication.TABLE_MAP_EVENT {
				ref, _, _ := r.mappedTable(body)
				histories[s.fold(ref.name)].sawRows(txn, r.position)
			}
		}
		for _, statement := range txn.statements {
			for _, name := range statement.Tables {
				s.sawStatement(histories[s.fold(name)], txn, statement)
			}
			if !statement.ChangesOutlines() {
				continue
			}
			for _, h := range histories {
				lineage := h.Table.(*table).lineage
				if lineage != nil && lineage.Concerns(statement.Statement) {
					s.sawStatement(h, txn, statement)
				}
			}
		}
		return !txn.end.reaches(end.place), nil
	})
}

func (h *history) sawRows(txn *transaction, before position) {
	if h != nil && h.WithoutCopy && !h.hasRows && h.described.includes(txn) {
		h.Since, h.hasRows = before.clone(), true
	}
}

func (s *Source) sawStatement(h *history, txn *transaction, statement statement) {
	if h == nil || !h.hasRows || !h.described.includes(txn) || statement.Kind == ddl.Truncate || statement.Kind == ddl.Write {
		return
	}
	s.cfg.Log.Warn("the table was redefined after the startup position, so it is copied instead",
		"table", h.Table.Schema().Name, "statement", statement.cause)
	h.Since, h.WithoutCopy, h.hasRows = h.described, false, false
}

func (s *Source) startupPosition(ctx context.Context) (from position, err error) {
	startup := s.cfg.Startup
	if startup.Mode == AtOffset {
		from.place = place{Server: s.identity(), File: startup.File, Offset: uint64(startup.Offset)}
		if startup.GTIDs == "" {
			return from, nil
		} else if !s.on("gtid_mode") && startup.File == "" {
			return from, schema.Usagef("scan.startup.specific-offset.gtid-set needs gtid_mode=ON; give a file and position instead")
		}
		from.gtids, err = ParseGTIDs(startup.GTIDs)
		return from, err
	}
	files, err := s.binlogFiles(ctx)
	if err != nil || len(files) == 0 {
		return from, err
	}
	if startup.Mode == Earliest {
		return files[0], nil
	}
	for _, from = range slices.Backward(files) {
		var first int64
		err = s.scan(ctx, from, func(_ *transactionReader, txn *transaction) (bool, error) {
			first = txn.micros
			return false, nil
		})
		if err != nil || first != 0 && first < startup.Time.UnixMicro() {
			break
		}
	}
	return from, err
}
