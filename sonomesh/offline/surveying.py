"""A survey: the array's shape from the sound, and its frame by Procrustes on rough positions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fusion_center.localization.array_geometry import Plane, spreads_m
from fusion_center.survey.microphones import find_microphones
from fusion_center.tdoa.acceptance import NotEnoughError
from fusion_center.tdoa.observations import Arrivals
from fusion_center.tdoa.procrustes import motion
from protocol.arrays import Floats
from protocol.building import Rooms, floor_plan_of, rooms_of
from protocol.errors import InputError
from protocol.layout import Layout, coordinate_error_m
from protocol.room import Region
from sonomesh.offline.recorders import Recorders
from sonomesh.offline.resampling import Channel
from sonomesh.presets import Preset

MICROPHONES = (5, 32)  # fewer leave no spare equation, and more take minutes
ROUGH_M = 0.25  # the standard deviation of a position that was guessed by eye
WORST_ROUGH_M = 1.0
MIRROR_MARGIN = 6.0  # in χ², for the rough positions to tell a shape from its mirror image
HANDS_M = 1.3  # the height given to the claps, where nothing fixes the frame
CORNER_M = 0.5  # and then the least x and y

Rough = Mapping[str, Floats]


@dataclass(frozen=True, eq=False)
class Survey:
    """The microphones' positions, as found from sound.

    Attributes:
        names: One for each channel.
        microphones: Positions `(channels, 3)`, in metres.
        errors_m: The standard deviation of each within the array's shape, `(channels,)`.
        sources: The positions of the sounds, `(sounds, 3)`.
        is_framed: If false, the positions may be rotated, shifted or mirrored against the room.
    """

    names: tuple[str, ...]
    microphones: Floats
    errors_m: Floats
    sources: Floats
    is_framed: bool = False

    @classmethod
    def of(cls, arrivals: Arrivals, speed_of_sound: float, rough: Rough) -> Self:
        """From arrival times, or `NotEnoughError`. The sounds lie level, and longest along x."""
        known = [rough[name] for name in arrivals.names if name in rough]
        start = np.array(known) if len(known) == len(arrivals.names) else None
        found = find_microphones(arrivals, speed_of_sound, start)
        centre, axes, _ = Plane.fit(found.sources)
        x, y, _ = ((found.microphones - centre) @ axes.T).min(axis=0)
        survey = cls(tuple(arrivals.names), found.microphones, found.errors_m, found.sources)
        return survey._moved(axes.T, (CORNER_M - x, CORNER_M - y, HANDS_M) - axes @ centre)

    @property
    def position_error_m(self) -> float:
        """What to give `locate` for these positions: the RMS error of one coordinate."""
        return coordinate_error_m(self.errors_m)

    def framed(self, rough: Rough, room: Rooms | None) -> Self:
        """Rotated, shifted and perhaps mirrored to fit rough positions `(3,)`, given by name."""
        if not rough:
            return self
        region = None if room is None else floor_plan_of(room).region
        rows = [self.names.index(name) for name in rough]
        targets = np.array(list(rough.values()))
        hands = [self._moved(*motion(self.microphones[rows], targets, hand)) for hand in (1, -1)]
        costs = [each._cost(rows, targets, region) for each in hands]
        best = hands[int(np.argmin(costs))]
        residuals_m = np.linalg.norm(best.microphones[rows] - targets, axis=1)
        if residuals_m.max() > WORST_ROUGH_M:
            raise InputError(
                f"The rough position of {list(rough)[residuals_m.argmax()]} is "
                f"{residuals_m.max():.1f} m from where the sound puts it: check it, and its id."
            )
        if np.ptp(costs) < MIRROR_MARGIN:
            raise InputError(
                "The rough positions fit the mirror image as well: give one more, of "
                "a microphone well above or below the others."
            )
        return replace(best._inside(region) if region else best, is_framed=True)

    def _moved(self, rotation: Floats, shift: Floats) -> Self:
        microphones, sources = self.microphones @ rotation + shift, self.sources @ rotation + shift
        return replace(self, microphones=microphones, sources=sources)

    def _cost(self, rows: list[int], targets: Floats, region: Region | None) -> float:
        """A χ² of the rough positions, and of what lies outside the room or under the floor."""
        microphones_m, sources_m = (
            region.distances_m(positions) if region else positions[:, 2].clip(max=0)
            for positions in (self.microphones, self.sources)
        )
        squares = np.sum((self.microphones[rows] - targets) ** 2)
        return float((squares + np.sum(microphones_m**2) + np.mean(sources_m**2)) / ROUGH_M**2)

    def _inside(self, region: Region) -> Self:
        """Rough positions may leave one on a wall just beyond it; the shape stays as it is."""
        steps = region.nearest(self.microphones) - self.microphones
        moved = self._moved(np.eye(3), steps.max(axis=0, initial=0) + steps.min(axis=0, initial=0))
        if region.distances_m(moved.microphones).max() > ROUGH_M:
            raise InputError(
                "The microphones that the sound shows do not fit the room: check its sides."
            )
        return replace(moved, microphones=region.nearest(moved.microphones))


def check_survey(
    names: Sequence[str], rough: Rough, room: Rooms | None, height: float | None = None
) -> None:
    """Refuse, before anyone claps, what no claps could correct."""
    fewest, most = MICROPHONES
    if room and len(rooms_of(room)) > 1:
        raise InputError(
            "A survey needs all its microphones in one room: survey a recording of each room by "
            "itself, or measure the positions."
        )
    if not fewest <= len(names) <= most:
        raise InputError(
            f"A survey takes {fewest} to {most} microphones, and there are {len(names)}."
        )
    if strangers := [name for name in rough if name not in names]:
        raise InputError(f"There is no microphone {strangers[0]}: use the ids {', '.join(names)}.")
    Layout((), np.empty((0, 3)), room)  # for its checks: a rough position may lie beyond a wall
    positions = np.array([*rough.values()])
    Layout(tuple(rough), positions)
    if (rough or room or height) and (len(rough) < 3 or spreads_m(positions)[1] < ROUGH_M):
        raise InputError(
            "Sound cannot tell where the room lies: give the rough positions of three microphones "
            "that are not on one line, or better of four at different heights."
        )


def survey_channels(
    channels: Sequence[Channel],
    names: Sequence[str],
    preset: Preset,
    rough: Rough,
    temperature_c: float,
) -> Survey:
    """From the first stretch of a recording that is enough."""
    layout = Layout(
        tuple(names), np.zeros((len(names), 3)), None, None, temperature_c, frozenset(names)
    )
    need = None
    for clusters, state in Recorders(channels, layout, preset).observations():
        try:
            return Survey.of(clusters.arrivals(state.model, names), layout.speed_of_sound, rough)
        except NotEnoughError as error:
            need = error
    raise InputError(f"The recording is not enough for a survey: {need}.")
