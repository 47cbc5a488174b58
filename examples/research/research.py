"""The coordinator has a team research a question, gets the report back, and writes the answer from it.

handoff serve --knowledge-dir docs --teams-dir examples/research
python examples/research/research.py "What do I need to know before I run this in production?"
"""

import sys

from handoff import Client

REQUEST = "Have this researched. Then read the report, and tell me the three things that matter most."

with Client() as client:
    run = client.run(f"{sys.argv[1]}\n\n{REQUEST}")
    for event in run:
        if event.handoff.return_result:
            print(f"{event.handoff.blueprint.name} works for the coordinator", file=sys.stderr)
        elif event.HasField("map_started"):
            print(f"{event.map_started.item_count} topics", file=sys.stderr)
        elif event.HasField("warning"):
            print(f"warning: {event.warning.message}", file=sys.stderr)
    print(run.output())
