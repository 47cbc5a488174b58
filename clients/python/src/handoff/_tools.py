"""Turns ordinary functions into client tools and approvers."""

import asyncio
import inspect
import json
from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import pydantic
import pydantic_core

from handoff import v1

Approver = Callable[[v1.ApprovalRequest], bool | str | Awaitable[bool | str]]
"""Returns True to approve. False refuses, and so does a string, which the model is given as the reason."""

# Whatever ends a handler must become an answer, or the run would wait for ever.
_FAILURES = (Exception, SystemExit, asyncio.CancelledError)


@dataclass(frozen=True)
class CallInfo:
    """The call that a tool or an approver serves.

    The three ids together name it for good: they are the same if another process is asked again after a crash.
    """

    session_id: str
    run_id: str
    node: str
    call_id: str


# Each handler runs in a thread or task with a context of its own.
_current_call: ContextVar[CallInfo] = ContextVar("handoff_call")


def current_call() -> CallInfo:
    """Inside a tool or an approver, the call that it serves. Elsewhere it raises LookupError."""
    return _current_call.get()


class Tool:
    """A function that models may call. Its type hints give the parameters, and its docstring the description.

    A plain function will do wherever a tool is expected; this is for giving it another name or description.
    """

    def __init__(self, function: Callable[..., Any], *, name: str | None = None, description: str | None = None):
        self._arguments: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(function)
        self.definition = v1.ToolDefinition(
            name=name or function.__name__,
            description=description or inspect.getdoc(function) or "",
            parameters_json=json.dumps(self._arguments.json_schema()),
        )

    def _call(self, arguments_json: str) -> Any:
        # Validating against a function's adapter calls the function.
        return self._arguments.validate_json(arguments_json)


class Handlers:
    """Answers a run's tool calls and approval requests. A handler's exception goes to the model."""

    def __init__(self, tools: Iterable[Tool | Callable[..., Any]], approve: Approver | None) -> None:
        wrapped = [tool if isinstance(tool, Tool) else Tool(tool) for tool in tools]
        self.definitions = [tool.definition for tool in wrapped]
        self._tools = {tool.definition.name: tool for tool in wrapped}
        self._approve = approve or (lambda _: "the caller has no approver")

    def answer(self, event: v1.RunHandoffResponse, call: CallInfo) -> v1.RunHandoffRequest:
        _current_call.set(call)
        try:
            outcome = self._call(event)
            return _answer(event, asyncio.run(outcome) if inspect.iscoroutine(outcome) else outcome)
        except _FAILURES as error:
            return _failure(event, error)

    async def answer_async(self, event: v1.RunHandoffResponse, call: CallInfo) -> v1.RunHandoffRequest:
        _current_call.set(call)
        try:
            # A plain function must not hold the loop; an async one only makes its coroutine in the thread.
            outcome = await asyncio.to_thread(self._call, event)
            return _answer(event, await outcome if inspect.isawaitable(outcome) else outcome)
        except _FAILURES as error:
            return _failure(event, error)

    def _call(self, event: v1.RunHandoffResponse) -> Any:
        if event.HasField("approval_request"):
            return self._approve(event.approval_request)
        if event.tool_call.name not in self._tools:
            raise LookupError(f"the caller has no tool named {event.tool_call.name}")
        return self._tools[event.tool_call.name]._call(event.tool_call.arguments_json)


def _answer(event: v1.RunHandoffResponse, outcome: Any) -> v1.RunHandoffRequest:
    if event.HasField("approval_request"):
        reason = outcome if isinstance(outcome, str) else ""
        approval = v1.Approval(call_id=event.approval_request.call_id, approved=outcome is True, reason=reason)
        return v1.RunHandoffRequest(approval=approval)
    result_json = pydantic_core.to_json(outcome, inf_nan_mode="null").decode()
    return v1.RunHandoffRequest(tool_result=v1.ToolResult(call_id=event.tool_call.call_id, result_json=result_json))


def _failure(event: v1.RunHandoffResponse, error: BaseException) -> v1.RunHandoffRequest:
    message = f"{type(error).__name__}: {error}".encode(errors="replace").decode()
    if event.HasField("approval_request"):
        return _answer(event, message)
    request = _answer(event, {"error": message})
    request.tool_result.is_error = True
    return request
