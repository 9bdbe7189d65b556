"""The default preset's fast solvers against the plain dense equations."""

from dataclasses import replace

import numpy as np
import pytest
from support.free_field import LAYOUT, MICROPHONES, ROOM, SOURCE, bursts, heard

from fusion_center.jitter_buffer import JitterBuffer
from fusion_center.localization import gauss_newton, spatial_sbl, srp
from fusion_center.localization.arrivals import responses
from fusion_center.localization.frequency_sbl import PRIOR_NODES, TileSbl
from fusion_center.localization.gcc import Correlations
from fusion_center.localization.groups import Neighbourhood
from fusion_center.localization.influence import LEAST_MOVE_M, Influence
from fusion_center.localization.path_model import gains
from fusion_center.localization.search import Search
from fusion_center.localization.sent_tiles import SentTiles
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


@pytest.mark.parametrize("matrix", [None, np.random.default_rng(0).normal(size=(14, 16))])
def test_the_frequency_stage_is_equation_21_on_each_tile(window, matrix):
    window = replace(window, encoding=ENCODING.changed(matrix=matrix))
    values = TileSbl(rounds=3)(window).values.reshape(8, -1, BINS)
    error = distortion(ENCODING.bits)
    for number in np.flatnonzero(values.any(axis=(0, 2)))[::7]:
        sent = {c: t.take(t.numbers == number) for c, t in window.tiles.items()}
        sent = {channel: tile for channel, tile in sent.items() if len(tile)}
        y = np.vstack([tile.values / tile.levels for tile in sent.values()]).T / (1 - error)
        theta = sensing_matrices(window.encoding)[matrix_numbers(window.encoding, 0, number)]
        theta = theta / np.sqrt(np.mean(theta**2) * 2 * BINS)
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
    return Search(gcc, Neighbourhood(LAYOUT, LAYOUT.space, LAYOUT.propagation), MICROPHONES, True)


@pytest.mark.parametrize("points", [[SOURCE], [SOURCE, [4, 1, 2], [3, 3, 1]]])
def test_the_spatial_stage_is_equation_12_on_each_tile(window, points):
    lengths = np.linalg.norm(
        LAYOUT.propagation.images(MICROPHONES) - np.array(points)[:, None, None], axis=3
    )
    atoms = [
        spatial_sbl.atom(*each, WAVENUMBERS) for each in zip(lengths, gains(lengths), strict=True)
    ]
    plain = np.sum(gains(lengths)[0] * np.exp(-1j * WAVENUMBERS[:, None, None] * lengths[0]), 2).T
    np.testing.assert_allclose(atoms[0] * abs(plain).max() / abs(atoms[0]).max(), plain, atol=1e-3)
    tiles = SentTiles.of(TileSbl()(window).values, BINS)
    fast = spatial_sbl.Separation.of(tiles, atoms, rounds=3)
    left = fast.without([0]).data
    for tile in range(0, len(tiles.numbers), 11):
        band = np.reshape(atoms, (len(points), 8, -1, BINS))[
            :, :, tiles.numbers[tile] % tiles.bands
        ]
        dictionaries = (band * (tiles.levels[tile, :, None] > 0)).T.astype(complex)
        gamma = np.full(len(points), spatial_sbl.FIRST_VARIANCE)
        for _ in range(3):
            observed = expected = 0
            for a, x in zip(dictionaries, tiles.data[tile].T, strict=True):
                inverse = np.linalg.inv(a @ np.diag(gamma) @ a.conj().T + np.eye(8))
                upsilon = np.outer(x, x.conj())
                observed += np.diag(a.conj().T @ inverse @ upsilon @ inverse @ a).real
                expected += np.diag(a.conj().T @ inverse @ a).real
            gamma = gamma * observed / expected
        np.testing.assert_allclose(fast.variances[tile], gamma, rtol=1e-3, atol=1e-8)
        a, x = dictionaries, tiles.data[tile].T[..., None]
        means = (
            gamma[:, None] * a.conj().mT @ np.linalg.solve(a * gamma @ a.conj().mT + np.eye(8), x)
        )
        residual = (x - a[..., :1] @ means[:, :1])[..., 0].T
        weight = np.linalg.norm(left[tile]) / np.linalg.norm(residual)
        np.testing.assert_allclose(left[tile] / weight, residual, atol=1e-3)


def test_the_tiles_sums_are_those_of_the_dense_coefficients(window):
    values, (first, second) = TileSbl()(window).values, np.triu_indices(8, 1)
    tiles, products = SentTiles.of(values, BINS), values[first] * values[second].conj()
    cross, power = tiles.cross_spectra()
    np.testing.assert_allclose(cross, products.sum(axis=1), atol=1e-2)
    np.testing.assert_allclose(power, np.sum(abs(products) ** 2, axis=1), rtol=1e-3)
    atom = np.exp(1j * np.arange(8)[:, None] * WAVENUMBERS).astype(np.complex64)
    steered = 2 * np.sum(products * (atom[first].conj() * atom[second])[:, None], axis=0).real
    by_tile = steered.reshape(-1, BINS).sum(axis=1)[tiles.numbers]
    np.testing.assert_allclose(tiles.powers(atom), by_tile, atol=0.05)


