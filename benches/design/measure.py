"""Gives varied requests to the coordinator, and prints how good the teams are that it designs. No team is run."""

import argparse
import os
import queue
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import grpc
import tomllib

from handoff import Client, v1

FOLDER = Path(__file__).resolve().parent
SHAPES = ["none", "single", "steps", "parts", "review"]
SKILLS = [FOLDER / "skills", FOLDER.parents[1] / "examples/skills"]


@dataclass
class Request:
    number: int
    text: str
    shapes: list[str]
    skill: str = ""
    unseen: bool = False


@dataclass
class Design:
    # "none" if the coordinator answered by itself, and "" if the run failed.
    shape: str = ""
    skills: set[str] = field(default_factory=set)
    nodes: list[str] = field(default_factory=list)
    retries: int = 0
    error: str = ""
    usage: v1.Usage = field(default_factory=v1.Usage)
    seconds: float = 0

    def fits(self, request: Request) -> bool:
        return self.shape in request.shapes

    def binds_rightly(self, request: Request) -> bool:
        return bool(self.shape) and self.skills == ({f"local:{request.skill}"} if request.skill else set())


def llm_nodes(team: v1.AgentBlueprint) -> dict[str, v1.LlmNode]:
    if team.HasField("llm"):
        return {team.name: team.llm}
    return {node.id: node.llm for node in team.graph.nodes if node.HasField("llm")}


def has_cycle(edges: list[v1.Edge]) -> bool:
    """Edges that lead to no further edge are removed until none is left, or only cycles."""
    sources = {edge.from_node for edge in edges}
    kept = [edge for edge in edges if edge.to_node in sources]
    return bool(kept) and (len(kept) == len(edges) or has_cycle(kept))


def shape_of(team: v1.AgentBlueprint) -> str:
    if len(llm_nodes(team)) == 1:
        return "single"
    kinds = {node.WhichOneof("kind") for node in team.graph.nodes}
    edges = [edge for node in team.graph.nodes for edge in node.workflow.edges]
    if "loop" in kinds or has_cycle(edges):
        return "review"
    always_taken = Counter(edge.from_node for edge in edges if not edge.routes)
    if "parallel" in kinds or any(count > 1 for count in always_taken.values()):
        return "parts"
    return "steps"


def try_to_create(client: Client, session_id: str, arguments_json: str) -> v1.AgentBlueprint | None:
    """Makes the coordinator's call from outside its run, so that a sound team is created but does not start."""
    call = v1.CallToolRequest(session_id=session_id, name="create_agents", arguments_json=arguments_json)
    target = client.stub.CallTool(call).handoff_to
    agents = client.stub.GetSession(v1.GetSessionRequest(session_id=session_id)).agents
    return next((agent for agent in agents if agent.name == target), None)


def design(client: Client, request: Request) -> Design:
    found, session_id, began = Design(), "", time.monotonic()
    requests: queue.SimpleQueue[v1.RunHandoffRequest | None] = queue.SimpleQueue()
    start = v1.StartRun(message=request.text, require_approval=["create_agents"], budget=v1.Budget(max_model_calls=12))
    requests.put(v1.RunHandoffRequest(start=start))
    try:
        for event in client.stub.RunHandoff(iter(requests.get, None)):
            if event.HasField("run_started"):
                session_id = event.run_started.session_id
            elif not found.shape and (event.HasField("node_retrying") or event.tool_result.is_error):
                found.retries += 1
            elif event.HasField("approval_request"):
                call = event.approval_request
                team = try_to_create(client, session_id, call.arguments_json)
                if team is None:
                    # The run's own call is refused in the same words, and the coordinator can correct it.
                    requests.put(v1.RunHandoffRequest(approval=v1.Approval(call_id=call.call_id, approved=True)))
                    continue
                nodes = llm_nodes(team)
                found.shape = shape_of(team)
                found.skills = {ref for node in nodes.values() for ref in node.resources if ref.startswith("local:")}
                found.nodes = [f"{name} {list(node.resources)}: {node.instruction!r}" for name, node in nodes.items()]
                requests.put(v1.RunHandoffRequest(cancel=v1.Cancel()))
            elif event.HasField("run_finished"):
                found.usage = event.run_finished.usage
                if event.run_finished.state == v1.RUN_STATE_COMPLETED:
                    found.shape = "none"
                elif not found.shape:
                    found.error = event.run_finished.error.message
    finally:
        requests.put(None)
    found.seconds = time.monotonic() - began
    return found


