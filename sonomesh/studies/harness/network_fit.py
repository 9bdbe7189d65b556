"""Fits a `SetNetwork` by stochastic gradient descent."""

import json
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import autograd
import numpy as np
from autograd.misc.optimizers import adam

from fusion_center.localization.set_network import Layers, Scales, SetNetwork
from protocol.arrays import Floats

NETWORKS, UNITS = 6, 12  # wider ones fit the rooms that they saw better, and no others
BATCH = 256  # cases
STEP_SIZES = (6e-3, 2e-3, 5e-4, 1e-4)  # of Adam, each for as many passes over the cases
PASSES = 5
RIDGE = 5e-5  # on the squared weights, against the mean cost
DIGITS = 4  # that are stored after the point

Cost = Callable[[Floats, Floats], Floats]  # of each case, by its log odds and its outcome


class Case(NamedTuple):
    channels: Mapping[str, Floats]
    whole: Mapping[str, float]
    outcome: float


def fit_network(cases: Sequence[Case], cost: Cost) -> SetNetwork:
    """The networks that each give these cases the least mean cost, from different starts."""
    random, first = np.random.default_rng(0), cases[0]
    by_channel = [np.column_stack([*case.channels.values()]) for case in cases]
    whole = np.array([[*case.whole.values()] for case in cases], float)
    channel_scales = _scales([*first.channels], np.vstack(by_channel))
    whole_scales = _scales([*first.whole], whole)
    outcomes = np.array([case.outcome for case in cases], np.float32)
    whole, by_channel = whole_scales.scaled(whole), [*map(channel_scales.scaled, by_channel)]

    def count(row: int) -> int:
        return len(by_channel[row])

    def mean_cost(weights: list[Floats], _step: int) -> float:
        total = RIDGE * BATCH * sum((each**2).sum() for each in weights)
        for _, alike in groupby(sorted(random.integers(len(cases), size=BATCH), key=count), count):
            rows = [*alike]
            channels = np.array([by_channel[row] for row in rows])
            total += cost(Layers(*weights).log_odds(channels, whole[rows]), outcomes[rows]).sum()
        mean: float = total / BATCH
        return mean

    weights = [*_first_layers(len(first.channels), len(first.whole), random)]
    for step_size in STEP_SIZES:
        steps = PASSES * len(cases) // BATCH
        weights = adam(autograd.grad(mean_cost), weights, num_iters=steps, step_size=step_size)
    return SetNetwork(channel_scales, whole_scales, Layers(*weights))


def as_json(network: SetNetwork) -> str:
    """What `SetNetwork.parsed` reads."""
    parts = {name: part._asdict() for name, part in vars(network).items()}
    return json.dumps(parts, default=_listed) + "\n"


def _listed(array: Floats) -> object:
    return (array if array.dtype.kind == "U" else array.round(DIGITS)).tolist()


def _scales(names: list[str], values: Floats) -> Scales:
    stds = values.std(axis=0).clip(10.0**-DIGITS)
    return Scales(
        np.array(names), values.min(axis=0), values.max(axis=0), values.mean(axis=0), stds
    )


def _first_layers(by_channel: int, of_whole: int, random: np.random.Generator) -> Layers:
    def drawn(inputs: int, units: int, all_inputs: float) -> Floats:
        return random.normal(0, all_inputs**-0.5, (NETWORKS, inputs, units))

    second = 2 * UNITS + of_whole
    return Layers(
        of_channel=drawn(by_channel, UNITS, by_channel),
        channel_biases=np.zeros((NETWORKS, 1, UNITS)),
        of_mean=drawn(UNITS, UNITS, second),
        of_most=drawn(UNITS, UNITS, second),
        of_whole=drawn(of_whole, UNITS, second),
        biases=np.zeros((NETWORKS, 1, UNITS)),
        of_hidden=drawn(UNITS, 1, UNITS**2),
        direct=np.zeros((NETWORKS, of_whole, 1)),
        base=np.zeros((NETWORKS, 1, 1)),
    )