def test_the_scans_table_is_a_running_mean_taken_twice():
    z = np.random.default_rng(0).normal(0, 2, (3, 800)).astype(np.float32)
    steps = np.rint((z[:, ::2].clip(-5, 5) + 5) * 25.5).astype(int)
    box = np.ones(7) / 7
    plain = [np.convolve(row, np.convolve(box, box), "same") for row in srp._ratio_table()[steps]]
    fast = srp._triangular_means(srp._second_sums(z, srp._ratio_table()), 3)
    np.testing.assert_allclose(fast[:, 8:-8], np.array(plain)[:, 8:-8], rtol=1e-4)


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
    [fast], [norms] = responses(
        search.fit.pairs, arrivals, np.arange(8), starts[None], 300, 100, False
    )
    plain = np.zeros((8, 300))
    for row, i, j in zip(gcc.values, gcc.first, gcc.second, strict=True):
        for own, other, sign in [(i, j, 1), (j, i, -1)]:
            gaps = starts[own] + np.arange(300) - lags[other, :, None]
            plain[own] += amplitudes[other] @ row.take(centre + sign * gaps, mode="clip")
    np.testing.assert_allclose(fast * norms[:, None], plain, atol=1e-2)
    assert np.all(np.abs(fast.argmax(axis=1) - 100) <= 1)


def test_a_channels_influence_is_the_move_of_a_least_squares_without_it(search):
    fit, best = search.fit, search.best
    best = replace(best, values=best.values + 0.01)
    best = replace(best, arrivals=best.arrivals._replace(lags=best.arrivals.lags.copy()))
    best.arrivals.lags[0, 2, 0] += 20
    [lengths_m], [lags], [slopes] = fit.paths(best.values, 1)
    roots = np.sqrt(fit.weights(best.arrivals)[0, :, :1])
    design = roots * np.hstack([slopes[:, 0, :3], np.ones((8, 1)), lengths_m])
    late_m = roots * (best.arrivals.lags[0, :, :1] - lags) * search.correlations.lag_m
    prior = np.diag(1 / np.array([gauss_newton.BEYOND_M] * 4 + [gauss_newton.SLOWNESS_ERROR]))

    def position(rows):
        system = np.vstack([design[rows], prior]), np.append(late_m[rows], np.zeros(5))
        return np.linalg.lstsq(*system)[0][:3]

    plain = [np.linalg.norm(position(np.arange(8) != n) - position(slice(8))) for n in range(8)]
    fast = Influence(fit, best, is_at_height=False).by_channel
    np.testing.assert_allclose(np.exp(fast["move_without"]) - LEAST_MOVE_M, plain, atol=1e-6)


def test_a_step_solves_the_normal_equations_of_the_numerical_slopes(search):
    fit, heard = search.fit, search.best.arrivals
    values, lag_m = search.best.values + 0.003, search.correlations.lag_m

    def ranges_m(values):
        return fit.paths(values).lags.ravel() * lag_m

    steps = 1e-7 * np.eye(values.shape[1])
    slopes = np.array([(ranges_m(values + step) - ranges_m(values)) / 1e-7 for step in steps]).T
    variances = (0.1 / (heard.heights + 1e-3)) ** 2 + 1e-4
    variances[..., 1:] += gauss_newton.ECHO_ERROR_M**2
    variances[..., 1:] *= gauss_newton.ECHO_REDUNDANCY
    weights = (heard.probabilities / variances).ravel()
    residuals_m = heard.lags.ravel() * lag_m - ranges_m(values)
    deviations = [1, 1, 1, gauss_newton.BEYOND_M, gauss_newton.SLOWNESS_ERROR]
    precisions = np.array(deviations + [gauss_newton.PLANE_ERROR_M] * 6) ** -2.0
    information = slopes.T * weights @ slopes + np.diag(precisions)
    pulls = slopes.T * weights @ residuals_m - precisions * values[0] * (np.arange(11) != 3)
    damping = np.diag(np.arange(11) < 3) / gauss_newton.NEAR_M**2

    prior = gauss_newton.Prior(np.zeros(3), np.ones(3), np.zeros(3), np.full(3, 9.0), 0.0, 0.0)
    timing = gauss_newton.Timing(lag_m, 0.1, 1e-4)
    arrivals = heard.lags, gauss_newton.weighted(heard.heights, heard.probabilities, timing)
    [moved], [fast], _, [misfit] = gauss_newton.stepped(
        values, fit.paths(values), *arrivals, prior, timing
    )
    scales = np.sqrt(np.outer(information.diagonal(), information.diagonal()))
    np.testing.assert_allclose(fast / scales, information / scales, atol=0.02)
    np.testing.assert_allclose(
        moved - values, [np.linalg.solve(information + damping, pulls)], atol=2e-4
    )
    assert misfit == pytest.approx(weights @ residuals_m**2)


def test_a_path_is_weaker_by_its_length_and_its_reflection():
    lengths = np.array([[[2.0, 4.0, 2.05]]])  # the last is too near the direct one to count
    np.testing.assert_allclose(gains(lengths), np.array([[[1, 0.5 / 2, 0]]]) / np.hypot(2, 1))
