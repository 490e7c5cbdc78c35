package metrics

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"lakesync/actions/engine/config"
	"lakesync/actions/engine/status"
)

// Serve answers /metrics, /healthz and /readyz until stop is called.
func Serve(ctx context.Context, address string, job config.Job, progress *status.Progress) (stop func(), err error) {
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot serve the metrics; choose another --metrics_addr: %w", err)
	}
	r := registry(job, func(e emitter) { e.job(progress) })
	r.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(r, promhttp.HandlerOpts{}))
	routes.Handle("GET /healthz", probe(func() string { return stallReason(progress, job.RetryFor) }))
	routes.Handle("GET /readyz", probe(func() string {
		if phase := progress.Job().Phase; phase != status.Following {
			return phases[phase]
		}
		if shortfalls := progress.Notes().Shortfalls(); shortfalls != nil {
			return status.Enumerate(shortfalls)
		}
		return stallReason(progress, job.RetryFor)
	}))
	server, served := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second}, make(chan struct{})
	go func() {
		_ = server.Serve(listener) // it ends when it is closed
		close(served)
	}()
	job.Log.Info("serving the metrics", "address", listener.Addr().String())
	return func() {
		_ = server.Close() // a scrape that is cut short is repeated
		<-served
	}, nil
}

// stallReason says why a job should be restarted: it has been silent for longer than it would retry.
func stallReason(progress *status.Progress, limit time.Duration) string {
	limit = max(limit, time.Minute)
	if time.Since(progress.Job().ComparedAt) <= limit { // a restart would begin that comparison again
		return ""
	}
	for server, log := range progress.Logs() {
		if silence := time.Since(log.Heard); silence > limit {
			return fmt.Sprintf("nothing applied from %s for %s", server, silence.Round(time.Second))
		}
	}
	return ""
}

// probe answers with what is wrong, if anything.
func probe(complaint func() string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if text := complaint(); text != "" {
			http.Error(w, text, http.StatusServiceUnavailable)
		} else {
			_, _ = fmt.Fprintln(w, "ok") // nobody is left to tell
		}
	}
}

// WriteRun replaces a file for node_exporter with the figures of a run that has ended.
func WriteRun(path string, job config.Job, progress *status.Progress, succeeded bool) error {
	return write(path, registry(job, func(e emitter) {
		e.job(progress)
		e.flag("last_run_success", succeeded, "Whether the run that wrote this file succeeded.")
		e.instant("last_run_time_seconds", time.Now().UnixMilli(), "When it ended.")
	}))
}

// WriteVerdicts is WriteRun for a verification.
func WriteVerdicts(path string, job config.Job, verdicts map[string]status.Verdict) error {
	return write(path, registry(job, func(e emitter) { e.with("by", "action").verdicts(verdicts) }))
}

func write(path string, r *prometheus.Registry) error {
	if err := prometheus.WriteToTextfile(path, r); err != nil {
		return fmt.Errorf("write --metrics_file: %w", err)
	}
	return nil
}
