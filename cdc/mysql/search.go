package mysql

import (
	"context"
	"errors"
	"io"
	"slices"

	"lakesync/schema"
)

// binlogFiles returns the top of each binlog file, oldest first.
func (s *Source) binlogFiles(ctx context.Context) ([]position, error) {
	rows, err := s.pool.Query(ctx, "SHOW BINARY LOGS")
	files := make([]position, len(rows))
	for i, row := range rows {
		files[i].place = place{Server: s.identity(), File: row[0], Offset: firstOffset}
	}
	return files, err
}

// scan passes each transaction after from to visit, until that returns false
// or the binlog ends. The reader's position is then the one before the transaction.
func (s *Source) scan(ctx context.Context, from position, visit func(*transactionReader, *transaction) (bool, error)) error {
	r, err := s.readTransactions(ctx, from, noReplica)
	if err != nil {
		return err
	}
	defer r.close()
	return r.scan(visit)
}

func (r *transactionReader) scan(visit func(*transactionReader, *transaction) (bool, error)) error {
	for {
		txn, err := r.step()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if txn != nil {
			if more, err := visit(r, txn); !more || err != nil {
				return err
			}
			r.pass()
		}
	}
}

// findPrepared searches the binlog backwards, a file at a time, for the work of
// an XA transaction that was prepared before the saved position. ancestors is as in transactionReader.
func (s *Source) findPrepared(ctx context.Context, commit *transaction, ancestors map[schema.Name]bool) (work, error) {
	files, err := s.binlogFiles(ctx)
	var found work
	for _, file := range slices.Backward(files) {
		if err != nil || found.spool != nil {
			break
		}
		if !commit.end.reaches(file.place) {
			continue
		}
		var reader *transactionReader
		reader, err = s.readTransactions(ctx, file, noReplica)
		if err != nil {
			break
		}
		reader.ancestors = ancestors
		err = reader.scan(func(r *transactionReader, txn *transaction) (bool, error) {
			if txn.end.File != file.File || txn.end.reaches(commit.end) {
				return false, nil
			}
			// The name may have been used before, so the last prepare counts.
			if w, ok := r.prepared[commit.unseenXA]; ok {
				delete(r.prepared, commit.unseenXA)
				if found.spool != nil {
					found.spool.Reset()
				}
				found = w
			}
			return true, nil
		})
		reader.close()
	}
	if found.spool == nil {
		found = work{spool: commit.spool, statements: []statement{lostChanges("an XA transaction committed whose rows are no longer in the binlog")}}
	}
	return found, err
}
