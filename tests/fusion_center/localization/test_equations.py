"""The default preset's fast solvers against the plain dense equations."""

import numpy as np
import pytest
from support.free_field import LAYOUT, MICROPHONES, ROOM, SOURCE, bursts, heard

from fusion_center.jitter_buffer import JitterBuffer
from fusion_center.localization import spatial_sbl, srp
from fusion_center.localization.arrivals import responses
from fusion_center.localization.frequency_sbl import PRIOR_NODES, TileSbl
from fusion_center.localization.gcc import Correlations
from fusion_center.localization.path_model import gains
from fusion_center.localization.search import Search
from protocol.codec.encoding import DEFAULT_ENCODING as ENCODING
from protocol.codec.matrix import bin_signs, matrix_numbers, sensing_matrices
from protocol.codec.quantiser import distortion
from sonomesh.offline.nodes import OfflineNodes
from sonomesh.presets import PRESETS

WAVENUMBERS = 2 * np.pi * ENCODING.frequencies_hz / LAYOUT.speed_of_sound
BINS = ENCODING.tile_bins


@pytest.fixture(scope="module")
def window():
    nodes, buffer = OfflineNodes(LAYOUT, PRESETS["default"]), JitterBuffer(ENCODING, [], 0)
    [block] = nodes.on_one_clock([heard(bursts(0.5), noise=0.02)], 48_000)
    for channel, packet in block.packets:
        buffer.load(channel, packet)
    return buffer.close(0, 1)


def test_the_frequency_stage_is_equation_21_on_each_tile(window):
    values = TileSbl(rounds=3)(window).values.reshape(8, -1, BINS)
    error = distortion(ENCODING.bits)
    for number in np.flatnonzero(values.any(axis=(0, 2)))[::7]:
        sent = {c: t.take(t.numbers == number) for c, t in window.tiles.items()}
        sent = {channel: tile for channel, tile in sent.items() if len(tile)}
        y = np.vstack([tile.values / tile.levels for tile in sent.values()]).T / (1 - error)
        theta = sensing_matrices(ENCODING)[matrix_numbers(ENCODING, 0, number)]
        gamma = np.ones(BINS)
        for _ in range(4):
            prior = np.diag(gamma.repeat(2))
            xi = theta @ prior @ theta.T + error / (1 - error) * np.eye(len(y))
            inverse = np.linalg.inv(xi)
            mean = prior @ theta.T @ inverse @ y
            for k in range(BINS):
                atom = theta[:, 2 * k : 2 * k + 2]
                observed = np.trace(atom.T @ inverse @ y @ y.T @ inverse @ atom)
                ratio = observed / np.trace(atom.T @ inverse @ atom)
                gamma[k] *= np.sqrt((ratio + PRIOR_NODES) / (len(sent) + PRIOR_NODES))
        for column, (channel, tile) in zip(mean.T, sent.items(), strict=True):
            bins = column[0::2] + 1j * column[1::2]
            bins *= (
                bin_signs(ENCODING, window.packets[channel][0].stream)[number % ENCODING.bands]
                * tile.levels
            )
            bins *= tile.levels / np.sqrt(np.mean(np.abs(bins) ** 2))
            np.testing.assert_allclose(values[channel, number], bins, atol=1e-4)


@pytest.fixture(scope="module")
def search(window):
    values = TileSbl()(window).values
    gcc = Correlations.of(values, ENCODING, MICROPHONES, LAYOUT.speed_of_sound)
    return Search(gcc, LAYOUT, MICROPHONES, echoes=True)


