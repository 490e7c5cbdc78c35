package rig

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Null is the text of NULL in rows from either side.
const Null = "␀"

// dialogue is with a process that answers each line of JSON with one. It is safe for concurrent use.
type dialogue struct {
	mu       sync.Mutex
	requests io.WriteCloser
	answers  *json.Decoder
}

func newDialogue(requests io.WriteCloser, answers io.Reader) *dialogue {
	d := &dialogue{requests: requests, answers: json.NewDecoder(answers)}
	d.answers.UseNumber()
	return d
}

func (d *dialogue) ask(request, answer any) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := json.NewEncoder(d.requests).Encode(request); err != nil {
		return err
	}
	return d.answers.Decode(answer)
}

// Reader is PyIceberg and DuckDB in a process of their own. It is safe for concurrent use.
type Reader struct {
	process *exec.Cmd
	*dialogue
}

// StartReader runs reader.py, which is at script.
func StartReader(ctx context.Context, script string) (*Reader, error) {
	process := exec.CommandContext(ctx, Tool("python", "bin", "python"), "-B", script)
	process.Env, process.Stderr = append(os.Environ(), "AWS_EC2_METADATA_DISABLED=true"), os.Stderr
	requests, err := process.StdinPipe()
	answers, failure := process.StdoutPipe()
	if err = errors.Join(err, failure); err != nil {
		return nil, err
	}
	if err := process.Start(); err != nil {
		return nil, fmt.Errorf("start PyIceberg, which integration/provision.sh installs: %w", err)
	}
	return &Reader{process, newDialogue(requests, answers)}, nil
}

// Close ends the process.
func (r *Reader) Close() error { return errors.Join(r.requests.Close(), r.process.Wait()) }

// Scan says what to read.
type Scan struct {
	// Location is the table's name if Catalog, which has PyIceberg's properties, has a type.
	Location string            `json:"location"`
	Catalog  map[string]string `json:"catalog"`
	// Setup is SQL for DuckDB, which attaches such a catalog as "lake".
	Setup    string `json:"setup"`
	Snapshot int64  `json:"snapshot"`
	Filter   string `json:"filter"`
	Mode     Mode   `json:"mode"`
	// Omit names a column to leave out.
	Omit string `json:"omit"`
	// Predicate takes the place of Filter in the mode IDs.
	Predicate *Predicate `json:"predicate"`
}

// Predicate holds if all of its conditions do, or with IsOr any.
type Predicate struct {
	Conditions []Condition `json:"conditions"`
	IsOr       bool        `json:"is_or"`
}

// Condition is a test of a column. predicates.py has the operators, and reads the operands.
type Condition struct {
	Column   string   `json:"column"`
	Operator string   `json:"operator"`
	Operands []string `json:"operands"`
}

// Mode is what a Scan asks for in place of the rows.
type Mode string

// The modes.
const (
	Checksum     Mode = "checksum"
	FileChecksum Mode = "file"       // nothing but the Count and Checksum of one Parquet file
	Timed        Mode = "timed"      // nothing but the Count, and the Seconds that a full scan takes
	Needed       Mode = "needed"     // nothing but the Files of all snapshots, with their lists and manifests
	Manifests    Mode = "manifests"  // nothing but, as Files, the current manifest list and its manifests
	Surplus      Mode = "surplus"    // nothing but the Files in the data directory that no snapshot needs
	Tables       Mode = "tables"     // nothing but, as Files, the names of the tables in a catalog's database
	IDs          Mode = "ids"        // nothing but the Rows of the column id, and the Files
	DuckDBIDs    Mode = "duckdb-ids" // those Rows, as DuckDB reads them
	DuckDB       Mode = "duckdb"     // nothing but the Columns, Rows and Count, as DuckDB reads them
)

// Table is what PyIceberg makes of a table.
type Table struct {
	Columns    []Column
	Key        []string
	Partition  []string
	Properties map[string]string
	Refs       map[string]int64
	Snapshots  []Snapshot // oldest first
	Files      []string   // the data files that the scan read
	Deletes    []string   // and the delete files
	Manifests  int
	Format     int
	Count      int64
	Checksum   int64
	Seconds    map[string]float64 // by reader
	Rows       [][]string         `json:"-"`
}

// Column is a column of a Table.
type Column struct {
	Name, Type, Doc string
	Required        bool
}

// Snapshot is a snapshot of a Table.
type Snapshot struct {
	ID      int64
	Summary map[string]string
}

// Read scans a table.
func (r *Reader) Read(scan Scan) (*Table, error) { return r.table(scan) }

// readerError is one that the reader has answered with.
type readerError string

func (e readerError) Error() string { return string(e) }

func (d *dialogue) table(request any) (*Table, error) {
	var answer struct {
		Table
		Cells [][]any
		Error readerError
	}
	if err := d.ask(request, &answer); err != nil {
		return nil, err
	} else if answer.Error != "" {
		return nil, answer.Error
	}
	for i, column := range answer.Cells {
		if i == 0 {
			answer.Rows = make([][]string, len(column))
		}
		for row, cell := range column {
			answer.Rows[row] = append(answer.Rows[row], cellText(answer.Columns[i].Type, cell))
		}
	}
	return &answer.Table, nil
}

const timestampLayout = time.DateTime + ".000000"

func cellText(icebergType string, cell any) string {
	number, _ := cell.(json.Number)
	count, _ := number.Int64()
	switch items, isList := cell.([]any); {
	case cell == nil:
		return Null
	case isList:
		texts := make([]string, len(items))
		for i, item := range items {
			texts[i] = cellText(strings.Trim(strings.TrimPrefix(icebergType, "list"), "<>"), item)
		}
		return "[" + strings.Join(texts, ",") + "]"
	case icebergType == "float" || icebergType == "double":
		return floatText(fmt.Sprint(cell))
	case icebergType == "date":
		return time.Unix(count*86400, 0).UTC().Format(time.DateOnly)
	case icebergType == "time":
		return time.UnixMicro(count).UTC().Format("15:04:05.000000")
	case strings.HasPrefix(icebergType, "timestamp"):
		return time.UnixMicro(count).UTC().Format(timestampLayout)
	}
	return fmt.Sprint(cell)
}

func floatText(text string) string {
	f, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return text
	}
	return strconv.FormatFloat(f, 'g', -1, 64)
}
