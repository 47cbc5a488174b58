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

func (q *questions) accept(ctx context.Context, sessionID, runID string, event *Event) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	ask := func(asked question) {
		q.ask(context.WithValue(ctx, callKey{}, CallInfo{sessionID, runID, event.GetNode(), asked.callID}), asked, event)
	}
	switch {
	case event.GetToolResult() != nil:
		delete(q.answers, question{event.GetToolResult().GetCallId(), false})
		delete(q.answers, question{event.GetToolResult().GetCallId(), true})
	case event.GetAnswered():
	case event.GetToolCall().GetClient():
		ask(question{event.GetToolCall().GetCallId(), false})
	case event.GetApprovalRequest() != nil:
		ask(question{event.GetApprovalRequest().GetCallId(), true})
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
