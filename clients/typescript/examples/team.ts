import { Client, type Tool } from "handoff-client";

const orderStatus: Tool = {
  description: "Says where an order is.",
  parameters: { type: "object", properties: { number: { type: "integer" } }, required: ["number"] },
  run: ({ number }: { number: number }) => `order ${number} has shipped`,
};

const client = new Client();
const { sessionId, collectionId } = await client.rpc.collectResources({ skillHubKeywords: ["support"] });
const node = { instruction: "Help the customer.", resources: ["local:support-reply"] };
const { handoffTo, results } = await client.rpc.createAgents({
  sessionId,
  collectionId,
  agents: [{ name: "support", body: { case: "llm", value: node } }],
  handoffTo: "support",
});
if (!handoffTo) throw new Error(JSON.stringify(results));

const run = client.run("Where is order 42?", {
  sessionId,
  target: { case: "agent", value: handoffTo },
  tools: { order_status: orderStatus },
});
for await (const { node, event } of run) {
  if (event.case === "toolCall") console.log(node, "calls", event.value.name);
  if (event.case === "runFinished") console.log(event.value.output);
}
