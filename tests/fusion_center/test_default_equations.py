"""The default preset's fast solvers against the plain dense equations."""

import numpy as np
import pytest
from support.free_field import LAYOUT, MICROPHONES, SOURCE, bursts, heard

from fusion_center.jitter_buffer import JitterBuffer
from fusion_center.localization import spatial_sbl as separation
from fusion_center.localization.frequency_sbl import PRIOR_NODES, TileSbl
from fusion_center.localization.gcc import Correlations, coherence
from fusion_center.localization.propagation import Paths, steering
from protocol.codec.encoding import DEFAULT_ENCODING as ENCODING
from protocol.codec.matrix import bin_signs, matrix_numbers, sensing_matrices
from protocol.codec.quantiser import distortion
from sonomesh.offline.nodes import OfflineNodes
from sonomesh.presets import PRESETS

WAVENUMBERS = 2 * np.pi * ENCODING.frequencies_hz / LAYOUT.speed_of_sound
BINS = ENCODING.tile_bins


@pytest.fixture(scope="module")
def window():
    nodes, buffer = OfflineNodes(LAYOUT.names, PRESETS["default"]), JitterBuffer(ENCODING, [], 0)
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
            bins *= bin_signs(ENCODING, channel)[number % ENCODING.bands] * tile.levels
            bins *= tile.levels / np.sqrt(np.mean(np.abs(bins) ** 2))
            np.testing.assert_allclose(values[channel, number], bins, atol=1e-4)


@pytest.mark.parametrize("points", [[SOURCE], [SOURCE, [4, 1, 2], [3, 3, 1]]])
def test_the_spatial_stage_is_equation_12_on_each_tile(window, points):
    lengths = list(
        Paths.of(MICROPHONES, LAYOUT.propagation).lengths_m(np.array(points)).transpose(2, 0, 1)
    )
    values = TileSbl()(window).values
    fast = separation.Separation.of(values, lengths, WAVENUMBERS, tile_bins=BINS, rounds=3)
    for tile in range(0, len(fast.numbers), 11):
        gamma = np.full(len(points), separation.FIRST_VARIANCE)
        for _ in range(3):
            observed = expected = 0
            for atoms, x in zip(fast.atoms[tile].astype(complex), fast.data[tile], strict=True):
                inverse = np.linalg.inv(atoms @ np.diag(gamma) @ atoms.conj().T + np.eye(8))
                upsilon = np.outer(x, x.conj())
                observed += np.diag(atoms.conj().T @ inverse @ upsilon @ inverse @ atoms).real
                expected += np.diag(atoms.conj().T @ inverse @ atoms).real
            gamma = gamma * observed / expected
        np.testing.assert_allclose(fast.variances[tile], gamma, rtol=1e-3)


def test_look_ups_in_the_lags_are_steered_power(window):
    values = TileSbl()(window).values
    correlations = Correlations.of(values, ENCODING, MICROPHONES[:], LAYOUT.speed_of_sound)
    points = SOURCE + np.random.default_rng(0).normal(0, 0.03, (60, 3))
    lengths = Paths.of(MICROPHONES).lengths_m(points)
    cross = np.einsum("itf,jtf->fij", values, values.conj()) * (1 - np.eye(8))
    cross *= coherence(WAVENUMBERS)[:, None, None]
    atoms = [steering(lengths[..., n], WAVENUMBERS) for n in range(len(points))]
    dense = [np.einsum("fi,fij,fj->", a.conj(), cross, a).real for a in atoms]
    assert np.corrcoef(dense, correlations.steered(lengths))[0, 1] > 0.97


def test_widening_is_a_running_maximum(window):
    narrow = Correlations.of(TileSbl()(window).values, ENCODING, MICROPHONES, 343.0)
    wide = narrow.widened(10 * narrow.lag_m)
    spans = np.lib.stride_tricks.sliding_window_view(narrow.values, 11, axis=1)
    assert np.array_equal(wide.values[:, 5:-5], spans.max(axis=2))
