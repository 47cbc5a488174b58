package handoff

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"iter"
	mathrand "math/rand/v2"
	"sync"
	"time"

	"example.com/handoff/clients/go/handoffv1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

const (
	maxPause = 2 * time.Second
	// A server that has never answered is more likely a wrong address than a restart.
	firstContactTimeout = 5 * time.Second
)

var errSilent = status.Error(codes.Unavailable, "the stream fell silent")

// Event is one event of a run.
type Event = handoffv1.RunHandoffResponse

type request = handoffv1.RunHandoffRequest

// RunError says that a run ended without an answer: it failed, was cancelled or used up its budget.
type RunError struct{ *handoffv1.RunFinished }

func (e *RunError) Error() string {
	return fmt.Sprintf("the run ended as %s: %s", e.GetState(), e.GetError().GetMessage())
}

// Run is one run. It starts when first read, and reading it again goes on from where the last reading stopped.
// Read it from one goroutine at a time; Cancel may be called from any.
type Run struct {
	client           *Client
	ctx              context.Context
	stopHandlers     context.CancelFunc
	questions        questions
	sessionID, runID string
	idMutex          sync.Mutex // Guards runID, which a resume of the latest run learns late.
	first            *request   // Nil once the server has answered.
	sequence         uint64
	suspended        bool
	finished         *handoffv1.RunFinished
	brokenSince      time.Time
}

// Run prepares a run. Ending ctx stops following it and ends its handlers' contexts, but does not cancel it.
func (c *Client) Run(ctx context.Context, start *handoffv1.StartRun, handlers ...Handler) *Run {
	start = proto.CloneOf(cmp.Or(start, &handoffv1.StartRun{}))
	// With ids of our own, a start whose fate is unknown can be sent again.
	start.SessionId = cmp.Or(start.SessionId, rand.Text())
	start.RunId = cmp.Or(start.RunId, rand.Text())
	run := c.newRun(ctx, start.SessionId, start.RunId, handlers)
	for _, tool := range run.questions.tools {
		start.ClientTools = append(start.ClientTools, tool.Definition)
	}
	run.first = &request{Request: &handoffv1.RunHandoffRequest_Start{Start: start}}
	return run
}

// Resume takes up a run that was started elsewhere. An empty runID means the session's latest.
func (c *Client) Resume(ctx context.Context, sessionID, runID string, afterSequence uint64, handlers ...Handler) *Run {
	run := c.newRun(ctx, sessionID, runID, handlers)
	run.sequence = afterSequence
	run.first = run.resumeRequest()
	return run
}

func (c *Client) newRun(ctx context.Context, sessionID, runID string, handlers []Handler) *Run {
	run := &Run{client: c, sessionID: sessionID, runID: runID}
	run.ctx, run.stopHandlers = context.WithCancel(ctx)
	run.questions.answers = map[question]*request{}
	for _, handler := range handlers {
		handler.addTo(&run.questions.handlers)
	}
	return run
}

// SessionID names the session. Give it to the next run to go on with the conversation.
func (r *Run) SessionID() string { return r.sessionID }

// ID names the run within its session.
func (r *Run) ID() string {
	r.idMutex.Lock()
	defer r.idMutex.Unlock()
	return r.runID
}

// Sequence is that of the last event received, from which another process can resume.
func (r *Run) Sequence() uint64 { return r.sequence }

// Events yields each event once, across broken connections. Unless the run completes, an error comes last:
// a [*RunError], or the gRPC status of a refusal.
func (r *Run) Events() iter.Seq2[*Event, error] {
	return func(yield func(*Event, error) bool) {
		for r.finished == nil {
			err := r.follow(yield)
			if err == nil {
				return
			}
			if r.finished != nil {
				break
			}
			if err := r.pauseAfter(err); err != nil {
				yield(nil, err)
				return
			}
		}
		if r.finished.GetState() != handoffv1.RunState_RUN_STATE_COMPLETED {
			yield(nil, &RunError{r.finished})
		}
	}
}

// Wait follows the run to its end and returns its output, usage and warnings.
func (r *Run) Wait() (*handoffv1.RunFinished, error) {
	for _, err := range r.Events() {
		if err != nil {
			return nil, err
		}
	}
	return r.finished, nil
}

// Cancel cancels the run once it has started. Leaving a loop over its events does not.
func (r *Run) Cancel(ctx context.Context) error {
	_, err := r.client.CancelRun(ctx, &handoffv1.CancelRunRequest{SessionId: r.sessionID, RunId: r.ID()})
	return err
}

// follow reads one stream. It returns nil if the reader stopped, and otherwise how the stream ended.
func (r *Run) follow(yield func(*Event, error) bool) error {
	ctx, closeStream := context.WithCancelCause(r.ctx)
	defer closeStream(nil)
	stream, err := r.client.RunHandoff(ctx)
	if err != nil {
		return err
	}
	var sending sync.Mutex
	send := func(message *request) {
		sending.Lock()
		defer sending.Unlock()
		_ = stream.Send(message) // A failed send ends the stream, and Recv reports why.
	}
	send(cmp.Or(r.first, r.resumeRequest()))
	r.questions.connect(send)
	for r.finished == nil {
		// A frozen server, or a proxy that has lost its server, leaves the stream open.
		silence := time.AfterFunc(r.client.silenceTimeout, func() { closeStream(errSilent) })
		event, err := stream.Recv()
		silence.Stop()
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		r.accept(event)
		if event.GetSequence() > 0 && !yield(event, nil) {
			return nil
		}
	}
	return io.EOF
}

func (r *Run) accept(event *Event) {
	r.first = nil
	// A server that restates its open calls and fails again is not back.
	if event.GetSequence() > 0 || event.GetHeartbeat() != nil {
		r.brokenSince = time.Time{}
	}
	r.sequence = max(r.sequence, event.GetSequence())
	r.suspended = event.GetRunSuspended() != nil
	if started := event.GetRunStarted(); started != nil {
		r.idMutex.Lock()
		r.runID = started.GetRunId()
		r.idMutex.Unlock()
	}
	r.questions.accept(r.ctx, r.sessionID, r.ID(), event)
	if r.finished = event.GetRunFinished(); r.finished != nil {
		r.stopHandlers()
	}
}

// pauseAfter waits before the next stream, or returns an error if another would be no use.
func (r *Run) pauseAfter(err error) error {
	if r.brokenSince.IsZero() {
		r.brokenSince = time.Now()
	}
	away, patience := time.Since(r.brokenSince), r.client.reconnectTimeout
	if r.first != nil {
		patience = min(patience, firstContactTimeout)
	}
	// A stream that a proxy resets ends with Internal.
	broken := status.Code(err) == codes.Unavailable || status.Code(err) == codes.Internal
	switch {
	case r.ctx.Err() != nil:
		return context.Cause(r.ctx)
	case err == io.EOF && !r.suspended:
		return fmt.Errorf("run %s has no events after sequence %d", r.ID(), r.sequence)
	case err != io.EOF && (!broken || away >= patience):
		return err
	}
	pause := min(50*time.Millisecond+away, maxPause)
	select {
	case <-time.After(pause/2 + mathrand.N(pause/2)):
		return nil
	case <-r.ctx.Done():
		return context.Cause(r.ctx)
	}
}

func (r *Run) resumeRequest() *request {
	resume := &handoffv1.ResumeRun{SessionId: r.sessionID, RunId: r.ID(), AfterSequence: r.sequence}
	return &request{Request: &handoffv1.RunHandoffRequest_Resume{Resume: resume}}
}
