"""Clusters sounds by their TDOAs, so that each source position gives one row of arrival times."""

import warnings
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, islice
from typing import Protocol, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from fusion_center.stages import Echo
from protocol.arrays import Floats, Integers

MOST_CLUSTERS = 100  # bounds the memory, and the solver's time
MOST_SOUNDS = 16  # of a cluster: its first, and its latest
OLDEST_S = 480.0  # in longer, the crystals wander by centimetres
SAME_POSITION_S = 0.25e-3  # between two sounds' TDOAs: a head's sway, and not a step
SAME_SHARE = 0.7  # of the nodes; the rest may have picked an echo
TELLING_NODES = 5  # but if fewer than so many agree, that is often so for two seats
SAME_CLAP_S = 0.05e-3  # for two claps: under 2 cm
FEWEST_STILL = 4  # sounds, before a cluster tells the drifts: fewer may be neighbours by chance
MOST_SLACK_S = 2 * SAME_POSITION_S  # however long the clocks had to drift between the two
DRIFT_SLACK = 1.5  # standard deviations
FEWEST_SHARED = 3  # nodes, for two sounds to be compared
MILESTONES = (2, 4, 8)  # of a cluster's size: at these, it is worth solving again
POLISH_ROUNDS = 3
SHORTEST_SPAN_S = 1.5  # between two sounds, for their slope to be more than sway
WALK_SHARE = 0.4  # of the clusters have a clap or several sounds; with fewer, it is a walk
LEAD_SHARE = 0.2  # of a cluster's sounds show a true faint peak; a chance one does not come again
LOOK_BACK = 3  # clusters: a cough from elsewhere does not end one
SWAY_S = 60e-6  # the standard deviation of one sound's arrivals about its cluster's
STEP_Z = 4.0  # a slope this unlikely for a drift is a step, to an echo or to another seat
MAD_STDS = 1.48  # a Gaussian's standard deviation, over its median absolute deviation
MEDIAN_EFFICIENCY = 2 / np.pi  # against the mean
LEAST_DRIFT = 0.3e-6  # the standard deviation of a drift that is taken to be constant


class Clocks(Protocol):
    """A model of the nodes' clocks, such as `sync.clock_model.ClockModel`."""

    time_s: float
    clocks: dict[str, int]

    def offset_s(self, clock: int, time_s: float) -> float: ...

    def drift_stds(self, names: Sequence[str]) -> Floats: ...


@dataclass(frozen=True, eq=False)
class Observation:
    """One sound: node `names[i]` heard it at one of `candidates_s[i]` on `clocks[i]`.

    The first candidate is the likeliest, and all share an unknown term. `time_s` is rough.
    """

    time_s: float
    names: tuple[str, ...]
    clocks: tuple[int, ...]
    candidates_s: Floats
    is_clap: bool = False
    subarray: str = ""  # in each, one source at a time is followed
    echoes: Mapping[str, Sequence[Echo]] = field(default_factory=dict)  # of a located one, by node

    def without(self, names: Collection[str]) -> Self:
        kept = [name not in names for name in self.names]
        left, clocks = tuple(compress(self.names, kept)), tuple(compress(self.clocks, kept))
        return replace(self, names=left, clocks=clocks, candidates_s=self.candidates_s[kept])


def still_valid(sounds: Iterable[Observation], model: Clocks) -> list[Observation]:
    """Those of these sounds whose nodes all still count on the same clocks."""
    return [s for s in sounds if tuple(map(model.clocks.get, s.names)) == s.clocks]


