// Asks the hosted coordinator a question and prints the answer as it is written.
package main

import (
	"context"
	"log"
	"os"

	handoff "example.com/handoff/clients/go"
	"example.com/handoff/clients/go/handoffv1"
)

func main() {
	client, err := handoff.NewClient(handoff.Config{})
	if err == nil {
		_, err = client.Run(context.Background(), &handoffv1.StartRun{Message: "Why is the sky blue?"}).WriteTo(os.Stdout)
	}
	if err != nil {
		log.Fatal(err)
	}
}
