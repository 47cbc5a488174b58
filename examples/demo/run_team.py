"""Takes the team in team.txtpb through CollectResources, CreateAgents and RunHandoff, and shows each step."""

import re
import sys
from pathlib import Path

import grpc
from google.protobuf import text_format

from handoff import Client, RunError, v1


def show(text: str, end: str = "\n") -> None:
    # A model's text must not steer the terminal.
    print(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text), end=end, flush=True)


def main(client: Client, message: str) -> None:
    found = client.stub.CollectResources(v1.CollectResourcesRequest())
    show(f"CollectResources: {', '.join(resource.ref for resource in found.resources)}")

    team = text_format.Parse(Path(__file__).with_name("team.txtpb").read_bytes(), v1.AgentBlueprint())
    created = client.stub.CreateAgents(
        v1.CreateAgentsRequest(
            session_id=found.session_id, collection_id=found.collection_id, agents=[team], handoff_to=team.name
        )
    )
    if not created.handoff_to:
        raise SystemExit(f"error: the team has problems:\n{created.results[0]}")
    show(f"CreateAgents: {created.handoff_to}")

    show(f"RunHandoff: {message}")
    run = client.run(message, session_id=found.session_id, agent=created.handoff_to)
    speakers = {node.id for node in team.graph.nodes if node.HasField("llm")}
    for event in run:
        if event.HasField("node_started") and event.node in speakers:
            show(f"\n[{event.node}]")
        elif event.HasField("text_delta"):
            show(event.text_delta.text, end="")
        elif event.HasField("tool_call"):
            show(f"(calls {event.tool_call.name} {event.tool_call.arguments_json})")
        elif event.HasField("node_retrying"):
            show(f"\n(starts again: {event.node_retrying.reason})")
        elif event.HasField("node_finished") and event.node in speakers:
            show("")
    usage = run.result().usage
    show(f"\nCompleted: {usage.model_calls} model calls, {usage.input_tokens} tokens in, {usage.output_tokens} out.")


if __name__ == "__main__":
    try:
        with Client() as connection:
            main(connection, sys.argv[1])
    except RunError as error:
        sys.exit(f"error: {error}")
    except grpc.RpcError as error:
        sys.exit(f"error: {error.details()}")
    except KeyboardInterrupt:
        sys.exit(130)
