package handoff_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"

	handoff "example.com/handoff/clients/go"
	"example.com/handoff/clients/go/handoffv1"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func steer[T any](action, text string) (result T) {
	response := must(http.Post(os.Getenv("TESTBED_URL")+"/"+action, "text/plain", strings.NewReader(text)))
	defer response.Body.Close()
	return must(result, json.NewDecoder(response.Body).Decode(&result))
}

func do(action string) { steer[any](action, "") }

type modelRequest struct {
	Messages []struct{ Content string }
	Tools    json.RawMessage
}

func modelRequests() []modelRequest { return steer[[]modelRequest]("requests", "") }

func lastToolResult() string {
	requests := modelRequests()
	messages := requests[len(requests)-1].Messages
	return messages[len(messages)-1].Content
}

func connect(t *testing.T, config handoff.Config) *handoff.Client {
	client := must(handoff.NewClient(config))
	t.Cleanup(func() { client.Close() })
	return client
}

func setUp(t *testing.T) *handoff.Client {
	if os.Getenv("TESTBED_URL") == "" {
		t.Fatal("run this through scripts/test go")
	}
	do("reset")
	return connect(t, handoff.Config{})
}

func ask(message string) *handoffv1.StartRun {
	body := &handoffv1.AgentBlueprint_Llm{Llm: &handoffv1.LlmNode{Instruction: "Help."}}
	target := &handoffv1.StartRun_Blueprint{Blueprint: &handoffv1.AgentBlueprint{Name: "helper", Body: body}}
	return &handoffv1.StartRun{Message: message, Target: target}
}

type order struct {
	Number int `json:"number"`
}

func orderTool(meanwhile func()) (handoff.Tool, *atomic.Int32) {
	var calls atomic.Int32
	return handoff.NewTool("order_status", "Says where an order is.", func(_ context.Context, order order) (string, error) {
		calls.Add(1)
		meanwhile()
		return fmt.Sprintf("order %d has shipped", order.Number), nil
	}), &calls
}

func textOf(run *handoff.Run) string {
	var text strings.Builder
	must(run.WriteTo(&text))
	return text.String()
}

func sequences(run *handoff.Run, onEvent func(*handoff.Event)) (all []uint64) {
	for event, err := range run.Events() {
		all = append(all, must(event, err).GetSequence())
		onEvent(event)
	}
	return all
}

func followAndCompareWithStore(t *testing.T, client *handoff.Client, run *handoff.Run, onEvent func(*handoff.Event)) {
	t.Helper()
	seen := sequences(run, onEvent)
	equal(t, seen, sequences(client.Resume(t.Context(), run.SessionID(), "", 0), ignore))
}

func ignore(*handoff.Event) {}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %#v, want %#v", got, want)
	}
}

func contains(t *testing.T, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Fatalf("%q lacks %q", text, part)
	}
}