def show(request: Request, found: Design, verbose: bool) -> None:
    faults = [f"failed: {found.error!r}"] if not found.shape else []
    if found.shape and not found.fits(request):
        faults.append(f"should be {request.shapes[-1]}")
    if found.shape and not found.binds_rightly(request):
        faults.append(f"bound {', '.join(sorted(found.skills)) or 'no skill'}")
    verdict = f"  ✗ {'; '.join(faults)}" if faults else ""
    print(
        f"{request.number:>2} {found.shape or '-':<6} {found.seconds:5.1f} s  {request.text[:60]}{verdict}", flush=True
    )
    for node in found.nodes if verbose else []:
        print(f"     {node}", flush=True)


def summarise(title: str, results: list[tuple[Request, Design]]) -> None:
    if not results:
        return
    designs = [found for _, found in results]
    scores = {
        "sound": [bool(found.shape) for found in designs],
        "with no retry": [bool(found.shape) and not found.retries for found in designs],
        "fitting shape": [found.fits(request) for request, found in results],
        "right skill": [found.binds_rightly(request) for request, found in results if request.skill],
        "no needless skill": [found.binds_rightly(request) for request, found in results if not request.skill],
    }
    print(f"\n{title}")
    for name, marks in scores.items():
        print(f"  {name:<18} {sum(marks)} of {len(marks)}")
    calls, read, written, seconds = (
        sum(column) / len(designs)
        for column in zip(
            *((d.usage.model_calls, d.usage.input_tokens, d.usage.output_tokens, d.seconds) for d in designs),
            strict=True,
        )
    )
    print(f"  {'mean':<18} {calls:.1f} model calls, {read:.0f} tokens in, {written:.0f} out, {seconds:.1f} s")


@contextmanager
def serving(handoff: str, designer: str | None) -> Iterator[str]:
    """Starts a server on the user's model settings, and gives its address."""
    variables = os.environ | {"HANDOFF_SKILL_HUB_URL": "off", "HANDOFF_LOG": "warn"}
    if designer:
        variables["HANDOFF_DESIGNER"] = designer
    command = [handoff, "serve", "--listen", "127.0.0.1:0", "--store", "memory"]
    command += [f"--skills-dir={folder}" for folder in SKILLS]
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as server:
        try:
            line = server.stdout.readline() if server.stdout else ""
            if not line.startswith("listening on "):
                sys.exit("error: handoff did not start; the cause is above")
            yield line.split()[-1]
        finally:
            server.kill()


def read_requests(path: Path) -> list[Request]:
    try:
        listed = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("requests", [])
        requests = [Request(number, **fields) for number, fields in enumerate(listed, 1)]
    except (OSError, ValueError, TypeError) as error:
        sys.exit(f"error: {path}: {error}")
    if not requests:
        sys.exit(f"error: {path} has no list named requests")
    for request in requests:
        if not isinstance(request.text, str) or not request.shapes or any(s not in SHAPES for s in request.shapes):
            sys.exit(f"error: {path}: request {request.number} needs a text, and a list of shapes from {SHAPES}")
    return requests


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/run design", description=__doc__)
    parser.add_argument("numbers", nargs="*", type=int, metavar="NUMBER", help="only these requests")
    parser.add_argument(
        "--only", choices=["seen", "unseen"], help="only those that the questions were tuned on, or not"
    )
    parser.add_argument("--requests", default=FOLDER / "requests.toml", metavar="FILE", help="default: %(default)s")
    parser.add_argument("--designer", choices=["tools", "guided"], help="default: HANDOFF_DESIGNER")
    parser.add_argument("--verbose", action="store_true", help="print each team's members")
    parser.add_argument("--handoff", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--invoked-in", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    requests = read_requests(arguments.invoked_in / arguments.requests)
    if any(not 1 <= number <= len(requests) for number in arguments.numbers):
        parser.error(f"the requests are numbered from 1 to {len(requests)}")
    if arguments.numbers:
        requests = [request for request in requests if request.number in arguments.numbers]
    if arguments.only:
        requests = [request for request in requests if request.unseen == (arguments.only == "unseen")]

    results = []
    with serving(arguments.handoff, arguments.designer) as address, Client(address) as client:
        for request in requests:
            results.append((request, design(client, request)))
            show(*results[-1], arguments.verbose)
    summarise("All requests", results)
    unseen = [(request, found) for request, found in results if request.unseen]
    if len(unseen) < len(results):
        summarise("Those that the guided questions were not tuned on", unseen)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except grpc.RpcError as error:
        sys.exit(f"error: {error.details()}")
    except KeyboardInterrupt:
        sys.exit(130)
