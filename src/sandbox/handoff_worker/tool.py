"""One tool's code, loaded."""

from __future__ import annotations

import inspect
import sys
import types
from collections.abc import Awaitable, Callable
from typing import Any

from . import shapes
from .errors import TOOL_FILE, MistakeError
from .hints import fields_of
from .results import to_json


class EntrypointError(MistakeError):
    """The code ran, but has no such function."""


class Tool:
    def __init__(self, code: str, entrypoint: str) -> None:
        module = types.ModuleType("tool")
        # Dataclasses and Pydantic look names up through the module's entry.
        sys.modules[module.__name__] = module
        exec(compile(code.removeprefix("\ufeff"), TOOL_FILE, "exec", dont_inherit=True), vars(module))
        function = vars(module).get(entrypoint)
        if not callable(function):
            names = [name for name, value in vars(module).items() if getattr(value, "__module__", None) == "tool"]
            raise EntrypointError(
                f"the code has no function named {entrypoint} (it defines: {', '.join(names) or 'none'}); "
                "define it, or set entrypoint"
            )
        self.function: Callable[..., object] = function
        self.signature = inspect.signature(function)
        self.parameters = shapes.record(fields_of(function), dict)
        self.run_async: Callable[[Awaitable[object]], object] | None = None

    def call(self, arguments: object) -> object:
        try:
            named: Any = self.parameters.read(arguments, "")
        except MistakeError as error:
            raise MistakeError(f"wrong arguments: {error!s:.2000}") from None
        positional = [
            named.pop(name, parameter.default)
            for name, parameter in self.signature.parameters.items()
            if parameter.kind is parameter.POSITIONAL_ONLY
        ]
        result = self.function(*positional, **named)
        if inspect.isawaitable(result):
            result = self.wait_for(result)
        if isinstance(self.function, type) and hasattr(result, "__dict__"):
            result = vars(result)
        return to_json(result)

    def wait_for(self, result: Awaitable[object]) -> object:
        # One loop serves every call, since globals may hold objects that are bound to it.
        if self.run_async is None:
            import asyncio  # It is slow to import, and most tools never need it.

            self.run_async = asyncio.new_event_loop().run_until_complete
        return self.run_async(result)
