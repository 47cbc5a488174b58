// Follows one run for clients/tests/test_replicas.py, and reports what it saw.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"sync/atomic"
	"time"

	handoff "example.com/handoff/clients/go"
	"example.com/handoff/clients/go/handoffv1"
)

type order struct {
	Number int `json:"number"`
}

func main() {
	client, err := handoff.NewClient(handoff.Config{SilenceTimeout: 2 * time.Second})
	check(err)
	defer client.Close()

	var calls atomic.Int32
	tool := handoff.NewTool("order_status", "Says where an order is.", func(context.Context, order) (string, error) {
		calls.Add(1)
		return "shipped", nil
	})
	body := &handoffv1.AgentBlueprint_Llm{Llm: &handoffv1.LlmNode{Instruction: "Help."}}
	target := &handoffv1.StartRun_Blueprint{Blueprint: &handoffv1.AgentBlueprint{Name: "helper", Body: body}}
	run := client.Run(context.Background(), &handoffv1.StartRun{Message: os.Args[1], Target: target}, tool)
	var sequences []uint64
	for event, err := range run.Events() {
		check(err)
		sequences = append(sequences, event.Sequence)
	}
	finished, err := run.Wait()
	check(err)
	report := map[string]any{"sequences": sequences, "calls": calls.Load(), "output": finished.Output}
	check(json.NewEncoder(os.Stdout).Encode(report))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
