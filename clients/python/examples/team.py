from handoff import Client, v1


def order_status(number: int) -> str:
    """Says where an order is."""
    return f"order {number} has shipped"


with Client() as client:
    found = client.stub.CollectResources(v1.CollectResourcesRequest(skill_hub_keywords=["support"]))
    node = v1.LlmNode(instruction="Help the customer.", resources=["local:support-reply"])
    created = client.stub.CreateAgents(
        v1.CreateAgentsRequest(
            session_id=found.session_id,
            collection_id=found.collection_id,
            agents=[v1.AgentBlueprint(name="support", llm=node)],
            handoff_to="support",
        )
    )
    if not created.handoff_to:
        raise SystemExit(created.results)

    run = client.run("Where is order 42?", session_id=found.session_id, agent=created.handoff_to, tools=[order_status])
    for event in run:
        if event.HasField("tool_call"):
            print(event.node, "calls", event.tool_call.name)
    print(run.result().output)
