"""Puts right what the site's description has wrong, where the sound shows it clearly."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from fusion_center.localization.misfits import misfits
from fusion_center.localization.polarity import CLEAR_GAIN, likely_signs
from fusion_center.localization.propagation import Paths
from fusion_center.localization.srp import SteeredResponse
from protocol.arrays import Integers
from protocol.layout import TEMPERATURES_C

Faults = dict[int, str]  # by channel

SURE_EVIDENCE = 8.5  # deviations: no microphone is blamed on less
WARMER_C = (-12.0, -6.0, 6.0, 12.0)  # 6 °C moves a 4 m path by about half a peak's width
WARMTH_STEPS_M = (0.04, 0.02, 0.01)
SETTLED_FIT = 0.6  # a place that reaches this share of the pairs' own peaks is the right one
STRONG_PAIRS = 3.0  # deviations: pairs whose peaks are this high hear something
REORDER_GAIN = 1.2  # the best of several wrong orders gains less by chance
SWAPS_TRIED = 3  # in full, of those whose coarse scan promises most
FEW_MICROPHONES = 12  # with more, the rest outvote a faulty one, and each try costs more


def mend(hearing: SteeredResponse) -> tuple[SteeredResponse, Faults]:
    """The look with its faulty channels put right or left out, and what was wrong with each."""
    mended, faults = _mend_polarity(hearing)
    mended = _mend_warmth(mended)
    found = misfits(mended, mended.peaks[0])
    if found or mended.fit < SETTLED_FIT:
        moved, misordered = _reorder(hearing)
        if moved.score > REORDER_GAIN * mended.score:
            mended, faults = moved, misordered
        elif found:
            mended, misfitting = _leave_out(mended, found)
            faults |= misfitting
    return mended, faults if mended.evidence >= SURE_EVIDENCE else {}


def _mend_polarity(hearing: SteeredResponse) -> tuple[SteeredResponse, Faults]:
    signs = likely_signs(hearing)
    if signs.min() > 0:
        return hearing, {}
    flipped = hearing.again(hearing.values * signs[:, None, None])
    if flipped.score < CLEAR_GAIN * hearing.score + 1:
        return hearing, {}
    inverted = hearing.microphones[signs < 0].tolist()
    return flipped, dict.fromkeys(inverted, "inverted: its two wires are swapped")


def _reorder(hearing: SteeredResponse) -> tuple[SteeredResponse, Faults]:
    """The best other order of the channels: the list moved by one, or two swapped."""
    correlations, names = hearing.correlations, hearing.layout.names
    strong = np.median(correlations.values.max(axis=1) / np.sqrt(correlations.variances))
    if strong < STRONG_PAIRS:
        return hearing, {}
    listed = hearing.microphones
    orders = [(listed + shift) % len(names) for shift in (1, -1)]

    def promise(order: Integers) -> float:
        path = Paths.of(hearing.layout.microphones[order])
        return float(hearing.search.coarse(correlations, path).max())

    if len(listed) <= FEW_MICROPHONES:
        pairs = combinations(listed, 2)
        swaps = [np.where(listed == a, b, np.where(listed == b, a, listed)) for a, b in pairs]
        orders += sorted(swaps, key=promise)[-SWAPS_TRIED:]
    moved = max((hearing.again(hearing.values, o) for o in orders), key=lambda look: look.score)
    changes = [pair for pair in zip(listed, moved.microphones, strict=True) if pair[0] != pair[1]]
    fault = "swapped with {}" if len(changes) == 2 else "shifted by one in the list: it carries {}"
    return moved, {int(channel): fault.format(names[true]) for channel, true in changes}


def _mend_warmth(hearing: SteeredResponse) -> SteeredResponse:
    """Try other speeds of sound, unless the echoes' long paths already bear out the stated one."""
    peak, layout, search = hearing.peaks[0], hearing.layout, hearing.search
    echoing = peak.score > CLEAR_GAIN * hearing.score_of(replace(peak, paths=search.direct))
    if echoing or len(hearing.values) <= layout.nodes_needed + 1:
        return hearing
    best_score, best_layout = CLEAR_GAIN * peak.score, None
    for warmer_c in WARMER_C:
        temperature_c = float(np.clip(layout.temperature_c + warmer_c, *TEMPERATURES_C))
        other = replace(layout, temperature_c=temperature_c)
        lag_m = hearing.correlations.lag_m * other.speed_of_sound / layout.speed_of_sound
        stretched = replace(hearing.correlations, lag_m=lag_m)
        [top] = search.climb(stretched, peak.paths, peak.point[None], WARMTH_STEPS_M)
        if top.score > best_score:
            best_score, best_layout = top.score, other
    return hearing if best_layout is None else replace(hearing, layout=best_layout)


def _leave_out(hearing: SteeredResponse, found: dict[int, str]) -> tuple[SteeredResponse, Faults]:
    """Leave out the rows that do not fit, if enough remain to check a position."""
    channels = len(hearing.values)
    spare = channels - hearing.layout.nodes_needed - 1
    if spare > 0 and channels <= FEW_MICROPHONES:
        # The faulty channel may have pulled the peak its way, so that sound ones look wrong.
        clean = max((hearing.without([row]) for row in range(channels)), key=lambda h: h.score)
        peak = clean.peaks[0]
        paths = hearing.search.echoes if peak.paths.count > 1 else None
        found = misfits(hearing, replace(peak, paths=paths or hearing.search.direct))
    if not found or len(found) > min(spare, channels // 3):
        return hearing, {}
    faults = {int(hearing.microphones[row]): fault for row, fault in found.items()}
    return hearing.without(list(found)), faults
