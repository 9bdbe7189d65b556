"""Gathers the sounds by the place that they came from, with no idea yet where that is."""

import warnings
from collections import deque
from collections.abc import Collection, Sequence
from itertools import compress, islice
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from fusion_center.sync.clock_model import ClockModel
from fusion_center.tdoa.onset_alignment import Sound
from protocol.arrays import Floats

MOST_PLACES = 100  # bounds the memory, and the solver's time
MOST_SOUNDS = 16  # of a place: its first, and its latest
OLDEST_S = 480.0  # in longer, the crystals wander by centimetres
SAME_PLACE_S = 0.25e-3  # between two sounds' arrivals: a head's sway, and not a step
SAME_SHARE = 0.7  # of the nodes; the rest may have picked an echo
SAME_CLAP_S = 0.05e-3  # for two claps: under 2 cm
FEWEST_STILL = 4  # sounds, before a place tells the drifts: fewer may be neighbours by chance
MOST_SLACK_S = 2 * SAME_PLACE_S  # however long the clocks had to drift between the two
DRIFT_SLACK = 1.5  # deviations
FEWEST_SHARED = 3  # nodes, for two sounds to be compared
TELLING_COUNTS = (2, 4, 8)  # of a place's sounds: at these, it is worth solving again
POLISH_ROUNDS = 3
SHORTEST_SPAN_S = 1.5  # between two sounds, for their slope to be more than sway
WALK_SHARE = 0.4  # of the places have a clap or several sounds; with fewer, it is a walk
LEAD_SHARE = 0.2  # of a place's sounds show a true faint peak; a chance one does not come again
LOOK_BACK = 3  # places: a cough from elsewhere does not end a stay
SWAY_S = 60e-6  # of one sound's arrivals about its place's
LEAST_DRIFT = 0.3e-6  # the deviation of a drift that is taken to be constant


class Arrivals(BaseModel):
    """For each place and node, when its sound came by straight clocks; NaN where it did not.

    Each row has an unknown term of its own. A node's true time is its straight clock's, plus an
    unknown offset, plus a drift that is near `drifts` times the seconds since `time_s`.
    """

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    names: list[str]
    time_s: float
    times_s: list[float]
    delays_s: list[list[float]]
    leads_s: list[list[float]]  # how much earlier a fainter peak came, which may be the direct one
    drifts: list[float]
    drift_errors: list[float]
    one_clock_s: list[float]  # the offsets, should all the nodes prove to share one count
    is_walk: bool = False  # most places were passed through, so their rows are rougher

    def without(self, name: str) -> Self:
        kept = [each != name for each in self.names]
        lists = {
            key: list(compress(getattr(self, key), kept))
            for key in ("names", "drifts", "drift_errors", "one_clock_s")
        }
        tables = {
            key: [list(compress(row, kept)) for row in getattr(self, key)]
            for key in ("delays_s", "leads_s")
        }
        return self.model_copy(update=lists | tables)


class _Stay(NamedTuple):
    """The sounds of one place: when each was made, and `(sounds, nodes)` when it arrived."""

    times_s: Floats
    table: Floats

    def levelled(self, drifts: Floats) -> Floats:
        """The table with these drifts taken out, and each row's unknown term by median polish."""
        table = self.table + np.outer(self.times_s - self.times_s.mean(), drifts)
        table -= _median(table, axis=1)
        for _ in range(POLISH_ROUNDS):
            table -= _median(table - _median(table, axis=0), axis=1)
        return table


class ObservationClusters:
    def __init__(self) -> None:
        self.changes = 0  # grows when a place is new, or is heard again and so becomes sure
        self._places: deque[list[Sound]] = deque(maxlen=MOST_PLACES)

    def clear(self) -> None:
        self._places.clear()

    def add(self, sound: Sound, model: ClockModel) -> None:
        while self._places and self._places[0][-1].time_s < sound.time_s - OLDEST_S:
            self._places.popleft()
        for place in islice(reversed(self._places), LOOK_BACK):
            if any(_is_same_place(sound, earlier, model) for earlier in place[-2:]):
                place.append(sound)
                self.changes += len(place) in TELLING_COUNTS
                if len(place) > MOST_SOUNDS:
                    del place[1]
                return
        self._places.append([sound])
        self.changes += 1

    def forget(self, names: Collection[str]) -> None:
        """These nodes no longer stand where they heard the sounds."""
        for place in self._places:
            place[:] = [sound.without(names) for sound in place]

    def best_heard(self, model: ClockModel, names: Sequence[str]) -> list[str]:
        """Those that heard at least half as many sounds as the best, the best first."""
        table = _table([sound for place in self._places for sound in place], model, names)
        counts = np.isfinite(table).sum(axis=0)
        order = np.argsort(-counts, kind="stable").tolist()
        return [names[index] for index in order if 2 * counts[index] >= counts.max()]

    def arrivals(
        self, model: ClockModel, names: Sequence[str], most: int = MOST_PLACES
    ) -> Arrivals:
        """The latest places, each summed up in one row, on the clocks as `model` has them."""
        sure = [place for place in self._places if len(place) > 1 or place[0].is_clap]
        is_walk = len(sure) < WALK_SHARE * len(self._places)
        # Between stays, a lone sound is often two places mixed.
        is_seated = sum(len(place) > 1 for place in sure) >= WALK_SHARE * len(self._places)
        places = (sure if is_seated else list(self._places))[-most:]
        stays = [
            _Stay(np.array([sound.time_s for sound in place]), _table(place, model, names))
            for place in places
        ]
        drifts, errors = _drifts(stays, _drift_errors(model, names))
        offsets_s = [model.offset_s(model.clocks[name], model.time_s) for name in names]
        return Arrivals(
            names=list(names),
            time_s=model.time_s,
            times_s=[stay.times_s.mean() for stay in stays],
            delays_s=[_median(stay.levelled(drifts), axis=0)[0].tolist() for stay in stays],
            leads_s=[[_lead_s(place, name) for name in names] for place in places],
            drifts=drifts.tolist(),
            drift_errors=errors.tolist(),
            one_clock_s=[offsets_s[0] - offset_s for offset_s in offsets_s],
            is_walk=is_walk,
        )


