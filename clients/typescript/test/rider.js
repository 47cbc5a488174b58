// Follows one run for clients/tests/test_replicas.py, and reports what it saw.
import { Client } from "handoff-client";

let calls = 0;
const order_status = {
  description: "Says where an order is.",
  parameters: { type: "object", properties: { number: { type: "integer" } } },
  run() {
    calls += 1;
    return "shipped";
  },
};
const target = { case: "blueprint", value: { name: "helper", body: { case: "llm", value: { instruction: "Help." } } } };
const run = new Client({ silenceTimeoutMs: 2_000 }).run(process.argv[2], { target, tools: { order_status } });
const sequences = [];
for await (const { sequence } of run) sequences.push(Number(sequence));
console.log(JSON.stringify({ sequences, calls, output: (await run.result()).output }));
