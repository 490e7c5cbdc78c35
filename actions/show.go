package actions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/dustin/go-humanize"

	"lakesync/actions/engine/status"
	"lakesync/lakehouse"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

// Show prints a table's columns, latest snapshots and first rows.
type Show struct {
	Lake   lakehouse.Config
	Table  string
	Limit  int
	Output Output
}

type showResult struct {
	Table string `json:"table"`
	status.LayoutPlan
	Snapshots []lakehouse.SnapshotInfo `json:"snapshots"`
	Rows      []schema.Object          `json:"rows"`
}

// Run implements Action.
func (s *Show) Run(ctx context.Context) error {
	lake, err := lakehouse.Open(ctx, s.Lake)
	if err != nil {
		return err
	}
	defer lake.Close()
	table, err := lake.OpenExisting(ctx, s.Table)
	if err != nil {
		if names, _, failure := lake.List(ctx); failure == nil && !slices.Contains(names, s.Table) {
			err = fmt.Errorf("%w; there are: %s", err, schema.Enumerate(names))
		}
		return err
	}
	rows, err := s.firstRows(ctx, table)
	if err != nil {
		return err
	}
	result := showResult{table.String(), status.PlanOf(table.Main().Layout()), table.Ancestry(), rows}
	return s.Output.print(result, result.print)
}

var errEnough = errors.New("enough rows")

// firstRows takes the lowest keys among the first rows of the lowest files. Files are sorted, for the most part.
func (s *Show) firstRows(ctx context.Context, table *lakehouse.Table) ([]schema.Object, error) {
	const mostFiles = 32
	type keyed struct {
		key keyindex.Key
		row schema.Object
	}
	var first []keyed
	parts, err := table.Parts()
	for i, part := range parts {
		if len(first) == s.Limit && (i >= mostFiles || s.Limit == 0 || part.Span.Low > first[s.Limit-1].key.Prefix) {
			break
		}
		layout, wanted := table.Main().Layout(), len(first)+s.Limit
		err := part.Read(ctx, func(columns []arrow.Array) error {
			for row, key := range keyindex.Append(nil, layout.KeyColumns(columns)) {
				if len(first) == wanted {
					return errEnough
				}
				object := make(schema.Object, len(columns))
				for field, column := range columns {
					object[field] = schema.Member{Name: layout.Fields[field].Name, Value: schema.Value(column, row)}
				}
				first = append(first, keyed{key, object})
			}
			return nil
		})
		if err != nil && !errors.Is(err, errEnough) {
			return nil, err
		}
		slices.SortStableFunc(first, func(a, b keyed) int { return cmp.Compare(a.key.Prefix, b.key.Prefix) })
		first = first[:min(len(first), s.Limit)]
	}
	rows := make([]schema.Object, len(first))
	for i, k := range first {
		rows[i] = k.row
	}
	return rows, err
}

func (r showResult) print(w io.Writer) error {
	const mostSnapshots, widestCell = 5, 40
	var text strings.Builder
	fmt.Fprintf(&text, "Table %s\n", r.Table)
	printLayout(&text, r.LayoutPlan)
	text.WriteString("\nSNAPSHOT\tTIME\tOPERATION\tROWS\tFILES\tCONSISTENT\tPOSITION\n")
	for _, s := range r.Snapshots[:min(len(r.Snapshots), mostSnapshots)] {
		fmt.Fprintf(&text, "%d\t%s\t%s\t%s\t%d\t%t\t%s\n", s.ID, showTime(&s.Time), s.Operation, humanize.Comma(s.Rows), s.Files, s.Consistent, s.Position)
	}
	if more := len(r.Snapshots) - mostSnapshots; more > 0 {
		fmt.Fprintf(&text, "and %s\n", schema.Count(more, "older snapshot"))
	}
	var cells []string
	for _, column := range r.Columns {
		cells = append(cells, cell(column.Name))
	}
	text.WriteString("\n" + strings.Join(cells, "\t") + "\n")
	for _, row := range r.Rows {
		for i, m := range row {
			switch value := m.Value.(type) {
			case nil:
				cells[i] = "NULL"
			case []byte:
				cells[i] = fmt.Sprintf("0x%x", value)
			default:
				cells[i] = cell(fmt.Sprint(value))
			}
			if short := fmt.Sprintf("%.*s", widestCell, cells[i]); short != cells[i] {
				cells[i] = short + "…"
			}
		}
		text.WriteString(strings.Join(cells, "\t") + "\n")
	}
	return printColumns(w, text.String())
}
