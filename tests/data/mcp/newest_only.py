"""The makers' time server behind a filter that refuses the `initialize` handshake, as a 2026-07-28 server may."""

import json
import subprocess
import sys

first = sys.stdin.readline()
request = json.loads(first)
if request["method"] == "initialize":
    error = {"code": -32601, "message": "Method not found"}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "error": error}), flush=True)
    sys.stdin.read()
else:
    with subprocess.Popen(
        [sys.executable, "-m", "mcp_server_time"], stdin=subprocess.PIPE, text=True, bufsize=1
    ) as server:
        server.stdin.write(first)
        server.stdin.writelines(sys.stdin)
