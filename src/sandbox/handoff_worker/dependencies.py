"""Checks requirements against the installed distributions. Nothing is ever installed."""

from __future__ import annotations

import contextlib
import importlib
import importlib.metadata
import re
import sys
from typing import Any

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")


def unmet(text: str) -> str | None:
    """Why a requirement is not met, if it is not."""
    parse = requirement_parser()
    if parse is None:
        name = NAME.match(text.strip())
        if name and name[0] == text.strip():
            return None if version_of(name[0]) else missing(name[0])
        return f"{text!r} cannot be checked, since the server's Python lacks 'packaging'; give the name alone"
    try:
        requirement = parse(text.strip())
        if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
            return None
    except ValueError:
        return f"{text!r} is not a requirement such as 'pandas' or 'pandas>=2'"
    version = version_of(requirement.name)
    if version is None:
        return missing(requirement.name)
    if not requirement.specifier.contains(version, prereleases=True):
        return f"{requirement.name} {version} is installed, which does not satisfy {text!r}"
    return None


def requirement_parser() -> Any:
    for module in ("packaging.requirements", "pip._vendor.packaging.requirements"):
        with contextlib.suppress(ImportError):
            return importlib.import_module(module).Requirement
    return None


def version_of(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def missing(name: str) -> str:
    if name in getattr(sys, "stdlib_module_names", ()):
        return f"{name} is in the standard library; leave it out of dependencies"
    return f"{name} is not installed, and nothing can be installed; use the packages in capabilities, or none"
