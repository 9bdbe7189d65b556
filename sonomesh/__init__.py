"""Locate sounds in a room from networked microphones, on 1% of raw audio's bytes.

The public names are listed in `__init__.pyi`, where editors and type checkers read them too. Each
is imported on first use, because a node runs this file as well and must stay small.
"""

import ast
from importlib import import_module
from pathlib import Path
from typing import Any

from sonomesh.shadowing import refuse_shadowed

refuse_shadowed("protocol", "node", "fusion_center")  # the others matter only when they are used

_MODULES = {
    alias.name: statement.module
    for statement in ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    if isinstance(statement, ast.ImportFrom) and statement.module
    for alias in statement.names
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'sonomesh' has no attribute {name!r}")
    refuse_shadowed(_MODULES[name])
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