def _table(sounds: Sequence[Sound], model: ClockModel, names: Sequence[str]) -> Floats:
    table = np.full((len(sounds), len(names)), np.nan)
    for row, sound in zip(table, sounds, strict=True):
        for name, clock, choices_s in zip(sound.names, sound.clocks, sound.choices_s, strict=True):
            if name in names and model.clocks.get(name) == clock:
                row[names.index(name)] = choices_s[0] + model.offset_s(clock, sound.time_s)
    return table


def _lead_s(sounds: Sequence[Sound], name: str) -> float:
    """Of the earlier peak that recurs in these sounds at a node; 0 for none."""
    choices_s = [own.choices_s[own.names.index(name)] for own in sounds if name in own.names]
    leads_s = np.array([own[0] - each for own in choices_s for each in own if each < own[0]] or [0])
    alike = np.count_nonzero(np.abs(leads_s[:, None] - leads_s) < SWAY_S, axis=1)
    if alike.max() < max(LEAD_SHARE * len(choices_s), 1 if sounds[0].is_clap else 2):
        return 0.0
    return float(leads_s[alike == alike.max()].max())


def _drift_errors(model: ClockModel, names: Sequence[str]) -> Floats:
    return np.sqrt(np.abs(model.drift_covariance(names).diagonal()) + LEAST_DRIFT**2)


def _is_same_place(sound: Sound, earlier: Sound, model: ClockModel) -> bool:
    names = [name for name in sound.names if name in earlier.names]
    gaps_s = np.diff(_table([earlier, sound], model, names), axis=0)[0]
    if np.count_nonzero(np.isfinite(gaps_s)) < FEWEST_SHARED:
        return False
    drifted_s = DRIFT_SLACK * _drift_errors(model, names) * (sound.time_s - earlier.time_s)
    slack_s = np.minimum(SAME_PLACE_S + drifted_s, MOST_SLACK_S)
    if sound.is_clap or earlier.is_clap:  # it is exact, and its neighbour may be a step away
        slack_s = np.full(len(names), SAME_CLAP_S)
    near = np.abs(gaps_s - np.nanmedian(gaps_s)) < slack_s
    return bool(near.mean() > SAME_SHARE)


def _median(table: Floats, axis: int) -> Floats:
    with warnings.catch_warnings(action="ignore"):  # of a node that never heard a place
        return np.asarray(np.nanmedian(table, axis=axis, keepdims=True))


def _drifts(stays: Sequence[_Stay], errors: Floats) -> tuple[Floats, Floats]:
    """The drifts that make still sources stand still, and their deviations, from a prior of 0."""
    slopes, weights = [], np.zeros(len(errors))
    for stay in stays:
        if len(stay.times_s) >= FEWEST_STILL:
            level, (first, second) = (
                stay.levelled(0 * errors),
                np.triu_indices(len(stay.times_s), 1),
            )
            spans_s = (stay.times_s[second] - stay.times_s[first])[:, None]
            own = (level[second] - level[first]) / np.maximum(spans_s, SHORTEST_SPAN_S)
            slopes.append(own[spans_s[:, 0] >= SHORTEST_SPAN_S])
            # By the usual span, so that one late sound lends no false precision.
            weights += np.isfinite(level).sum(axis=0) * (np.median(spans_s) / 2 / SWAY_S) ** 2
    if not slopes:
        return np.zeros(len(errors)), errors
    # The median over all pairs of sounds: a stay may hold a neighbouring place, or an echo.
    drifts = -_median(np.vstack(slopes), axis=0)[0]
    weights *= np.isfinite(drifts)
    return np.nan_to_num(drifts) * weights / (weights + errors**-2), (weights + errors**-2) ** -0.5
