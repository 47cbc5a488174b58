"""Errors, worded for the model that has to correct them."""

from __future__ import annotations

import errno
import reprlib

TOOL_FILE = "<tool>"
MAX_MESSAGE = 1000
MAX_FRAMES = 3


class MistakeError(Exception):
    """A fault whose message is complete, so that no traceback is shown."""


def show(value: object) -> str:
    """A short form of any value."""
    return reprlib.repr(value)


def explain(error: BaseException, code: str) -> dict[str, object]:
    """The reply for an exception: its message, the lines of `code` that led to it, and any limit that it met."""
    if isinstance(error, MistakeError):
        return {"message": printable(str(error))}
    if isinstance(error, SystemExit):
        message = f"the code called exit({show(error.code)}); return a value or raise an exception instead"
    else:
        message = f"{type(error).__name__}: {error}".removesuffix(": ")
    numbers = []
    frame = error.__traceback__
    while frame:
        if frame.tb_frame.f_code.co_filename == TOOL_FILE:
            numbers.append(frame.tb_lineno)
        frame = frame.tb_next
    if isinstance(error, SyntaxError) and error.filename == TOOL_FILE and error.lineno:
        message = f"{type(error).__name__}: {error.msg}"
        numbers.append(error.lineno)
    lines = dict(enumerate(code.split("\n"), start=1))
    places = [f"line {number}: {lines.get(number, '').strip()[:200]}" for number in dict.fromkeys(numbers)]
    text = "\n  ".join([message[:MAX_MESSAGE], *places[-MAX_FRAMES:]])
    return {"message": printable(text), "cause": cause_of(error)}


def printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def cause_of(error: BaseException) -> str | None:
    """Libraries wrap what the system refused in errors of their own, so the chain is searched."""
    link: BaseException | None = error
    for _ in range(10):
        if link is None:
            break
        if isinstance(link, MemoryError):
            return "memory"
        if isinstance(link, FileNotFoundError):
            return "missing_file"
        if isinstance(link, OSError):
            if link.errno == errno.EFBIG:
                return "disk"
            if link.errno in (errno.EACCES, errno.EPERM, errno.ENOSYS) or type(link).__name__ == "gaierror":
                return "denied"
        link = link.__cause__ or link.__context__
    return None
