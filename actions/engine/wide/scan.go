package wide

import (
	"context"
	"errors"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"golang.org/x/sync/errgroup"

	"lakesync/lakehouse"
	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema/join"
)

// Scanner evaluates a query over all root rows in a span of keys. Its inputs must not change while it is in use.
//
// It holds the joined tables in memory as far as they fit. In any other it looks up what each batch of root rows needs.
type Scanner struct {
	plan   *join.Plan
	inputs []input
	memory int64
	// whole has, for each table, the finder with all its rows, or nil.
	whole []*finder
	// turn is as in finder.
	turn chan struct{}
}

// NewScanner takes the branch of each table of the plan, and reads about so many bytes of them.
func NewScanner(ctx context.Context, plan *join.Plan, branches []*lakehouse.Branch, memory int64) (*Scanner, error) {
	s := &Scanner{plan: plan, inputs: inputsOf(plan, branches), memory: memory, whole: make([]*finder, len(branches)), turn: make(chan struct{}, 1)}
	sizes, bySize := make([]int64, len(branches)), make([]int, 0, len(branches))
	for place, in := range s.inputs[1:] {
		rows, err := in.branch.StoredRows(ctx)
		if err != nil {
			return nil, err
		}
		sizes[place+1], bySize = rows, append(bySize, place+1)
	}
	slices.SortStableFunc(bySize, func(a, b int) int { return int(sizes[a] - sizes[b]) })
	for _, place := range bySize {
		bytes, err := s.load(ctx, place, sizes[place], memory)
		if err != nil && !errors.Is(err, errTooLarge) {
			return nil, err
		}
		memory -= bytes
	}
	return s, nil
}

func inputsOf(plan *join.Plan, branches []*lakehouse.Branch) (inputs []input) {
	for place, table := range plan.Tables {
		inputs = append(inputs, input{table, branches[place]})
	}
	return inputs
}

var errTooLarge = errors.New("the table does not fit in memory")

// load reads a table of at most so many rows, and returns the memory that it takes.
func (s *Scanner) load(ctx context.Context, place int, rows, memory int64) (bytes int64, err error) {
	const indexBytes, indexBytesOfLongKey = 24, 48
	in := s.inputs[place]
	if bytes = rows * indexBytesOfLongKey; len(in.Key) == 1 && arrow.IsInteger(in.Fields[0].Type.Arrow().ID()) {
		bytes = rows * indexBytes
	}
	if bytes > memory {
		return 0, errTooLarge
	}
	readers, err := in.branch.Scan(ctx, keyindex.Everything, in.FieldIDs(), 1)
	if err != nil {
		return 0, err
	}
	f := &finder{input: in, rows: newRowSet(in.Fields), index: newRowIndex(int(rows))}
	for _, reader := range readers {
		err := inBatchesOf(0, reader, func(columns []arrow.Array) error {
			if bytes += batches.ColumnsSize(columns); bytes > memory {
				return errTooLarge
			}
			return f.add(columns)
		})
		if err != nil {
			return 0, err
		}
	}
	s.whole[place] = f
	return bytes, nil
}

// join takes rows of the root. Several goroutines may call it.
func (s *Scanner) join(ctx context.Context, roots []arrow.Array) (joined, error) {
	j := joiner{plan: s.plan, finders: slices.Clone(s.whole)}
	for place, f := range j.finders {
		if f == nil && place > 0 {
			j.finders[place] = newFinder(s.inputs[place], nil)
			j.finders[place].turn = s.turn
		}
	}
	return j.join(ctx, asFound(roots), nil)
}

// fill writes the rows of a span into new files of a branch that has none of them.
func (s *Scanner) fill(ctx context.Context, span keyindex.Span, wide *lakehouse.Branch, workers int) error {
	readers, err := s.inputs[0].branch.Scan(ctx, span, s.inputs[0].FieldIDs(), workers)
	if err != nil {
		return err
	}
	var batchBytes int64
	if slices.Contains(s.whole[1:], nil) {
		batchBytes = s.memory / 4 / int64(workers)
	}
	into := wide.BeginCopy(false)
	defer into.End()
	chunks := make([]*lakehouse.Chunk, len(readers))
	var group errgroup.Group
	for i, reader := range readers {
		chunks[i] = into.NewChunk()
		group.Go(func() error {
			err := inBatchesOf(batchBytes, reader, func(roots []arrow.Array) error {
				result, err := s.join(ctx, roots)
				if err != nil || !slices.Contains(result.isPresent, true) {
					return err
				}
				return chunks[i].Write(keptColumns(result.columns, result.isPresent))
			})
			if err == nil {
				_, err = chunks[i].Finish(ctx)
			}
			return err
		})
	}
	err = group.Wait()
	for _, chunk := range chunks {
		if err != nil {
			chunk.Discard()
		} else {
			err = into.Add(ctx, chunk)
		}
	}
	return err
}
