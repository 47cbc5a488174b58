package handoff

import (
	"io"
	"strings"
)

// WriteTo writes the answer to w as it arrives. A draft that is replaced (by a retry, a reply after a tool call, or
// a later node) is followed by a blank line. The text always ends with the run's output.
func (r *Run) WriteTo(w io.Writer) (written int64, err error) {
	var answer answerText
	for event, err := range r.Events() {
		if err != nil {
			return written, err
		}
		if piece := answer.piece(event); piece != "" {
			count, err := io.WriteString(w, piece)
			written += int64(count)
			if err != nil {
				return written, err
			}
		}
	}
	return written, nil
}

type answerText struct {
	executionID string
	draft       strings.Builder
	replaced    bool
}

func (a *answerText) piece(event *Event) string {
	switch {
	case event.GetNodeStarted().GetAnswer():
		a.executionID, a.replaced = event.GetExecutionId(), true
	case event.GetRunFinished() != nil:
		output := event.GetRunFinished().GetOutput()
		if !strings.HasSuffix(strings.TrimSpace(a.draft.String()), strings.TrimSpace(output)) {
			a.replaced = true
			return a.extend(output)
		}
	case event.GetExecutionId() != a.executionID:
	case event.GetTextDelta().GetText() != "":
		return a.extend(event.GetTextDelta().GetText())
	case event.GetNodeRetrying() != nil, event.GetToolCall() != nil:
		a.replaced = true
	}
	return ""
}

func (a *answerText) extend(text string) string {
	separator := ""
	if a.replaced && a.draft.Len() > 0 {
		separator = "\n\n"
		a.draft.Reset()
	}
	a.replaced = false
	a.draft.WriteString(text)
	return separator + text
}
