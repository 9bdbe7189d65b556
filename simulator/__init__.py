"""Simulated rooms, which stand in for real microphones."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from simulator.offline import Simulation, simulate

__all__ = ["Simulation", "simulate"]


def __getattr__(name: str) -> Any:
    # Late, because pyroomacoustics takes a second to import and reading a scene does not need it.
    if name in __all__:
        return getattr(import_module("simulator.offline"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
