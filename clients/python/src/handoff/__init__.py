"""A client for handoff, the gRPC service for agent delegation. The API's messages are in `handoff.v1`."""

from handoff._async_client import AsyncClient, AsyncRun
from handoff._channel import Tls
from handoff._client import Client, Run
from handoff._progress import RunError
from handoff._tools import CallInfo, Tool, current_call

__all__ = ["AsyncClient", "AsyncRun", "CallInfo", "Client", "Run", "RunError", "Tls", "Tool", "current_call"]
