"""Shapes of arguments. Each has a JSON Schema, and a reader that checks a JSON value and converts it.

Schemas are flat, since some providers refuse `$ref`, `oneOf`, `const` and a list of types.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable
from typing import Any, NamedTuple

from .errors import MistakeError, show
from .results import to_json

Schema = dict[str, Any]
JSON_TYPES: dict[type, str] = {bool: "boolean", int: "integer", float: "number", str: "string"}


class Shape(NamedTuple):
    schema: Schema
    read: Callable[[Any, str], object]
    """Takes a value and its path, and raises `MistakeError` if the value does not fit."""
    nullable: bool = False


class Field(NamedTuple):
    shape: Shape
    required: bool
    description: str = ""
    default: object = None


ANYTHING = Shape({}, lambda value, _path: value, nullable=True)


def mismatch(value: object, path: str, expected: str) -> MistakeError:
    return MistakeError(f"{path} must be {expected}, not {json.dumps(value, ensure_ascii=False):.80}")


def scalar(kind: type) -> Shape:
    def read(value: object, path: str) -> object:
        if type(value) is kind:
            return value
        if kind is float and type(value) is int:
            return float(value)
        if kind is int and type(value) is float and value.is_integer():
            if abs(value) > 2**53:
                raise MistakeError(f"{path} is {value}, too large an integer for JSON to carry exactly")
            return int(value)
        raise mismatch(value, path, f"{'an' if kind is int else 'a'} {JSON_TYPES[kind]}")

    return Shape({"type": JSON_TYPES[kind]}, read)


def parsed_text(parse: Callable[[str], object], expected: str) -> Shape:
    def read(value: object, path: str) -> object:
        if isinstance(value, str):
            with contextlib.suppress(ValueError, ArithmeticError):
                return parse(value)
        raise mismatch(value, path, f"a string with {expected}")

    return Shape({"type": "string", "description": expected}, read)


def choice(options: list[tuple[object, object]]) -> Shape:
    """Each option is a JSON value and what the function gets for it."""
    values = [value for value, _ in options if value is not None]
    kinds = {type(value) for value in values}
    if not kinds or not kinds.issubset(JSON_TYPES):
        raise MistakeError(f"the choices {show(values)} are not all strings, numbers or booleans")

    def read(value: object, path: str) -> object:
        for option, meaning in options:
            if option == value and isinstance(option, bool) == isinstance(value, bool):
                return meaning
        raise mismatch(value, path, f"one of {json.dumps(values, ensure_ascii=False):.400}")

    schema: Schema = {"type": JSON_TYPES[kinds.pop()]} if len(kinds) == 1 else {}
    return Shape({**schema, "enum": values}, read, nullable=len(values) < len(options))


def either(shapes: list[Shape]) -> Schema:
    distinct = list({json.dumps(shape.schema): shape.schema for shape in shapes}.values())
    if not distinct or {} in distinct:
        return {}
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def union(members: list[Shape], *, nullable: bool) -> Shape:
    def read(value: object, path: str) -> object:
        if value is None and nullable:
            return None
        reasons = []
        for member in members:
            try:
                return member.read(value, path)
            except MistakeError as error:
                reasons.append(str(error))
        raise MistakeError(", or ".join(reasons))

    return Shape(either(members), read, nullable)


def array(item: Shape, build: Callable[[list[object]], object]) -> Shape:
    def read(value: object, path: str) -> object:
        if not isinstance(value, list):
            raise mismatch(value, path, "an array")
        return build([item.read(element, f"{path}[{index}]") for index, element in enumerate(value)])

    unique = {"uniqueItems": True} if build in (set, frozenset) else {}
    return Shape({"type": "array", "items": item.schema, **unique}, read)


def fixed_array(items: list[Shape]) -> Shape:
    def read(value: object, path: str) -> object:
        if not isinstance(value, list) or len(value) != len(items):
            raise mismatch(value, path, f"an array of {len(items)} items")
        return tuple(item.read(value[index], f"{path}[{index}]") for index, item in enumerate(items))

    return Shape({"type": "array", "items": either(items), "minItems": len(items), "maxItems": len(items)}, read)


def mapping(key: Shape, item: Shape) -> Shape:
    if key.schema.get("type") != "string" and key.schema:
        raise MistakeError("JSON has only strings as keys; use dict[str, ...]")

    def read(value: object, path: str) -> object:
        if not isinstance(value, dict):
            raise mismatch(value, path, "an object")
        return {key.read(name, f"a key of {path}"): item.read(each, f"{path}.{name}") for name, each in value.items()}

    return Shape({"type": "object", **({"additionalProperties": item.schema} if item.schema else {})}, read)


def record(fields: dict[str, Field], build: Callable[..., object]) -> Shape:
    """An object with known fields. Its reader reports every field that is wrong."""

    def read(value: object, path: str) -> object:
        if not isinstance(value, dict):
            raise mismatch(value, path or "the arguments", "an object")
        prefix = f"{path}." if path else ""
        problems = []
        values = {}
        for name, field in fields.items():
            # Models write null for "leave it out".
            if value.get(name) is not None or (name in value and field.shape.nullable):
                try:
                    values[name] = field.shape.read(value[name], prefix + name)
                except MistakeError as error:
                    problems.append(str(error))
            elif field.required and field.shape.schema and field.shape.nullable:
                values[name] = None
            elif field.required:
                problems.append(f"{prefix}{name} is required")
        if unknown := [prefix + name for name in value if name not in fields]:
            problems.append(f"{', '.join(unknown):.200} is unknown (there are: {', '.join(fields) or 'none'})")
        if problems:
            raise MistakeError("; ".join(problems))
        try:
            return build(**values)
        except (ValueError, TypeError) as error:
            raise MistakeError(f"{path} is not valid: {error!s:.400}") from None

    schema: Schema = {"type": "object", "properties": {name: field_schema(field) for name, field in fields.items()}}
    optional = {name for name, field in fields.items() if field.shape.schema and field.shape.nullable}
    if required := [name for name, field in fields.items() if field.required and name not in optional]:
        schema["required"] = required
    return Shape(schema, read)


def field_schema(field: Field) -> Schema:
    schema = dict(field.shape.schema)
    if field.description:
        form = schema.get("description")
        schema["description"] = f"{field.description} ({form})" if form else field.description
    if not field.required and field.default is not None:
        # A default that JSON cannot carry still applies; the model is just not shown it.
        with contextlib.suppress(MistakeError):
            schema["default"] = to_json(field.default)
    return schema
