"""Turns type hints and signatures into shapes."""

from __future__ import annotations

import enum
import inspect
import sys
import types
import typing
from collections import abc
from typing import Any

from . import shapes
from .docstrings import descriptions
from .errors import MistakeError
from .shapes import Field, Shape

SUPPORTED = "str, int, float, bool, list, set, tuple, dict, Literal, Enum, unions, dataclasses or Pydantic models"
ARRAYS: dict[object, abc.Callable[[list[object]], object]] = {
    list: list,
    abc.Sequence: list,
    abc.MutableSequence: list,
    abc.Iterable: list,
    abc.Collection: list,
    set: set,
    abc.Set: set,
    frozenset: frozenset,
}
# These are known by name, so that a worker need not import them before a tool does.
TEXTS = {
    "datetime.date": "a date as YYYY-MM-DD",
    "datetime.datetime": "a date and time as YYYY-MM-DDTHH:MM:SS",
    "datetime.time": "a time as HH:MM:SS",
    "decimal.Decimal": "a decimal number",
    "pathlib.Path": "a file name",
    "uuid.UUID": "a UUID",
}
VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def shape_of(hint: Any, within: tuple[object, ...]) -> Shape:
    """`within` holds the classes that enclose this hint."""
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if hint in (Any, object, inspect.Parameter.empty) or isinstance(hint, typing.TypeVar):
        return shapes.ANYTHING
    if origin is typing.Annotated:
        shape = shape_of(arguments[0], within)
        notes = [note if isinstance(note, str) else getattr(note, "description", None) for note in arguments[1:]]
        text = " ".join(filter(None, notes))
        return shape._replace(schema={**shape.schema, "description": text}) if text else shape
    if origin is typing.Literal:
        return shapes.choice([(getattr(option, "value", option), option) for option in arguments])
    if origin in (typing.Union, getattr(types, "UnionType", typing.Union)):
        members = [shape_of(member, within) for member in arguments if member is not type(None)]
        return shapes.union(members, nullable=len(members) < len(arguments))
    if getattr(origin, "_name", None) in ("Required", "NotRequired"):
        return shape_of(arguments[0], within)
    if hint in within:
        raise MistakeError(f"{hint.__name__} contains itself, which a flat schema cannot express; use dict")
    if type(hint).__name__ == "TypeAliasType":
        return shape_of(hint.__value__, (*within, hint))
    if hasattr(hint, "__supertype__"):
        return shape_of(hint.__supertype__, within)
    if not isinstance(origin, type):
        raise MistakeError(f"{hint!r:.80} is not a type; use {SUPPORTED}")
    if origin is tuple and arguments and arguments[-1] is not ...:
        return shapes.fixed_array([shape_of(item, within) for item in arguments])
    if origin is tuple or origin in ARRAYS:
        return shapes.array(shape_of(arguments[0] if arguments else Any, within), ARRAYS.get(origin, tuple))
    if origin in (dict, abc.Mapping, abc.MutableMapping):
        key, item = arguments or (Any, Any)
        return shapes.mapping(shape_of(key, within), shape_of(item, within))
    return shape_of_class(origin, (*within, hint))


def shape_of_class(kind: Any, within: tuple[object, ...]) -> Shape:
    if kind in shapes.JSON_TYPES:
        return shapes.scalar(kind)
    if expected := TEXTS.get(f"{kind.__module__.partition('.')[0]}.{kind.__name__}"):
        return shapes.parsed_text(getattr(kind, "fromisoformat", kind), expected)
    if issubclass(kind, enum.Enum):
        return shapes.choice([(member.value, member) for member in kind])
    if hasattr(kind, "model_fields"):
        fields = {
            field.alias or name: Field(
                shape_of(field.annotation, within), field.is_required(), field.description or "", field.default
            )
            for name, field in kind.model_fields.items()
        }
    elif hasattr(kind, "__required_keys__"):
        hints = typing.get_type_hints(kind, include_extras=True)
        fields = {name: Field(shape_of(hint, within), name in kind.__required_keys__) for name, hint in hints.items()}
    elif hasattr(kind, "__dataclass_fields__") or hasattr(kind, "_fields"):
        fields = fields_of(kind, within)
    else:
        raise MistakeError(f"{kind.__name__} cannot come from JSON; use {SUPPORTED}")
    return shapes.record(fields, kind)


def fields_of(function: abc.Callable[..., object], within: tuple[object, ...] = ()) -> dict[str, Field]:
    """The parameters of a function or class, other than `*args` and `**kwargs`."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    namespace = getattr(inspect.unwrap(function), "__globals__", vars(module) if module else {})
    texts = descriptions(function.__doc__)
    if isinstance(function, type):
        texts.update(descriptions(vars(function).get("__init__").__doc__))
    fields = {}
    for name, parameter in inspect.signature(function).parameters.items():
        required = parameter.default is parameter.empty
        if parameter.kind in VARIADIC or (name == "tool_context" and not required):
            continue
        try:
            if name == "tool_context":
                raise MistakeError("there is no such object here; remove it, and use the working folder for files")
            holder = types.SimpleNamespace(__annotations__={name: parameter.annotation})
            hint = typing.get_type_hints(holder, namespace, include_extras=True)[name]
            shape = shape_of(hint, within)
        except (MistakeError, NameError, SyntaxError, TypeError, AttributeError) as error:
            raise MistakeError(f"parameter {name}: {error}") from None
        default = parameter.default.value if isinstance(parameter.default, enum.Enum) else parameter.default
        fields[name] = Field(shape, required, texts.get(name, ""), default)
    return fields
