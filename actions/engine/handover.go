package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"lakesync/actions/engine/config"
	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/state"
	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/schema"
)

// A run with --recopy that finds its job held writes a request into the job's record, and waits for the answer there.
// The holder makes one attempt with the request's pattern, which ends once the new copies have begun. Later attempts resume them as they would any copy.

// HandedOver is what the holder of a job has done on request. Its JSON names are promised to scripts.
type HandedOver struct {
	Job      string   `json:"job"`
	Recopied []string `json:"recopied"`
}

// HandOver has the run that holds a job do the job's --recopy, and returns once it has. It returns nil if the caller is to run the job itself.
func HandOver(ctx context.Context, job config.Job) (*HandedOver, error) {
	if job.Recopy == nil || job.Streams != nil || job.Standby {
		return nil, nil
	}
	lake, err := lakehouse.Open(ctx, job.Lake)
	if err != nil {
		return nil, nil //nolint:nilerr // the run itself meets the error, and knows whether to try again
	}
	defer lake.Close()
	r := requester{job: &job, record: &state.JobRecord{Lease: lake.Job(job.Name)}, id: rand.Text()}
	if r.record.Read(ctx) != nil || r.record.Lease.CheckFree() == nil {
		return nil, nil //nolint:nilerr // as above
	}
	defer r.withdraw(context.WithoutCancel(ctx))
	result, err := r.ask(ctx)
	if err != nil && ctx.Err() != nil {
		return nil, retry.ErrInterrupted
	}
	return result, err
}

// requester is the run that asks.
type requester struct {
	job    *config.Job
	record *state.JobRecord
	id     string
}

func (r requester) ask(ctx context.Context) (*HandedOver, error) {
	err := r.record.Amend(ctx, func(record *state.Record) {
		if record.Request(r.id) == nil {
			record.Requests = append(record.Requests, state.RecopyRequest{ID: r.id, Pattern: r.job.Recopy.Text(), Options: r.job.Digest()})
		}
	})
	if err != nil {
		return nil, err
	}
	holders, _ := r.record.Lease.Holders()
	r.job.Log.Info("the job is running, and has been asked to copy the tables again; waiting until it has", "job", r.job.Name, "run", holders)

	for {
		switch request := r.record.Record.Request(r.id); {
		case request != nil && request.Outcome != "":
			return r.conclude(request)
		case r.record.Lease.CheckFree() == nil:
			r.job.Log.Info("the other run has ended, so this one makes the copy")
			return nil, nil
		case request == nil:
			return nil, fmt.Errorf("job %s no longer has the request for --recopy, so the copy may not have been made; check its tables with lakesync status", r.job.Name)
		}
		if err := cdc.Sleep(ctx, min(r.job.CommitInterval/10, 5*time.Second)); err != nil {
			return nil, err
		}
		if err := r.record.Read(ctx); err != nil && !lakehouse.IsRetryable(err) {
			return nil, err
		}
	}
}

func (r requester) conclude(request *state.RecopyRequest) (*HandedOver, error) {
	switch request.Outcome {
	case state.Copied:
		return &HandedOver{r.job.Name, request.Targets}, nil
	case state.Mistaken:
		return nil, schema.Usagef("%s", request.Cause)
	case state.OtherOptions:
		return nil, fmt.Errorf("%w %s, and has other options than this command; give the same options, or stop that run first", lakehouse.ErrJobHeld, r.job.Name)
	default:
		return nil, fmt.Errorf("the running job %s was asked for the copy: %s", r.job.Name, request.Cause)
	}
}

// withdraw takes the request out of the record. Copies that have begun go on.
func (r requester) withdraw(ctx context.Context) {
	if r.record.Record.Request(r.id) == nil {
		return
	}
	err := r.record.Amend(ctx, func(record *state.Record) {
		record.Requests = slices.DeleteFunc(record.Requests, func(request state.RecopyRequest) bool { return request.ID == r.id })
	})
	if err != nil {
		r.job.Log.Warn("could not remove this command's --recopy request from the lake, so the running job may still act on it", "cause", err)
	}
}

// nextRequest returns the first request that the holder has yet to take up, or nil. recopy is nil if it is to be refused.
func nextRequest(job *config.Job, record state.Record) (_ *state.RecopyRequest, recopy *schema.Pattern) {
	i := slices.IndexFunc(record.Requests, state.RecopyRequest.IsNew)
	if i < 0 {
		return nil, nil
	}
	request := record.Requests[i]
	if request.Options == job.Digest() {
		recopy, _ = schema.ParsePattern("--recopy", request.Pattern) // the run that asks has parsed it
	}
	return &request, recopy
}

// answerRequest takes how the start of an attempt with a request has ended, and returns why the attempt ends.
// A failure that the job has on its own account comes again in the next attempt.
func (a *attempt) answerRequest(ctx context.Context, started error) error {
	answer := *a.request
	_, isUsage := errors.AsType[*schema.UsageError](started)
	switch {
	case retry.IsRetryable(started), retry.NeedsNewPlan(started) && !errors.Is(started, retry.ErrRewrite), errors.Is(started, lakehouse.ErrJobHeld):
		return started
	case a.job.Recopy == nil:
		answer.Outcome = state.OtherOptions
	case started == nil, errors.Is(started, retry.ErrRewrite):
		answer.Targets = a.router.Recopied()
		a.job.Log.Info("copying again, as another run has asked", "targets", answer.Targets)
	case isUsage:
		answer.Outcome, answer.Cause = state.Mistaken, started.Error()
	default:
		answer.Outcome, answer.Cause = state.Failed, started.Error()
	}
	if answer.Outcome != "" {
		answer.Settled = time.Now().UTC()
	}
	err := a.record.Save(ctx, func(record *state.Record) {
		if request := record.Request(answer.ID); request != nil {
			*request = answer
		}
	})
	if err != nil {
		return err
	}
	if errors.Is(started, retry.ErrRewrite) {
		return started
	}
	return retry.ErrRequest
}
