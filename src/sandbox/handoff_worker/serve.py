"""A worker's loop: one line of JSON in, one line out."""

from __future__ import annotations

import json
import os
from typing import Any

from .errors import explain, printable
from .tool import EntrypointError, Tool


class Worker:
    def __init__(self) -> None:
        self.tool: Tool | None = None

    def answer(self, request: dict[str, Any]) -> dict[str, object]:
        if request["action"] == "try_reading":
            return {"value": can_read(request["path"])}
        if problems := unmet_dependencies(request.get("dependencies", [])):
            return {"faults": problems}
        try:
            self.tool = self.tool or Tool(request["code"], request["entrypoint"])
            if request["action"] == "describe":
                return {"value": self.tool.parameters.schema}
            return {"value": self.tool.call(request["arguments"])}
        except BaseException as error:
            field = "entrypoint" if isinstance(error, EntrypointError) else "code"
            return {"faults": [{"field": field, **explain(error, request["code"])}]}


def can_read(path: str) -> bool:
    try:
        os.listdir(path)
    except PermissionError:
        return False
    return True


def unmet_dependencies(requirements: list[str]) -> list[dict[str, str]]:
    if not requirements:
        return []
    from .dependencies import unmet  # It is slow to import.

    return [
        {"field": f"dependencies[{index}]", "message": printable(reason)}
        for index, requirement in enumerate(requirements)
        if (reason := unmet(requirement))
    ]


def main() -> None:
    # The server's socket arrives as standard input. It is moved, so that `input()` and `print()` cannot touch it.
    channel = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    worker = Worker()
    with open(channel, "rb") as requests, open(channel, "wb", closefd=False) as replies:
        for line in requests:
            replies.write(json.dumps(worker.answer(json.loads(line)), ensure_ascii=False).encode() + b"\n")
            replies.flush()
