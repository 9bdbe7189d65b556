"""Finds the channels that do not hear the strongest source as their places say they should."""

from functools import cache
from statistics import median

import numpy as np

from fusion_center.localization.channel_response import ChannelResponse
from fusion_center.localization.grid_search import Peak
from fusion_center.localization.propagation import Paths
from fusion_center.localization.srp import SteeredResponse
from protocol.arrays import Flags, Floats
from protocol.codec.encoding import SAMPLE_RATE

SUSPECT_SHARE = 0.65  # of the support that a channel's distance promises
LOST_SHARE = 0.2  # even a microphone behind the talker gives more, by the echoes
LEAST_PROMISE = 5.0  # deviations: a channel that promises less cannot be missed
LEAST_SUPPORT = 5.5  # deviations, for another account of a channel: above the best of chance
CLEAR_GAIN = 1.3  # of that account over the stated one
SWAP_FAVOUR = 1.5  # deviations: one of a few places beats one of thousands of delays in a near tie
SHARED_FRAMES_M = 7.0  # a channel this much further than most shares little of its frames with them
LEAST_SLIP_M = 0.06  # a smaller error of place is no fault: a tape measure gives half of it
MOST_SLIP_M = 0.75  # how far from its stated place a microphone is looked for
SLIP_STEP_M = 0.04  # about a peak's width


def misfits(hearing: SteeredResponse, peak: Peak) -> dict[int, str]:
    """What is wrong with each row of the coefficients, if the source is at this peak."""
    correlations = hearing.correlations
    rows = np.concatenate([correlations.first, correlations.second])
    by_pair = correlations.pair_terms(peak.lengths_m)
    terms, chance = (np.bincount(rows, np.tile(part[:, 0], 2)) for part in by_pair)
    stated = terms / np.sqrt(chance)
    promised = median(terms / chance) * np.sqrt(chance)
    direct_m = peak.lengths_m[:, 0, 0]
    judged = (promised > LEAST_PROMISE) & (np.abs(direct_m - median(direct_m)) < SHARED_FRAMES_M)
    suspects = np.flatnonzero(judged & (stated < SUSPECT_SHARE * promised)).tolist()
    found = {row: _explain(hearing, peak, row, stated[row], promised[row]) for row in suspects}
    return {row: fault for row, fault in found.items() if fault}


def _explain(
    hearing: SteeredResponse, peak: Peak, row: int, stated: float, promised: float
) -> str | None:
    """The account that fits the channel best, if any fits clearly better than the stated one."""
    correlations = hearing.correlations
    lengths_m = peak.lengths_m[..., 0]
    arrivals = ChannelResponse(correlations, lengths_m, row)
    reach = correlations.values.shape[1] // 2
    lags = np.arange(-reach, reach)
    delayed = arrivals.support(lengths_m[row, :, None] + lags * correlations.lag_m)
    lag = lags[delayed.argmax()]
    when = f"{1000 * abs(lag) / SAMPLE_RATE:.1f} ms {'late' if lag > 0 else 'early'}"
    accounts = [(delayed.max(), f"shifted in time or place: it hears sound {when}")]
    if abs(lag) * correlations.lag_m < LEAST_SLIP_M / 2:
        stated = delayed.max()

    elsewhere = arrivals.support(lengths_m.T)
    other = int(elsewhere.argmax())
    if other != row:
        name = hearing.layout.names[hearing.microphones[other]]
        accounts.append((elsewhere[other] + SWAP_FAVOUR, f"swapped with {name}"))

    if peak.paths.count > 1:  # its echoes tell where it is
        slips_m, harmless = _slips()
        images = Paths.of(peak.point[None], hearing.layout.propagation)
        around = Paths(images.ends - hearing.places[row].astype(np.float32))
        moved = arrivals.support(around.lengths_m(slips_m)[0])
        stated = max(stated, moved[harmless].max())
        x, y, z = hearing.places[row] + slips_m[moved.argmax()]
        where = f"misplaced: it seems to be near ({x:.1f}, {y:.1f}, {z:.1f})"
        accounts.append((moved.max(), where))

    support, fault = max(accounts)
    if support > max(LEAST_SUPPORT, CLEAR_GAIN * stated, SUSPECT_SHARE * promised):
        return fault
    if stated < LOST_SHARE * promised:
        return "out of step: it hears only noise, or is shifted far in time"
    return None


@cache
def _slips() -> tuple[Floats, Flags]:
    """The errors of place to try, `(slips, 3)`, and which are too small to be a fault."""
    steps = np.arange(-MOST_SLIP_M, MOST_SLIP_M, SLIP_STEP_M)
    grid = np.stack(np.meshgrid(steps, steps, steps), axis=-1).reshape(-1, 3)
    sizes_m = np.linalg.norm(grid, axis=1)
    tried = sizes_m < MOST_SLIP_M
    return np.asfortranarray(grid[tried], np.float32), sizes_m[tried] < LEAST_SLIP_M
