package handoff

import (
	"context"
	"sync"
)

// A question is a tool call or an approval request that the caller must answer.
type question struct {
	callID   string
	approval bool
}

// questions runs each question's handler once, and keeps its answer until the server has it.
type questions struct {
	handlers
	mutex   sync.Mutex
	answers map[question]*request // Nil while the handler runs.
	send    func(*request)
}

// connect makes all answers go to a new stream.
func (q *questions) connect(send func(*request)) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.send = send
}

func (q *questions) accept(ctx context.Context, event *Event) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	switch {
	case event.GetToolResult() != nil:
		delete(q.answers, question{event.GetToolResult().GetCallId(), false})
		delete(q.answers, question{event.GetToolResult().GetCallId(), true})
	case event.GetAnswered():
	case event.GetToolCall().GetClient():
		q.ask(ctx, question{event.GetToolCall().GetCallId(), false}, event)
	case event.GetApprovalRequest() != nil:
		q.ask(ctx, question{event.GetApprovalRequest().GetCallId(), true}, event)
	}
}

func (q *questions) ask(ctx context.Context, asked question, event *Event) {
	if answer, known := q.answers[asked]; known {
		// The answer may have been lost with the last connection.
		if answer != nil {
			go q.send(answer)
		}
		return
	}
	q.answers[asked] = nil
	go func() {
		answer := q.answer(ctx, event)
		q.mutex.Lock()
		defer q.mutex.Unlock()
		if _, open := q.answers[asked]; open {
			q.answers[asked] = answer
			go q.send(answer)
		}
	}()
}
