"""What the page is sent: a record, with the room, the truth, the map and the spectrum."""

from base64 import b64encode

import numpy as np
from pydantic_core import to_json

from fusion_center.stages import PowerMap, Spectrum
from protocol.arrays import Floats
from protocol.layout import Layout
from protocol.room import Outline
from protocol.wire import RAW_BYTES_PER_S
from sonomesh.outputs.records import Record, Update

SPECTRUM_POINTS = 256  # at most, evenly spaced in pitch: about one to two pixels each
QUIETEST = 1e-6  # of the spectrum's peak, and below what the page shows
HEADROOM_M = 0.5  # round the microphones and the source's height, where no room is given
OUTDOOR_HEIGHTS_M = (-5.0, 30.0)  # that are drawn, from the lowest microphone: up to the treetops


def frame_of(update: Update) -> Record:
    estimate, truth = update.estimate, update.truth
    return {
        "record": update.record,
        "raw_bytes_per_s": RAW_BYTES_PER_S,
        "room": _room(update.layout),
        "truth": truth and [source.model_dump() for source in truth.sources],
        "simulator_run": truth and truth.run,
        "map": estimate and estimate.map and _map(estimate.map),
        "spectrum": estimate and estimate.spectrum and _spectrum(estimate.spectrum),
    }


def json_line(record: Record) -> bytes:
    return to_json(record, inf_nan_mode="null") + b"\n"


def _room(layout: Layout) -> Record:
    low, high = layout.bounds
    if layout.floor_plan:
        low[2], high[2] = 0, layout.floor_plan.ceiling_m
    elif layout.outdoors and layout.names:
        low[2], high[2] = layout.known_positions[:, 2].min() + np.array(OUTDOOR_HEIGHTS_M)
    elif layout.height is not None:
        heights = [layout.height, *layout.known_positions[:, 2]]
        low[2], high[2] = min(heights) - HEADROOM_M, max(heights) + HEADROOM_M
    places = zip(layout.names, layout.microphones.tolist(), strict=True)
    return {
        "low": low.tolist(),
        "high": high.tolist(),
        "rooms": [
            {"name": room.name, "outline": room.layout.region.silhouette(up=1).tolist()}
            | {"middle": room.layout.space.middle}
            for room in layout.rooms
        ],
        "height": layout.height,
        "outdoors": layout.outdoors,
        "nodes_needed": layout.nodes_needed,
        "has_walls": layout.room is not None,
        "zones": [
            {"name": name, "outline": outline, "label": _top_of(outline)}
            for name, outline in layout.zones.items()
        ],
        "microphones": [
            {"name": name, "position": place}
            for name, place in places
            if name not in layout.unplaced
        ],
    }


def _top_of(outline: Outline) -> list[float]:
    """The middle of its northernmost side or corner: a name there leaves the inside free."""
    corners = np.array(outline)
    return list(corners[corners[:, 1] == corners[:, 1].max()].mean(axis=0).tolist())


def _map(found: PowerMap) -> Record | None:
    """The greatest power along each line of sight, with the peak at 255."""
    peak = found.power.max()
    if not peak > 0:
        return None
    return {
        "axes": [
            {"first": float(axis[0]), "last": float(axis[-1]), "cells": len(axis)}
            for axis in (found.x, found.y, found.z)
        ],
        "plan": _pixels(found.power.max(axis=2) / peak),
        "side": _pixels(found.power.max(axis=1) / peak),
    }


def _pixels(shares: Floats) -> str:
    """A byte for each cell of `(across, up)`, in a picture's order: the top row first.

    It holds the amplitude, as in power all but the peak would be black.
    """
    return b64encode((255 * np.sqrt(shares.T[::-1].clip(0, 1))).astype(np.uint8).tobytes()).decode()


def _spectrum(spectrum: Spectrum) -> Record | None:
    """The peak of each narrow band, in decibels below the highest."""
    audible = spectrum.frequencies_hz > 0
    hz, power = spectrum.frequencies_hz[audible], spectrum.power[audible]
    if not power.any():
        return None
    edges_hz = np.geomspace(hz[0], hz[-1], SPECTRUM_POINTS)
    starts = np.unique(hz.searchsorted(edges_hz).clip(max=len(hz) - 1))
    shares = np.maximum(np.maximum.reduceat(power, starts) / power.max(), QUIETEST)
    levels_db = 10 * np.log10(shares, dtype=float)
    return {"hz": hz[starts].round().tolist(), "db": levels_db.round(1).tolist()}
