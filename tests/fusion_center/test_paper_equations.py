"""The fast solvers against the paper's equations written out in full, NM × NM."""

import numpy as np
import pytest

from fusion_center.paper import NOISE_AT_START, PaperFrequencySbl, PaperSpatialSbl
from fusion_center.stages import Window
from protocol.codec.encoding import PAPER_ENCODING
from protocol.codec.matrix import sensing_matrices
from protocol.codec.tiles import Tiles
from protocol.layout import Layout

N, M, F, KEPT, ROUNDS = 12, 4, 64, 3, 6
ENCODING = PAPER_ENCODING.changed(frame_samples=F, rows=N)
BINS = np.arange(1, F // 2)
THETA = sensing_matrices(ENCODING)[0] @ np.exp(2j * np.pi * np.outer(np.arange(F), BINS) / F)
POINTS = np.array([(x, y, 1) for x in np.arange(6) * 0.2 for y in np.arange(5) * 0.2])
SPATIAL = PaperSpatialSbl(rounds=ROUNDS, tolerance=0, prune=0)


@pytest.fixture(params=range(3))
def case(request):
    random = np.random.default_rng(request.param)
    microphones = random.uniform(0, (1, 0.8, 2), (M, 3))
    layout = Layout(tuple("abcd"), microphones, room=(1, 0.8, 2), height=1)
    values = random.standard_normal((M, N))
    tiles = {m: Tiles(np.array([0]), np.ones(1), values[[m]]) for m in range(M)}
    return (
        Window(ENCODING, 0, 1, tiles),
        layout,
        (values / np.sqrt(np.mean(values**2, axis=1))[:, None]).ravel(),
    )


def frequency_stage(window, output):
    return PaperFrequencySbl(frequencies=KEPT, output=output, rounds=ROUNDS, tolerance=0)(window)


def unexplained(columns, y):
    projector = np.eye(len(y)) - columns @ np.linalg.pinv(columns)
    return np.trace(projector @ np.outer(y, y.conj())).real


def manifolds(layout, frequencies_hz):
    delays_s = np.linalg.norm(layout.microphones[:, None] - POINTS, axis=2) / layout.speed_of_sound
    return [np.exp(-2j * np.pi * f * delays_s) for f in frequencies_hz]


def dense_round(dictionaries, data, xi, noises):
    """Equations (26) and (28); with A for U they are (12) and (7)."""
    above = below = 0
    for u, y, noise in zip(dictionaries, data, noises, strict=True):
        inverse = np.linalg.inv(u @ np.diag(xi) @ u.conj().T + noise * np.eye(len(y)))
        above += np.diag(u.conj().T @ inverse @ np.outer(y, y.conj()) @ inverse @ u).real
        below += np.diag(u.conj().T @ inverse @ u).real
    return xi * above / below


def test_frequency_stage(case):
    window, _, y = case
    blocks = [np.kron(np.eye(M), np.c_[theta.real, -theta.imag]) for theta in THETA.T]

    def inverse_of(zeta, noise):  # (23)
        signal = sum(z * b @ b.T for z, b in zip(zeta, blocks, strict=True))
        return np.linalg.inv(signal + noise * np.eye(N * M))

    zeta = np.full(len(BINS), y @ y / sum(np.sum(b**2) for b in blocks))
    noise = NOISE_AT_START * np.mean(y**2)
    for _ in range(ROUNDS):
        inverse = inverse_of(zeta, noise)
        above = [np.trace(b.T @ inverse @ np.outer(y, y) @ inverse @ b) for b in blocks]
        zeta = zeta * above / [np.trace(b.T @ inverse @ b) for b in blocks]  # (21)
        kept = np.sort(np.argsort(zeta)[-KEPT:])
        noise = unexplained(np.hstack([blocks[f] for f in kept]), y) / (M * (N - 2 * KEPT))  # (22)
    means = np.array([zeta[f] * blocks[f].T @ inverse_of(zeta, noise) @ y for f in kept])

    spectra = frequency_stage(window, "posterior")
    np.testing.assert_allclose(spectra.spectrum.power, zeta, rtol=1e-9)
    np.testing.assert_allclose(spectra.frequencies_hz, BINS[kept] * 48_000 / F)
    np.testing.assert_allclose(spectra.values[:, 0].T, means.view(complex), rtol=1e-9)


def test_spatial_stage_as_printed(case):
    window, layout, y = case
    spectra = frequency_stage(window, "projection")
    thetas = THETA.T[np.isin(BINS * 48_000 / F, spectra.frequencies_hz)]
    thetas = thetas / np.sqrt(np.sum(np.abs(thetas) ** 2) / KEPT)  # only fixes the unit of ξ
    y = y / np.linalg.norm(y)
    steering = manifolds(layout, spectra.frequencies_hz)
    dictionaries = [np.kron(a, theta[:, None]) for a, theta in zip(steering, thetas, strict=True)]
    assert dictionaries[0].shape == (N * M, len(POINTS))

    along = y.reshape(M, N) @ thetas.conj().T / np.linalg.norm(thetas, axis=1)
    xi = np.full(len(POINTS), np.mean(np.abs(along) ** 2) / len(POINTS))
    noises = [1 / (N * M - 1)] * KEPT
    for _ in range(ROUNDS):
        xi = dense_round(dictionaries, [y] * KEPT, xi, noises)
        noises = [unexplained(u[:, [xi.argmax()]], y) / (N * M - 1) for u in dictionaries]  # (27)

    np.testing.assert_allclose(SPATIAL(spectra, layout).map.power.ravel(), xi, rtol=1e-8)


def test_spatial_stage_on_the_posterior_mean(case):
    window, layout, _ = case
    spectra = frequency_stage(window, "posterior")
    data = [x * np.sqrt(M) / np.linalg.norm(x) for x in spectra.values[:, 0].T]
    steering = manifolds(layout, spectra.frequencies_hz)

    xi, left = np.full(len(POINTS), 1 / len(POINTS)), M
    for _ in range(ROUNDS):
        xi = dense_round(steering, data, xi, [SPATIAL.noise_margin * left / (M - 1)] * KEPT)
        pairs = zip(steering, data, strict=True)
        left = np.mean([unexplained(a[:, [xi.argmax()]], x) for a, x in pairs])  # (13)

    np.testing.assert_allclose(SPATIAL(spectra, layout).map.power.ravel(), xi, rtol=1e-8)
