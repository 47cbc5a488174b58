"""Serves the makers' time server over streamable HTTP, behind a key, on the listening socket that is its input."""

import logging
import socket
import sys

import uvicorn
from mcp_server_time.server import create_server
from starlette.responses import Response

logging.basicConfig(level=logging.ERROR)
inner = create_server("UTC").streamable_http_app()


async def app(scope, receive, send):
    allowed = scope["type"] != "http" or (b"authorization", f"Bearer {sys.argv[1]}".encode()) in scope["headers"]
    await (inner if allowed else Response(status_code=401, headers={"WWW-Authenticate": "Bearer"}))(
        scope, receive, send
    )


uvicorn.Server(uvicorn.Config(app, log_level="error")).run(sockets=[socket.socket(fileno=0)])
