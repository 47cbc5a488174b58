"""Describes the interpreter. It runs once, unconfined, and never sees a tool's code."""

from __future__ import annotations

import compileall
import json
import os
import sys


def distributions() -> list[str]:
    """Read from the names of their folders, which is many times quicker than `importlib.metadata`."""
    entries = [entry for folder in sys.path if os.path.isdir(folder) for entry in os.listdir(folder)]
    stems = [os.path.splitext(entry)[0] for entry in entries if entry.endswith((".dist-info", ".egg-info"))]
    return sorted({stem.partition("-")[0].replace("_", "-").lower() for stem in stems})


def main() -> None:
    # Workers cannot write here, so each would compile this package again.
    compileall.compile_dir(os.path.dirname(__file__), quiet=2)
    facts = {
        "executable": sys.executable,
        "version": sys.version.split()[0],
        "prefixes": sorted({sys.prefix, sys.base_prefix, sys.exec_prefix, sys.base_exec_prefix}),
        "import_paths": sys.path,
        "packages": distributions(),
    }
    print(json.dumps(facts))
