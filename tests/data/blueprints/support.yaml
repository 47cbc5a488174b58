name: support
task: Answer the customer's message.
root_node: flow
nodes:
  - id: flow
    type: workflow
    edges:
      - {from: START, to: triage}
      - {from: triage, to: fix, route: bug}
      - {from: triage, to: reply, route: __DEFAULT__}
  - id: triage
    type: llm
    instruction: Choose the route bug if the message reports a fault.
  - id: fix
    type: loop
    children: [draft, review]
    max_iterations: 2
    output_node: draft
  - id: draft
    type: llm
    instruction: |
      Write the steps that work around the fault.
      Keep them short.
  - id: review
    type: llm
    instruction: Check the steps. Call exit_loop if they are complete, or say what is missing.
  - id: reply
    type: llm
    instruction: Answer briefly and kindly.
