// Collects resources, creates an agent that binds a skill, and runs it with a tool of this program's.
package main

import (
	"context"
	"fmt"
	"log"

	handoff "example.com/handoff/clients/go"
	"example.com/handoff/clients/go/handoffv1"
)

type order struct {
	Number int `json:"number" jsonschema:"the order's number"`
}

func orderStatus(_ context.Context, order order) (string, error) {
	return fmt.Sprintf("order %d has shipped", order.Number), nil
}

func main() {
	ctx := context.Background()
	client, err := handoff.NewClient(handoff.Config{})
	check(err)
	defer client.Close()

	found, err := client.CollectResources(ctx, &handoffv1.CollectResourcesRequest{SkillHubKeywords: []string{"support"}})
	check(err)
	node := &handoffv1.LlmNode{Instruction: "Help the customer.", Resources: []string{"local:support-reply"}}
	created, err := client.CreateAgents(ctx, &handoffv1.CreateAgentsRequest{
		SessionId:    found.SessionId,
		CollectionId: found.CollectionId,
		Agents:       []*handoffv1.AgentBlueprint{{Name: "support", Body: &handoffv1.AgentBlueprint_Llm{Llm: node}}},
		HandoffTo:    "support",
	})
	check(err)
	if created.HandoffTo == "" {
		log.Fatal(created.Results)
	}

	run := client.Run(ctx, &handoffv1.StartRun{
		SessionId: found.SessionId,
		Target:    &handoffv1.StartRun_Agent{Agent: created.HandoffTo},
		Message:   "Where is order 42?",
	}, handoff.NewTool("order_status", "Says where an order is.", orderStatus))
	for event, err := range run.Events() {
		check(err)
		if call := event.GetToolCall(); call != nil {
			fmt.Println(event.Node, "calls", call.Name)
		} else if finished := event.GetRunFinished(); finished != nil {
			fmt.Println(finished.Output)
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
