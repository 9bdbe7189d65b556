"""Infers when each path arrives, for many hypotheses of the source's position.

A pair's GCC is the correlation of its two impulse responses. Given the other channels' paths, a
matched filter over a channel's pairs therefore shows its own response. Each channel in turn is
read from that under the priors, as in mean-field inference. Times are in lags of the GCC.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from fusion_center.localization.compiled import inlined, kernel
from fusion_center.localization.gcc import Correlations, overlap
from fusion_center.localization.path_model import Evidence, Priors
from protocol.arrays import Floats, Integers

WINDOW = 32  # lags round a path's predicted arrival in which it is looked for: ±11 cm
LATE_WINDOW = 96  # the same for the direct path, which a detour of 0.5 m must not leave
LEAST_PROBABILITY = 0.15  # a path that is less likely is left out of the others' filters
FIRST_REACH = 7  # lags to each side of a start's TDOA, in which its first strength is read
STRENGTH_INERTIA = 0.1  # in squared gain: keeps the strength where no direct path is found


class Pairs(NamedTuple):
    """A `Correlations`, as the kernels read it. `rows[i, j]` is the pair of two channels."""

    values: Floats  # flat
    rows: Integers
    weights: Floats
    overlap: Floats
    peak: Floats

    @classmethod
    def of(cls, correlations: Correlations) -> Self:
        first, second, values = correlations.first, correlations.second, correlations.values
        rows = np.zeros((second[-1] + 1,) * 2, np.intp)
        rows[first, second] = rows[second, first] = np.arange(len(first))
        shared = overlap(values.shape[1])
        return cls(values.ravel(), rows, correlations.weights, shared, correlations.peak)


class Arrivals(NamedTuple):
    """What is inferred of each hypothesis. Path 0 is the direct one.

    Attributes:
        lags: `(hypotheses, channels, paths)`, each path's likeliest arrival.
        amplitudes: Its posterior mean: the product of two is their pair's z-score.
        probabilities: That it arrived as the geometry says, and so tells of the position.
        heights: Its peak's z-score against the clutter.
        planes: The log likelihood ratio of its plane being a good mirror.
        evidence: `(hypotheses, channels)`, each channel's log likelihood ratio.
        inverted: The log likelihood ratio of its sign being negative.
        strengths: `(hypotheses,)`, a path's amplitude for each unit of its gain.
        powers: The squared z-score of all the paths together.
    """

    lags: Integers
    amplitudes: Floats
    probabilities: Floats
    heights: Floats
    planes: Floats
    evidence: Floats
    inverted: Floats
    strengths: Floats
    powers: Floats

    @classmethod
    def unknown(cls, hypotheses: int, channels: int, paths: int) -> Self:
        by_path, by_channel = np.zeros((4, hypotheses, channels, paths)), (2, hypotheses, channels)
        lags = np.zeros(by_path.shape[1:], np.intp)
        return cls(lags, *by_path, *np.zeros(by_channel), *np.zeros((2, hypotheses)))


@inlined
def _matched_filter(
    pairs: Pairs, lags: Integers, amplitudes: Floats, channel: int, near: int, taps: Floats
) -> tuple[int, float]:
    """Write the others' paths into `taps`. Gives their number, and the filter's energy there."""
    size, count, energy = len(pairs.overlap), 0, 0.0
    for other in range(len(lags)):
        row = pairs.rows[channel, other]
        for path in range(lags.shape[1]):
            amplitude, lag = amplitudes[other, path], size // 2 + near - lags[other, path]
            if amplitude and other != channel and 0 <= lag < size:
                energy += (amplitude * pairs.weights[row] * pairs.overlap[lag]) ** 2
                taps[count, 0], taps[count, 1] = row, lags[other, path]
                taps[count, 2], taps[count, 3] = amplitude, other > channel
                count += 1
    return count, energy


@inlined
def _respond(pairs: Pairs, taps: Floats, count: int, start: int, size: int, out: Floats) -> None:
    """The filter's output from the lag `start` on. Unsigned indices let the loops vectorise."""
    values, lags = pairs.values, len(pairs.overlap)
    for n in range(size):
        out[n] = 0
    for tap in range(count):
        centre, lag = int(taps[tap, 0]) * lags + lags // 2, start - int(taps[tap, 1])
        first, stop = max(1 - lags // 2 - lag, 0), min(lags // 2 - lag, size)
        weight, origin = np.float32(taps[tap, 2]), np.uintp(first)
        if taps[tap, 3]:
            for n in range(stop - first):
                at = np.uintp(centre + lag + first) + np.uintp(n)
                out[origin + np.uintp(n)] += weight * values[at]
        else:  # the pair's lags run the other way
            for n in range(stop - first):
                at = np.uintp(centre - lag - first) - np.uintp(n)
                out[origin + np.uintp(n)] += weight * values[at]


@inlined
def _subtract(pairs: Pairs, lag: int, height: float, start: int, size: int, out: Floats) -> None:
    """Take one path's peak out of a response, so that its lobes pass for no other path."""
    peak, first = pairs.peak, start - lag + len(pairs.peak) // 2
    for n in range(max(-first, 0), min(len(peak) - first, size)):
        out[np.uintp(n)] -= np.float32(height) * peak[np.uintp(first + n)]


@inlined
def _marginal(
    evidence: Evidence, response: Floats, scale: float, expected: float, prior: Floats
) -> tuple[float, int]:
    """A path's likelihood ratio, summed over a prior of its arrival; and the likeliest lag."""
    ratios, steps = evidence.ratios, np.float32(scale * evidence.z_steps)
    row = ratios[min(int(expected * evidence.expected_steps + 0.5), len(ratios) - 1)]
    total, most, best = 0.0, 0.0, 0
    for n in range(len(prior)):
        column = min(max(int(response[n] * steps + np.float32(0.5)), 0), len(row) - 1)
        term = row[np.uintp(column)] * prior[n]
        total += term
        if term > most:
            most, best = term, n
    return total, best


@inlined
def _begin(pairs: Pairs, predicted: Floats, gains: Floats, loudness: Floats) -> float:
    """A start's strength, by the pairs' peaks near its TDOAs; and each channel's `loudness`."""
    size, found, expected = len(pairs.overlap), 0.0, 1e-9
    loudness[:] = 0
    for one in range(len(gains)):
        for other in range(one + 1, len(gains)):
            row, peak = pairs.rows[one, other], 0.0
            lag = size // 2 + int(predicted[one, 0] - predicted[other, 0])
            if FIRST_REACH <= lag < size - FIRST_REACH:
                for n in range(lag - FIRST_REACH, lag + FIRST_REACH + 1):
                    peak = max(peak, abs(pairs.values[row * size + n]))
                shape = gains[one, 0] * gains[other, 0] * pairs.weights[row] ** 2
                found, expected = found + peak * shape, expected + shape**2
            loudness[one] += peak**2
            loudness[other] += peak**2
    return math.sqrt(found / expected) + 1e-3


@kernel
def update(
    pairs: Pairs,
    evidence: Evidence,
    priors: Priors,
    predicted: Floats,
    gains: Floats,
    windows: tuple[Floats, Floats, Floats],
    arrivals: Arrivals,
) -> None:
    """One pass over the channels of each hypothesis, in place.

    `predicted` and `gains` are `(hypotheses, channels, paths)`, for the first so many paths.
    `windows` are the priors of a direct, a hidden and a reflected path's arrival.
    """
    hypotheses, channels, paths = predicted.shape
    direct_window, hidden_window, echo_window = windows
    absent = 1 - priors.visible - priors.hidden
    taps = np.empty((channels * arrivals.lags.shape[2], 4))
    response, peaks = np.empty(LATE_WINDOW, np.float32), np.empty(paths)
    loudness, order = np.zeros(channels), np.arange(channels)
    for h in range(hypotheses):
        lags, amplitudes, planes = arrivals.lags[h], arrivals.amplitudes[h], arrivals.planes[h]
        if not arrivals.strengths[h]:
            arrivals.strengths[h] = _begin(pairs, predicted[h], gains[h], loudness)
        else:
            for channel in range(channels):
                loudness[channel] = abs(amplitudes[channel, 0])
        for turn in range(channels):  # the clearest first, whatever the order of the list
            order[turn] = loudness.argmax()
            loudness[order[turn]] = -1
        strength, power = arrivals.strengths[h], 0.0
        found, expected_sum = STRENGTH_INERTIA * strength, STRENGTH_INERTIA
        for turn in range(channels):
            channel = int(order[turn])
            gain, start = gains[h, channel, 0], round(predicted[h, channel, 0]) - WINDOW // 2
            count, energy = _matched_filter(
                pairs, lags, amplitudes, channel, start + WINDOW // 2, taps
            )
            for path in range(paths):
                amplitudes[channel, path] = arrivals.probabilities[h, channel, path] = 0
                peaks[path] = 0
            if energy < 1e-6:  # nothing to match it against: it sets the time for the rest
                lags[channel, 0], amplitudes[channel, 0] = start + WINDOW // 2, strength * gain
                arrivals.probabilities[h, channel, 0], arrivals.heights[h, channel, 0] = 0.5, 1e3
                arrivals.evidence[h, channel] = arrivals.inverted[h, channel] = 0
                continue
            expected = strength * gain * math.sqrt(energy)
            deviation = math.sqrt(1 + priors.clutter * expected**2)
            expected = max(expected / deviation, priors.least_z)
            scale = 1 / (math.sqrt(energy) * deviation)

            # The direct path, which also decides the sign.
            _respond(pairs, taps, count, start, LATE_WINDOW, response)
            total = most = plain = probability = 0.0
            at, free, chosen = 0, True, 1.0
            for sign, prior in ((1.0, 1 - priors.inverted), (-1.0, priors.inverted)):
                seen, first = _marginal(evidence, response, sign * scale, expected, direct_window)
                bent, late = _marginal(
                    evidence, response, sign * scale, expected * priors.hidden_gain, hidden_window
                )
                seen, bent = priors.visible * seen, priors.hidden * bent
                ratio = seen + bent + absent
                total, plain = total + prior * ratio, plain or ratio
                if prior * ratio > most:
                    most, free, chosen = prior * ratio, bent < ratio / 2, sign
                    probability, at = (seen / ratio, first) if free else (bent / ratio, late)
            arrivals.inverted[h, channel] = math.log(ratio / plain)
            log_ratio = math.log(total)

            for path in range(paths):
                if path:
                    if not gains[h, channel, path]:
                        continue
                    start, free = round(predicted[h, channel, path]) - WINDOW // 2, True
                    _respond(pairs, taps, count, start, WINDOW, response)
                    for earlier in range(path):
                        if peaks[earlier]:
                            lag, height = lags[channel, earlier], peaks[earlier]
                            _subtract(pairs, lag, height, start, WINDOW, response)
                    own = expected * gains[h, channel, path] / gain
                    ratio, at = _marginal(evidence, response, chosen * scale, own, echo_window)
                    planes[channel, path] = math.log(1 + priors.echo * (ratio - 1))
                    log_odds = priors.plane_log_odds - planes[channel, path]
                    for other in range(channels):
                        log_odds += planes[other, path]
                    prior = priors.echo / (1 + math.exp(min(-log_odds, 30)))
                    log_ratio += math.log(1 + prior * (ratio - 1))
                    probability = prior * ratio / (1 + prior * (ratio - 1))
                height = chosen * scale * response[at]
                if probability > LEAST_PROBABILITY and height > 0:
                    lags[channel, path], arrivals.heights[h, channel, path] = start + at, height
                    peaks[path] = response[at] * min(2 * probability, 1)
                    shrunk = probability * response[at] * height**2 / (1 + height**2)
                    amplitudes[channel, path] = shrunk / energy
                    arrivals.probabilities[h, channel, path] = probability * free
                    power += (probability * response[at]) ** 2 / energy
            arrivals.evidence[h, channel] = log_ratio
            weight = gain * arrivals.probabilities[h, channel, 0]
            found += weight * abs(amplitudes[channel, 0])
            expected_sum += weight * gain
        arrivals.strengths[h], arrivals.powers[h] = found / expected_sum, power / 2
        negative = 0.0
        for channel in range(channels):
            negative += np.sign(-amplitudes[channel, 0])
        if negative > 0:  # sound cannot tell all signs from their opposites: most are positive
            for channel in range(channels):
                for path in range(paths):
                    amplitudes[channel, path] *= -1


@kernel
def responses(
    pairs: Pairs,
    arrivals: Arrivals,
    rows: Integers,
    starts: Integers,
    size: int,
    near: int,
    residual: bool,
) -> tuple[Floats, Floats]:
    """The channels' responses as z-scores `(hypotheses, rows, size)`, from each one's start on.

    Also the z-score that a path of amplitude 1 would have, `near` lags after the start. With
    `residual`, the paths that were found are taken out.
    """
    hypotheses, channels, paths = arrivals.lags.shape
    out = np.empty((hypotheses, len(rows), size), np.float32)
    norms, taps = np.empty((hypotheses, len(rows))), np.empty((channels * paths, 4))
    for h in range(hypotheses):
        lags, amplitudes = arrivals.lags[h], arrivals.amplitudes[h]
        for row, channel in enumerate(rows):
            start, response = starts[h, channel], out[h, row]
            count, energy = _matched_filter(pairs, lags, amplitudes, channel, start + near, taps)
            _respond(pairs, taps, count, start, size, response)
            for path in range(paths if residual else 0):
                if amplitudes[channel, path]:
                    height = amplitudes[channel, path] * energy
                    _subtract(pairs, lags[channel, path], height, start, size, response)
            norms[h, row] = math.sqrt(energy) + 1e-3
            response *= np.float32(1 / norms[h, row])
    return out, norms
