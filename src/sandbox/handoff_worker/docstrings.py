"""Finds the descriptions of parameters in Google, NumPy and Sphinx docstrings."""

from __future__ import annotations

import inspect
import re

SPHINX = re.compile(r":param\s+(?:[^:]*\s)?(\w+)\s*:(.*)")
GOOGLE = re.compile(r"(?:[-*]\s+)?`?(\w+)`?\s*(?:\(.*?\))?\s*[:\uff1a](.*)")
NUMPY = re.compile(r"(\w+)(?:\s*:.*)?()")
PARAMETER_HEADINGS = ("parameters", "other parameters", "attributes")


def descriptions(docstring: str | None) -> dict[str, str]:
    """Every `name: text` entry. The caller picks the names that are parameters."""
    lines = inspect.cleandoc(docstring or "").splitlines()
    found: dict[str, str] = {}
    pattern: re.Pattern[str] | None = GOOGLE
    for index, line in enumerate(lines):
        following = lines[index + 1 :]
        if following and following[0].strip().startswith("---"):
            pattern = NUMPY if line.strip().lower() in PARAMETER_HEADINGS else None
        elif entry := SPHINX.fullmatch(line.strip()) or (pattern and pattern.fullmatch(line.strip())):
            words = [entry[2]]
            for more in following:
                if indent(more) <= indent(line):
                    break
                words.append(more)
            if text := " ".join(" ".join(words).split()):
                found.setdefault(entry[1], text)
    return found


def indent(line: str) -> int:
    return len(line) - len(line.lstrip())