@pytest.mark.parametrize("points", [[SOURCE], [SOURCE, [4, 1, 2], [3, 3, 1]]])
def test_the_spatial_stage_is_equation_12_on_each_tile(window, points):
    lengths = np.linalg.norm(
        LAYOUT.propagation.images(MICROPHONES) - np.array(points)[:, None, None], axis=3
    )
    atoms = [spatial_sbl.atom(each, gains(each), WAVENUMBERS) for each in lengths]
    plain = np.sum(gains(lengths[0]) * np.exp(-1j * WAVENUMBERS[:, None, None] * lengths[0]), 2)
    np.testing.assert_allclose(atoms[0] * abs(plain).max() / abs(atoms[0]).max(), plain, atol=1e-3)
    tiles = spatial_sbl.SentTiles.of(TileSbl()(window).values, BINS)
    fast = spatial_sbl.Separation.of(tiles, atoms, rounds=3)
    for tile in range(0, len(tiles.numbers), 11):
        gamma = np.full(len(points), spatial_sbl.FIRST_VARIANCE)
        for _ in range(3):
            observed = expected = 0
            for atoms, x in zip(fast.atoms[tile].astype(complex), tiles.data[tile], strict=True):
                inverse = np.linalg.inv(atoms @ np.diag(gamma) @ atoms.conj().T + np.eye(8))
                upsilon = np.outer(x, x.conj())
                observed += np.diag(atoms.conj().T @ inverse @ upsilon @ inverse @ atoms).real
                expected += np.diag(atoms.conj().T @ inverse @ atoms).real
            gamma = gamma * observed / expected
        np.testing.assert_allclose(fast.variances[tile], gamma, rtol=1e-3)


def test_each_pair_peaks_at_its_tdoa(search):
    gcc, ranges = search.correlations, np.linalg.norm(MICROPHONES - SOURCE, axis=1)
    lags = gcc.values.argmax(axis=1) - gcc.values.shape[1] // 2
    np.testing.assert_allclose(lags, (ranges[gcc.first] - ranges[gcc.second]) / gcc.lag_m, atol=1.1)


def test_the_scan_is_the_sum_of_its_table_over_pairs_and_paths():
    random = np.random.default_rng(0)
    table, (first, second) = random.random((28, 900), np.float32), np.triu_indices(8, 1)
    ends = (LAYOUT.propagation.images(MICROPHONES) * 40).astype(np.float32)
    points = (random.uniform(0, ROOM, (700, 3)) * 40).astype(np.float32)
    delays = np.rint(np.linalg.norm(ends[:, :, None] - points, axis=3)).astype(int)
    apart, plain = delays - delays[:, :1] > 9, np.zeros(len(points))
    apart[:, 0] = True
    terms = [(0, 0, 1), *[t for k in range(1, 7) for t in [(k, 0, 0.4), (0, k, 0.4), (k, k, 0.3)]]]
    table[:, [0, -1]] = 0  # where an echo that merges with the direct sound lands
    for row, i, j in zip(table, first, second, strict=True):
        for a, b, weight in terms:
            found = row[(delays[i, a] - delays[j, b] + 450).clip(0, 899)]
            plain += weight * found * apart[i, a] * apart[j, b]
    weights = np.array([1, 0.4, 0.3], np.float32)
    fast = srp._summed(table, first, second, ends, points.T.copy(), weights, 9)
    assert np.mean(np.isclose(fast, plain, atol=1e-2)) > 0.98  # but for ties in rounding


def test_a_channels_response_is_the_matched_filter_of_the_others_paths(search):
    gcc, arrivals = search.correlations, search.best.arrivals
    [lags], [amplitudes] = arrivals.lags, arrivals.amplitudes
    starts, centre = lags[:, 0] - 100, gcc.values.shape[1] // 2
    [fast], [norms] = responses(search.fit.pairs, arrivals, starts[None], 300, 100, False)
    plain = np.zeros((8, 300))
    for row, i, j in zip(gcc.values, gcc.first, gcc.second, strict=True):
        for own, other, sign in [(i, j, 1), (j, i, -1)]:
            gaps = starts[own] + np.arange(300) - lags[other, :, None]
            plain[own] += amplitudes[other] @ row.take(centre + sign * gaps, mode="clip")
    np.testing.assert_allclose(fast * norms[:, None], plain, atol=1e-2)
    assert np.all(np.abs(fast.argmax(axis=1) - 100) <= 1)


def test_the_slopes_are_the_derivatives_of_the_predicted_ranges(search):
    fit, values = search.fit, np.array([[*SOURCE, 0.3, 0, *np.zeros(6)]])

    def ranges_m(values):
        return fit.predicted(values, fit.geometry(values)[0])[0] * search.correlations.lag_m

    for column, step in enumerate(1e-6 * np.eye(values.shape[1])):
        numeric = (ranges_m(values + step) - ranges_m(values)) / 1e-6
        np.testing.assert_allclose(fit.geometry(values)[1][0, ..., column], numeric, atol=1e-4)
