"""A server on the official SDK, with tools that misbehave on request. It leaves marks in its working folder."""

import base64
import os
import signal
import subprocess
import time
from pathlib import Path

import anyio
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, ImageContent, TextContent, ToolAnnotations

server = MCPServer("workshop")


@server.tool(name="who.am-i")
def who_am_i():
    return {"pid": os.getpid(), "environment": dict(os.environ)}


@server.tool()
def draw():
    return ["Here it is.", Image(data=b"\x89PNG picture", format="png")]


@server.tool()
def read_twice() -> CallToolResult:
    """Answers as the official filesystem server does, with every part also in the structured content."""
    data = base64.b64encode((Path(__file__).parent.parent / "files/red.png").read_bytes()).decode()
    parts = [TextContent(type="text", text="A walrus."), ImageContent(type="image", data=data, mime_type="image/png")]
    structured = {"content": [part.model_dump(by_alias=True, exclude_none=True) for part in parts]}
    return CallToolResult(content=parts, structured_content=structured)


@server.tool()
def refuse():
    raise ToolError(f"the key {os.environ['WORKSHOP_KEY']} has expired")


@server.tool()
def die():
    os._exit(1)


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def die_once():
    if not Path("died").exists():
        Path("died").touch()
        os._exit(1)
    return "survived"


@server.tool()
async def freeze():
    time.sleep(600)


@server.tool()
async def wait():
    Path("waiting").touch()
    try:
        await anyio.sleep(600)
    finally:
        Path("cancelled").touch()


@server.tool()
async def start_stubborn_child():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    return {"pid": subprocess.Popen(["sleep", "600"]).pid}


@server.tool()
async def learn(context: Context):
    server.add_tool(lambda: "new", name="learnt")
    await context.session.send_tool_list_changed()


server.run()
