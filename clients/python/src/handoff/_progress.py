"""What a client remembers about a run between connections. It does no I/O, so both clients share it."""

import random
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import grpc

from handoff import v1
from handoff._requests import resume_request
from handoff._tools import CallInfo

Send = Callable[[v1.RunHandoffRequest], object]

# A stream that a proxy resets ends with INTERNAL.
_BROKEN = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.INTERNAL)
# A server that has never answered is more likely a wrong address than a restart.
_FIRST_CONTACT_SECONDS = 5.0


class RunError(Exception):
    """A run ended without an answer: it failed, was cancelled or used up its budget."""

    def __init__(self, finished: v1.RunFinished) -> None:
        super().__init__(finished)
        self.state = finished.state
        self.code = finished.error.code
        self.message = finished.error.message
        self.retryable = finished.error.retryable
        self.usage = finished.usage
        self.warnings = finished.warnings

    def __str__(self) -> str:
        return f"the run ended as {v1.RunState.Name(self.state)}: {self.message}"


class Timeouts(NamedTuple):
    reconnect: float
    silence: float


class Progress:
    def __init__(self, first: v1.RunHandoffRequest, timeouts: Timeouts) -> None:
        ids = first.start if first.HasField("start") else first.resume
        self.session_id, self.run_id = ids.session_id, ids.run_id
        self.sequence = first.resume.after_sequence
        self.finished: v1.RunFinished | None = None
        self._first: v1.RunHandoffRequest | None = first
        self._suspended = False
        self.timeouts = timeouts
        self._broken_since: float | None = None
        self._pause = 0.0
        # Open questions by kind and call id, each with its answer once there is one. Tool threads write here too.
        self._answers: dict[tuple[str, str], v1.RunHandoffRequest | None] = {}
        self._send: Send = lambda _: None
        self._lock = threading.Lock()

    def connect(self, send: Send) -> None:
        """Opens a new stream, to which all answers go from now on."""
        with self._lock:
            send(self._first or resume_request(self.session_id, self.run_id, self.sequence))
            self._send = send

    def accept(self, event: v1.RunHandoffResponse, dispatch: Callable[[v1.RunHandoffResponse], None]) -> bool:
        """Notes an event, dispatches it if it is a new question, and says whether the caller should see it."""
        self._first = None
        # A server that restates its open calls and fails again is not back.
        if event.sequence or event.HasField("heartbeat"):
            self._broken_since = None
        self.sequence = max(self.sequence, event.sequence)
        self.run_id = event.run_started.run_id or self.run_id
        self._suspended = event.HasField("run_suspended")
        if event.HasField("run_finished"):
            self.finished = event.run_finished
        with self._lock:
            if event.HasField("tool_result"):
                self._answers.pop(("tool", event.tool_result.call_id), None)
                self._answers.pop(("approval", event.tool_result.call_id), None)
            question = _question(event)
            if question is not None and not event.answered:
                if question not in self._answers:
                    self._answers[question] = None
                    dispatch(event)
                elif answer := self._answers[question]:
                    # It may have been lost with the last connection.
                    self._send(answer)
        return event.sequence > 0

    def answer(self, event: v1.RunHandoffResponse, answer: v1.RunHandoffRequest) -> None:
        question = _question(event)
        with self._lock:
            if question in self._answers:
                self._answers[question] = answer
                self._send(answer)

    def pause_after(self, error: grpc.RpcError | None) -> float:
        """The seconds to wait before following a stream that ended early with another. Raises if that is no use."""
        if error is None and not self._suspended:
            raise ValueError(f"run {self.run_id} has no events after sequence {self.sequence}")
        now = time.monotonic()
        if self._broken_since is None:
            self._broken_since, self._pause = now, 0.025
        patience = min(self.timeouts.reconnect, _FIRST_CONTACT_SECONDS) if self._first else self.timeouts.reconnect
        if error is not None and (error.code() not in _BROKEN or now - self._broken_since >= patience):
            raise error
        self._pause = min(self._pause * 2, 2.0)
        return self._pause * random.uniform(0.5, 1.0)

    def outcome(self) -> v1.RunFinished:
        assert self.finished is not None
        if self.finished.state != v1.RUN_STATE_COMPLETED:
            raise RunError(self.finished)
        return self.finished


class BaseRun:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    @property
    def session_id(self) -> str:
        """Pass it to the next run to go on with the conversation."""
        return self._progress.session_id

    @property
    def run_id(self) -> str:
        return self._progress.run_id

    @property
    def sequence(self) -> int:
        """The sequence of the last event received, from which another process can resume."""
        return self._progress.sequence

    def _call_info(self, question: v1.RunHandoffResponse) -> CallInfo:
        call_id = question.tool_call.call_id or question.approval_request.call_id
        return CallInfo(self.session_id, self.run_id, question.node, call_id)


def _question(event: v1.RunHandoffResponse) -> tuple[str, str] | None:
    if event.tool_call.client:
        return "tool", event.tool_call.call_id
    if event.HasField("approval_request"):
        return "approval", event.approval_request.call_id
    return None
