"""Holds a tool's result to what survives a JSON round trip."""

from __future__ import annotations

import math
from collections.abc import Iterator

from .errors import MistakeError, show

MAX_DEPTH = 64
# The server reads larger integers as floats, which changes them.
INTEGERS = range(-(2**63), 2**64)
ADVICE = {
    "set": "use sorted(...)",
    "frozenset": "use sorted(...)",
    "bytes": "decode it, or write it to a file",
    "date": "use .isoformat()",
    "datetime": "use .isoformat()",
    "Timestamp": "use .isoformat()",
    "Decimal": "use str(...)",
    "DataFrame": 'use .to_dict("records")',
    "Series": "use .to_dict()",
    "Figure": "save it to a file",
}


def to_json(value: object, path: str = "result", depth: int = 0) -> object:
    """The value as plain JSON data. Tuples and numpy's arrays become lists, and numpy's numbers Python's."""
    if depth > MAX_DEPTH:
        raise MistakeError(f"{path[:60]}... contains itself or is nested more than {MAX_DEPTH} deep")
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            raise refusal(value, path, "it has a lone surrogate") from None
        return value
    if isinstance(value, int):
        if int(value) not in INTEGERS:
            raise MistakeError(f"{path} is an integer of {value.bit_length()} bits, too large for JSON; use str(...)")
        return value
    if isinstance(value, float):
        if not math.isfinite(value):
            raise refusal(value, path, "use None")
        return value
    if isinstance(value, (list, tuple)):
        return [to_json(item, f"{path}[{index}]", depth + 1) for index, item in enumerate(value)]
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):
                raise refusal(key, f"a key of {path}", "keys must be strings")
            to_json(key, f"a key of {path}")
        return {key: to_json(item, f"{path}[{key!r:.60}]", depth + 1) for key, item in value.items()}
    dtype = getattr(value, "dtype", None)
    if type(value).__module__ == "numpy" and getattr(dtype, "kind", None) in tuple("biufUO"):
        return to_json(getattr(value, "tolist")(), path, depth + 1)  # noqa: B009 (numpy may be absent, so it has no type)
    usual = "use list(...)" if isinstance(value, Iterator) else "use dicts, lists, strings, numbers, booleans and None"
    raise refusal(value, path, ADVICE.get(type(value).__name__, usual))


def refusal(value: object, path: str, advice: str) -> MistakeError:
    return MistakeError(f"{path} is {show(value)} ({type(value).__name__}), which JSON cannot carry; {advice}")
