"""Locate sounds in a room from networked microphones, on 1% of raw audio's bytes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from binaural_robot.robot import Robot as Robot
    from protocol.codec.encoding import Encoding as Encoding
    from protocol.errors import InputError as InputError
    from simulator.offline import simulate as simulate
    from sonomesh.api import locate as locate
    from sonomesh.api import survey as survey
    from sonomesh.api import track as track
    from sonomesh.presets import Preset as Preset

# Imported on first use: a node runs this file too, and must stay small.
_HOMES = {
    "Encoding": "protocol.codec.encoding",
    "InputError": "protocol.errors",
    "Preset": "sonomesh.presets",
    "Robot": "binaural_robot.robot",
    "locate": "sonomesh.api",
    "simulate": "simulator.offline",
    "survey": "sonomesh.api",
    "track": "sonomesh.api",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sonomesh' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
