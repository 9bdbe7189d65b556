"""Reads a SOFA file (AES69) of impulse responses, with each source as the listener sees it."""

from pathlib import Path
from typing import Any

import numpy as np

from protocol.arrays import Floats
from protocol.errors import InputError

AHEAD, UP = (1.0, 0.0, 0.0), (0.0, 0.0, 1.0)  # the standard's defaults
LEAST_SINE = 1e-6  # of the angle between the view and up, for them to fix the ears' axis
DECIMALS = 6  # of a degree: the rotation's rounding errors must not split a ring


def read_sofa(path: Path) -> tuple[Floats, Floats, Floats, float]:
    """Positions `(M, 3)`, responses `(M, 2, taps)`, delays `(M, 2)` in samples, and the rate.

    A position is degrees to the left of the nose, degrees up, and metres from the head.
    """
    import h5py  # SOFA is netCDF-4, which is HDF5

    try:
        with h5py.File(path) as file:
            responses = np.array(file["Data.IR"], float)
            if responses.ndim != 3 or responses.shape[1] != 2:
                raise InputError(
                    f"{path} is not a head: give responses of two ears for each direction."
                )
            delays = np.broadcast_to(np.array(file["Data.Delay"], float), responses.shape[:2])
            rate = float(np.ravel(file["Data.SamplingRate"])[0])
            rays, view, up = (np.broadcast_to(v, (len(responses), 3)) for v in _geometry(file))
    except InputError:
        raise
    except (OSError, KeyError, ValueError, IndexError):
        raise InputError(
            f"Cannot read {path} as a head: give a SOFA file of impulse responses."
        ) from None
    if not all(np.isfinite(part).all() for part in (responses, rays)) or not responses.any():
        raise InputError(f"{path} holds silent or damaged responses: give another SOFA file.")
    left = np.cross(up, view)
    if not np.all(_length(left) > LEAST_SINE * _length(up) * _length(view)):
        raise InputError(
            f"{path} does not say how its head is turned: give it a ListenerView and a ListenerUp "
            "at right angles."
        )
    axes = view, left, np.cross(view, left)
    x, y, z = (np.sum(rays * axis, axis=1) / _length(axis) for axis in axes)
    angles = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))])
    return np.column_stack([*angles, _length(rays)]).round(DECIMALS), responses, delays, rate


def _geometry(file: Any) -> tuple[Floats, Floats, Floats]:
    """From the listener to the source, its view and its up: one row, or one for each response."""

    listener, view, up = (file.get(f"Listener{name}") for name in ("Position", "View", "Up"))
    rays = _directions(file["SourcePosition"], "spherical")
    if listener is not None:
        rays = rays - _points(listener)
    # Up shares the view's type, but writers leave it at its cartesian default whatever that is.
    shared = "cartesian" if view is None or np.all(np.array(up) == UP) else _type(view)
    return (
        rays,
        np.array(AHEAD) if view is None else _directions(view),
        np.array(UP) if up is None else _directions(up, shared),
    )


def _directions(variable: Any, usual_type: str = "cartesian") -> Floats:
    """A file that means only a direction may leave its radius at 0."""
    return _points(variable, usual_type, no_radius=1.0)


def _points(variable: Any, usual_type: str = "cartesian", no_radius: float = 0.0) -> Floats:
    rows = np.array(variable, float).reshape(-1, 3)
    if _type(variable, usual_type) == "cartesian":
        return rows
    azimuth, elevation = np.radians(rows[:, :2].T)
    level = np.cos(elevation)
    units = np.c_[level * np.cos(azimuth), level * np.sin(azimuth), np.sin(elevation)]
    return np.asarray(units * np.where(rows[:, 2:] == 0, no_radius, rows[:, 2:]))


def _type(variable: Any, usual: str = "cartesian") -> str:
    return str(np.ravel(variable.attrs.get("Type", usual)).astype(str)[0]).strip().lower()


def _length(vectors: Floats) -> Floats:
    return np.asarray(np.linalg.norm(vectors, axis=1))
