package handoff

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"example.com/handoff/clients/go/handoffv1"
	"github.com/google/jsonschema-go/jsonschema"
)

// A Handler is a [Tool] or an [Approver]. Each call runs in a goroutine of its own.
type Handler interface{ addTo(*handlers) }

// CallInfo says which call a [Tool] or an [Approver] serves. The three ids together name it for good: they are the
// same if another process is asked again after a crash.
type CallInfo struct{ SessionID, RunID, Node, CallID string }

type callKey struct{}

// CallFromContext returns the call that a handler's context belongs to. It reports false for any other context.
func CallFromContext(ctx context.Context) (CallInfo, bool) {
	call, ok := ctx.Value(callKey{}).(CallInfo)
	return call, ok
}

// Tool is a function that a run's models may call. [NewTool] makes one from a typed function.
type Tool struct {
	Definition *handoffv1.ToolDefinition
	// Call returns any value that encodes as JSON. An error goes to the model, which may try again.
	Call func(ctx context.Context, arguments json.RawMessage) (any, error)
}

// NewTool makes a tool whose parameters are the fields of the struct In: `json` tags name them, `omitempty` makes
// one optional, and `jsonschema` tags describe them. It panics if In has no JSON Schema.
func NewTool[In, Out any](name, description string, call func(context.Context, In) (Out, error)) Tool {
	schema := must(jsonschema.For[In](nil))
	validator := must(schema.Resolve(nil))
	return Tool{
		Definition: &handoffv1.ToolDefinition{
			Name: name, Description: description, ParametersJson: string(must(json.Marshal(schema))),
		},
		Call: func(ctx context.Context, arguments json.RawMessage) (any, error) {
			input, err := decode[In](arguments, validator)
			if err != nil {
				return nil, fmt.Errorf("wrong arguments: %w", err)
			}
			return call(ctx, input)
		},
	}
}

// decode validates first, because decoding alone would turn a missing argument into a zero.
func decode[In any](arguments json.RawMessage, validator *jsonschema.Resolved) (input In, err error) {
	var untyped any
	if err := json.Unmarshal(arguments, &untyped); err != nil {
		return input, err
	}
	if err := validator.Validate(untyped); err != nil {
		return input, err
	}
	err = json.Unmarshal(arguments, &input)
	return input, err
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(fmt.Errorf("handoff.NewTool: %w", err))
	}
	return value
}

// Approver decides on a call that needs approval. Nil approves; an error refuses, and the model is told its text.
type Approver func(context.Context, *handoffv1.ApprovalRequest) error

func (t Tool) addTo(h *handlers)     { h.tools = append(h.tools, t) }
func (a Approver) addTo(h *handlers) { h.approver = a }

type handlers struct {
	tools    []Tool
	approver Approver
}

func (h *handlers) answer(ctx context.Context, event *Event) *request {
	if asked := event.GetApprovalRequest(); asked != nil {
		approval := &handoffv1.Approval{CallId: asked.GetCallId(), Approved: true}
		if err := h.approve(ctx, asked); err != nil {
			approval.Approved, approval.Reason = false, strings.ToValidUTF8(err.Error(), "\uFFFD")
		}
		return &request{Request: &handoffv1.RunHandoffRequest_Approval{Approval: approval}}
	}
	encoded, err := h.call(ctx, event.GetToolCall())
	if err != nil {
		encoded, _ = json.Marshal(map[string]string{"error": err.Error()}) // Strings always encode.
	}
	result := &handoffv1.ToolResult{CallId: event.GetToolCall().GetCallId(), ResultJson: string(encoded), IsError: err != nil}
	return &request{Request: &handoffv1.RunHandoffRequest_ToolResult{ToolResult: result}}
}

func (h *handlers) approve(ctx context.Context, asked *handoffv1.ApprovalRequest) (err error) {
	defer recoverAs(&err)
	if h.approver == nil {
		return errors.New("the caller has no approver")
	}
	return h.approver(ctx, asked)
}

func (h *handlers) call(ctx context.Context, call *handoffv1.ToolCall) (encoded []byte, err error) {
	defer recoverAs(&err)
	for _, tool := range h.tools {
		if tool.Definition.GetName() == call.GetName() {
			value, err := tool.Call(ctx, json.RawMessage(call.GetArgumentsJson()))
			if err != nil {
				return nil, err
			}
			return json.Marshal(value)
		}
	}
	return nil, fmt.Errorf("the caller has no tool named %s", call.GetName())
}

// A handler runs in our goroutine on a model's input, where its panic would end the whole program.
func recoverAs(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("panic: %v", cause)
	}
}