class Arrivals(BaseModel):
    """Arrival times by source position and node, on the modelled clocks; NaN where unheard.

    Each row has an unknown time of emission. A node's true time is its modelled one, plus an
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
    one_clock_s: list[float]  # the offsets, should all the nodes prove to share one clock
    is_walk: bool = False  # the source was mostly moving, so the rows are noisier

    @property
    def middle_s(self) -> float:
        return float(np.mean(self.times_s or [0]))

    def without(self, name: str) -> Self:
        by_node = ("names", "delays_s", "leads_s", "drifts", "drift_errors", "one_clock_s")
        column = self.names.index(name)
        rest = {key: np.delete(getattr(self, key), column, axis=-1).tolist() for key in by_node}
        return self.model_copy(update=rest)


class ObservationClusters:
    """The recent observations, grouped by source position, though no position is known yet."""

    def __init__(self) -> None:
        self.changes = 0  # grows when a cluster is new, or is heard again and so becomes sure
        self._clusters: deque[list[Observation]] = deque(maxlen=MOST_CLUSTERS)

    def clear(self) -> None:
        self._clusters.clear()

    def add(self, sound: Observation, model: Clocks) -> None:
        while self._clusters and self._clusters[0][-1].time_s < sound.time_s - OLDEST_S:
            self._clusters.popleft()
        for cluster in islice(reversed(self._clusters), LOOK_BACK):
            if any(_is_same_position(sound, earlier, model) for earlier in cluster[-2:]):
                cluster.append(sound)
                self.changes += len(cluster) in MILESTONES
                if len(cluster) > MOST_SOUNDS:
                    del cluster[1]
                return
        self._clusters.append([sound])
        self.changes += 1

    def forget(self, names: Collection[str]) -> None:
        """These nodes no longer stand where they heard the sounds."""
        for cluster in self._clusters:
            cluster[:] = [sound.without(names) for sound in cluster]

    def best_heard(self, model: Clocks, names: Sequence[str], fewest: int = 0) -> list[str]:
        """The nodes that heard at least half as many sounds as the best, the best first.

        More are added to make up the `fewest`, as one that has just joined has heard little.
        """
        table = _table([sound for cluster in self._clusters for sound in cluster], model, names)
        counts = np.isfinite(table).sum(axis=0)
        order = np.argsort(-counts, kind="stable").tolist()
        good = np.count_nonzero(2 * counts >= counts.max(initial=0))
        return [names[index] for index in order[: max(good, fewest)]]

    def arrivals(self, model: Clocks, names: Sequence[str], most: int = MOST_CLUSTERS) -> Arrivals:
        """The latest clusters, each summed up in one row, on the clocks as `model` has them."""
        sure = [cluster for cluster in self._clusters if len(cluster) > 1 or cluster[0].is_clap]
        # Between two seats, a lone sound is often both mixed.
        is_seated = sum(len(cluster) > 1 for cluster in sure) >= WALK_SHARE * len(self._clusters)
        clusters = (sure if is_seated else list(self._clusters))[-most:]
        times_s = [np.array([sound.time_s for sound in cluster]) for cluster in clusters]
        tables = [(t, _table(c, model, names)) for t, c in zip(times_s, clusters, strict=True)]
        drifts, stds = _drifts(tables, _drift_stds(model, names))
        offsets_s = [model.offset_s(model.clocks[name], model.time_s) for name in names]
        return Arrivals(
            names=list(names),
            time_s=model.time_s,
            times_s=[each.mean() for each in times_s],
            delays_s=[_median(_polished(*each, drifts), axis=0)[0].tolist() for each in tables],
            leads_s=[[_lead_s(cluster, name) for name in names] for cluster in clusters],
            drifts=drifts.tolist(),
            drift_errors=stds.tolist(),
            one_clock_s=[offsets_s[0] - offset_s for offset_s in offsets_s],
            is_walk=len(sure) < WALK_SHARE * len(self._clusters),
        )


def _table(sounds: Sequence[Observation], model: Clocks, names: Sequence[str]) -> Floats:
    """The likeliest arrivals, `(sounds, nodes)`."""
    table = np.full((len(sounds), len(names)), np.nan)
    columns = {name: column for column, name in enumerate(names)}
    for row, sound in zip(table, sounds, strict=True):
        for name, clock, own_s in zip(sound.names, sound.clocks, sound.candidates_s, strict=True):
            if name in columns and model.clocks.get(name) == clock:
                row[columns[name]] = own_s[0] + model.offset_s(clock, sound.time_s)
    return table


def _polished(times_s: Floats, table: Floats, drifts: Floats | float = 0.0) -> Floats:
    """The table less these drifts, and less each row's emission time by Tukey's median polish."""
    table = table + np.outer(times_s - times_s.mean(), drifts)
    table -= _median(table, axis=1)
    for _ in range(POLISH_ROUNDS):
        table -= _median(table - _median(table, axis=0), axis=1)
    return table


def _lead_s(sounds: Sequence[Observation], name: str) -> float:
    """Of the earlier peak that recurs in these sounds at a node; 0 for none."""
    peaks_s = [own.candidates_s[own.names.index(name)] for own in sounds if name in own.names]
    leads_s = np.array([own[0] - each for own in peaks_s for each in own if each < own[0]] or [0])
    alike = np.count_nonzero(np.abs(leads_s[:, None] - leads_s) < SWAY_S, axis=1)
    recurs = alike.max() >= max(LEAD_SHARE * len(peaks_s), 1 if sounds[0].is_clap else 2)
    return float(leads_s[alike == alike.max()].max()) if recurs else 0.0


def _drift_stds(model: Clocks, names: Sequence[str]) -> Floats:
    return np.asarray(np.hypot(model.drift_stds(names), LEAST_DRIFT))


def _is_same_position(sound: Observation, earlier: Observation, model: Clocks) -> bool:
    names = [name for name in sound.names if name in earlier.names]
    gaps_s = np.diff(_table([earlier, sound], model, names), axis=0)[0]
    if np.count_nonzero(np.isfinite(gaps_s)) < FEWEST_SHARED:
        return False
    drifted_s = DRIFT_SLACK * _drift_stds(model, names) * (sound.time_s - earlier.time_s)
    slack_s = np.minimum(SAME_POSITION_S + drifted_s, MOST_SLACK_S)
    if sound.is_clap or earlier.is_clap:  # it is exact, and its neighbour may be a step away
        slack_s[:] = SAME_CLAP_S
    agreeing = np.sum(np.abs(gaps_s - np.nanmedian(gaps_s)) < slack_s)
    return bool(agreeing >= fewest_agreeing(len(names)))


def fewest_agreeing(nodes: Integers | int) -> Integers:
    """Of these nodes, for two sounds to be from one position."""
    return np.asarray(
        np.maximum(SAME_SHARE * nodes // 1 + 1, np.minimum(nodes, TELLING_NODES)), int
    )


def _median(table: Floats, axis: int) -> Floats:
    with warnings.catch_warnings(action="ignore"):  # of a node that never heard a cluster
        return np.asarray(np.nanmedian(table, axis=axis, keepdims=True))


def _drifts(tables: Sequence[tuple[Floats, Floats]], stds: Floats) -> tuple[Floats, Floats]:
    """The drifts that make still sources stand still, and their standard deviations.

    The median of the clusters' Theil–Sen slopes, shrunk to a prior of 0. Each cluster has one vote,
    as a long one may be two neighbouring seats, whose step would pass for a precise drift.
    """
    slopes, errors = ([np.full((1, len(stds)), np.nan)] for _ in range(2))
    for times_s, table in tables:
        first, second = np.triu_indices(len(table), 1)
        spans_s = times_s[second] - times_s[first]
        if len(table) >= FEWEST_STILL and (apart := spans_s >= SHORTEST_SPAN_S).any():
            level_s = _polished(times_s, table)
            slopes.append(_median(((level_s[second] - level_s[first]).T / spans_s).T[apart], 0))
            # By the usual span, so that one late sound lends no false precision.
            counts = np.maximum(np.isfinite(level_s).sum(axis=0, keepdims=True), 1)
            errors.append(2 * SWAY_S / np.median(spans_s) / np.sqrt(counts))
    votes, vote_stds = np.vstack(slopes), np.vstack(errors)
    votes[np.abs(votes) > STEP_Z * np.hypot(stds, vote_stds)] = np.nan
    slope = _median(votes, axis=0)[0]
    scatter = np.maximum(MAD_STDS * _median(np.abs(votes - slope), 0), _median(vote_stds, 0))
    weights = np.nan_to_num(np.isfinite(votes).sum(axis=0) * MEDIAN_EFFICIENCY / scatter[0] ** 2)
    return -np.nan_to_num(slope) * weights / (weights + stds**-2), (weights + stds**-2) ** -0.5
