"""How well each channel bears out a position: its paths, and the peaks that those leave over.

If most channels hear something earlier, the position is a reflector's. If they hear something
stronger later, it is a ghost, or their clocks are off.
"""

from itertools import pairwise

import numpy as np

from fusion_center.localization import path_model
from fusion_center.localization.arrivals import responses
from fusion_center.localization.gcc import TINY
from fusion_center.localization.position_fit import Hypotheses, PositionFit
from protocol.arrays import Floats

REACH_LAGS = 900  # to each side of the direct sound: about the length of a room
DIRECT_LAGS = 14  # the same, that are its own: ±10 cm
DETOUR_LAGS = 75  # that a path round furniture may be longer: 0.5 m
EARLY_ECHO_LAGS = 300  # 2 m: the floor's and the nearest wall's
SIDE_EDGES = (DIRECT_LAGS, DETOUR_LAGS, EARLY_ECHO_LAGS, REACH_LAGS)
EDGES = np.sort([*SIDE_EDGES, *np.negative(SIDE_EDGES)])  # of the stretches that are summed up
TIMED_M = 0.12  # an arrival further from the predicted one is no direct path
MOST_HEIGHT = 20.0  # in z: the channel that sets the time for the rest has no real one
LEAST_RANGE_M = 0.2  # added to a range, so that its log stays moderate
FAINT_Z = 0.1  # added to a response's RMS, for the same reason


def channel_features(fit: PositionFit, best: Hypotheses) -> dict[str, Floats]:
    """Of the one hypothesis that `best` holds. Each is `(channels,)`."""
    gcc, arrivals = fit.correlations, best.arrivals
    [lengths_m], [lags], [slopes] = paths = fit.paths(best.values, 1)
    starts, rows = np.rint(lags.T).astype(np.intp) - REACH_LAGS, np.arange(len(lags))
    [z], [norms] = responses(fit.pairs, arrivals, rows, starts, 2 * REACH_LAGS, REACH_LAGS, False)
    amplitudes, ranges = arrivals.amplitudes[0, :, 0], np.log(lengths_m[:, 0] + LEAST_RANGE_M)
    late_m = (arrivals.lags[0, :, 0] - lags[:, 0]) * gcc.lag_m * (amplitudes != 0)
    rms = np.sqrt(np.mean(z**2, axis=1)) + FAINT_Z
    expected = arrivals.strengths[0] * norms * path_model.gains(paths.lengths_m)[0, :, 0]
    clarity = np.log(gcc.channel_peaks / (gcc.by_channel(gcc.weights) + TINY) + FAINT_Z)
    features = {
        "seen": arrivals.probabilities[0, :, 0],
        "height": np.arcsinh(arrivals.heights[0, :, 0].clip(0, MOST_HEIGHT)) * (amplitudes != 0),
        "expected": np.arcsinh(expected / rms),
        "inverted": amplitudes < 0,
        "residual": late_m.clip(-TIMED_M, TIMED_M),
        "detour": late_m.clip(0),
        "evidence": np.arcsinh(arrivals.evidence[0] / 2),
        "early_cost": np.log1p(best.early_costs[0]),
        "echoes": arrivals.probabilities[0, :, 1:].sum(axis=1),
        "planes": np.arcsinh(arrivals.planes[0, :, 1:].sum(axis=1)),
        "range": ranges,
        "relative_range": ranges - ranges.mean(),
        "elevation": np.abs(slopes[:, 0, 2]),
        "clarity": clarity,
        "relative_clarity": clarity - clarity.mean(),
        "cluster": np.log(gcc.cluster_sizes),
        "rms": np.log(rms),
    }
    signed = z * (np.where(amplitudes < 0, -1, 1) / rms)[:, None]
    for start, stop in pairwise(EDGES):
        stretch = signed[:, REACH_LAGS + start : REACH_LAGS + stop]
        features[f"peak from {start}"] = stretch.max(axis=1)
        features[f"power from {start}"] = np.log(np.mean(stretch**2, axis=1) + FAINT_Z**2)
    return features
