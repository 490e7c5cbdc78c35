package publish

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"lakesync/actions/engine/state"
	"lakesync/actions/engine/status"
	"lakesync/cdc"
)

// A job leaves two notes with its topics, from which Report tells how it stands. The failure has one of
// its own, so that a run which cannot even start can note that, and leave what the last one has reached.
const (
	runNoteName     = "run"
	failureNoteName = "failure"
)

const (
	// noteInterval is how often a run renews its note. One that has not for silentFor counts as dead.
	noteInterval = 10 * time.Second
	silentFor    = time.Minute
	// noteTimeout keeps a note from holding up a run that ends because the topics are away.
	noteTimeout = 5 * time.Second
)

// runNote is how the latest run that has started stands. It claims only what is committed.
type runNote struct {
	status.Notes
	// Holder is empty once the run has ended.
	Holder     string      `json:"holder,omitempty"`
	Time       time.Time   `json:"time"`
	LastCommit *time.Time  `json:"last_commit,omitempty"`
	Topics     []topicNote `json:"topics"`
}

type topicNote struct {
	Topic string      `json:"topic"`
	Phase state.Phase `json:"phase"`
}

// noteWriter keeps a job's notes up to date. It has a goroutine, since one transaction can keep the coordinator busy for longer than silentFor.
type noteWriter struct {
	topics cdc.Topics
	log    *slog.Logger
	// changed asks for the note to be written at once.
	changed chan struct{}
	end     context.CancelFunc
	running sync.WaitGroup

	mu sync.Mutex
	// note is nil until the run has started, and so has shut out any other.
	note *runNote
}

func startNoteWriter(topics cdc.Topics, log *slog.Logger) *noteWriter {
	ctx, end := context.WithCancel(context.Background())
	w := &noteWriter{topics: topics, log: log, changed: make(chan struct{}, 1), end: end}
	host, _ := os.Hostname() // it is only for people
	w.running.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-w.changed:
			case <-time.After(noteInterval):
			}
			w.writeRun(fmt.Sprintf("process %d on %s", os.Getpid(), host))
		}
	})
	return w
}

// set takes the next note, and has it written at once if it tells more than that the log has moved on.
func (w *noteWriter) set(note runNote) {
	w.mu.Lock()
	defer w.mu.Unlock()
	old := w.note
	if old == nil || !slices.Equal(old.Topics, note.Topics) || !slices.Equal(old.Unsynced, note.Unsynced) || old.SourceTime.IsZero() != note.SourceTime.IsZero() {
		select {
		case w.changed <- struct{}{}:
		default:
		}
	}
	w.note = &note
}

// stop writes the last note, unless another run has taken the job over.
func (w *noteWriter) stop(isFenced bool) {
	w.end()
	w.running.Wait()
	if !isFenced {
		w.writeRun("")
	}
}

func (w *noteWriter) writeRun(holder string) {
	w.mu.Lock()
	latest := w.note
	w.mu.Unlock()
	if latest == nil {
		return
	}
	note := *latest
	note.Holder, note.Time = holder, time.Now().UTC()
	if err := w.write(runNoteName, note); err != nil {
		w.log.Warn("could not write the job's status to Kafka, so kafka_status may be behind", "cause", err)
	}
}

func (w *noteWriter) writeFailure(failure status.Failure) {
	_ = w.write(failureNoteName, failure) // the failure itself is reported, and may be why this fails too
}

func (w *noteWriter) write(name string, note any) error {
	ctx, cancel := context.WithTimeout(context.Background(), noteTimeout)
	defer cancel()
	encoded, _ := json.Marshal(note) // only text, numbers and times of this age
	return w.topics.WriteNote(ctx, name, encoded)
}

// Report tells how a job stands, by its topics alone.
func Report(ctx context.Context, job string, topics cdc.Topics) (status.JobReport, error) {
	notes, err := topics.ReadNotes(ctx)
	if err != nil {
		return status.JobReport{}, err
	}
	var run runNote
	var failure *status.Failure
	for name, into := range map[string]any{runNoteName: &run, failureNoteName: &failure} {
		if notes[name] == nil {
			continue
		}
		if err := json.Unmarshal(notes[name], into); err != nil {
			return status.JobReport{}, fmt.Errorf("read the note %q of the job %s: %w", name, job, err)
		}
	}
	return run.report(job, failure), nil
}

func (n runNote) report(job string, failure *status.Failure) status.JobReport {
	// A run notes the failure that ends it after its own last note. So a later note is of a run that has got further.
	if failure != nil && failure.Time.Before(n.Time) {
		failure.Ended = false
	}
	n.Failure = failure
	report := n.Report(job)
	report.Holder, report.LastCommit = n.Holder, n.LastCommit
	for _, topic := range n.Topics {
		t := status.TargetReport{Target: topic.Topic, Phase: topic.Phase, Cascades: []string{}, DroppedShards: []status.DroppedShard{}}
		if topic.Phase == state.Synced {
			t.Lag = report.Lag
		}
		for _, position := range n.Positions { // it has one server
			t.Position = position
		}
		report.Tables = append(report.Tables, t)
	}
	report.SetPhase(n.Notes, n.Holder != "" && time.Since(n.Time) < silentFor)
	return report
}
