"""Algorithm 1 of Bai et al. as two solvers. docs/paper.md lists the misprints corrected here."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import pydantic

from fusion_center import sbl
from fusion_center.paper_frames import onset_frame
from fusion_center.paper_grid import Grid, assess
from fusion_center.stages import Finding, Spectra, Spectrum, Window
from protocol.arrays import Complexes, Floats, Integers
from protocol.codec.encoding import Encoding
from protocol.codec.matrix import sensing_matrices
from protocol.errors import InputError
from protocol.layout import Layout

NOISE_AT_START = 0.1  # of the data's power; the paper gives no first value
LEAST_NOISE = 1e-4  # of the data's power, so that Σ has an inverse in single precision
LEAST_VARIANCE = 1e-15  # of the data's power: where all is noise, stop before ξ underflows

Rounds = Annotated[int, pydantic.Field(ge=1, le=10_000)]
Share = Annotated[float, pydantic.Field(ge=0, lt=1)]


@dataclass(frozen=True, eq=False)
class Projections(Spectra):
    """The data of (25) without loss: θᴴy/‖θ‖ for each frequency, and what lies outside it."""

    gains: Floats  # ‖θ‖ for each frequency
    energy: float  # ‖y‖² over all channels


@pydantic.dataclasses.dataclass(frozen=True, kw_only=True)
class PaperFrequencySbl:
    """Section III-B: finds the strongest frequencies of the onset frame, by (21) to (23).

    `output="posterior"` hands on their posterior mean; "projection" gives (25) as printed.
    Both stages model all channels as equally loud. `level_channels` makes them so; without it, a
    microphone next to the source decides alone.
    """

    frequencies: Annotated[int, pydantic.Field(ge=1)] = 8
    output: Literal["posterior", "projection"] = "posterior"
    level_channels: bool = True
    rounds: Rounds = 30
    tolerance: Share = 1e-3

    def __call__(self, window: Window) -> Spectra:
        encoding = window.encoding
        channels, data = onset_frame(window)
        if encoding.rows <= 2 * self.frequencies:
            raise InputError(
                f"{encoding.rows} rows cannot hold {self.frequencies} frequencies and the noise: "
                f"raise the preset's rows above {2 * self.frequencies}, or keep fewer frequencies."
            )
        if self.level_channels:
            data = levelled(data, axis=0)
        frequencies_hz, atoms = fourier_atoms(encoding)
        power, means = self.learn(atoms, data.astype(float))
        precision = np.result_type(data, np.complex64)
        kept = strongest(power, self.frequencies)
        spectrum = Spectrum(frequencies_hz, power)
        if self.output == "posterior":
            values = means[kept].T[:, None].astype(precision)
            return Spectra(encoding, channels, frequencies_hz[kept], values, spectrum)
        gains = np.linalg.norm(atoms[:, kept], axis=0)
        values = (data.T @ atoms[:, kept].conj() / gains)[:, None].astype(precision)
        energy = float(np.sum(data.astype(float) ** 2))
        return Projections(
            encoding, channels, frequencies_hz[kept], values, spectrum, gains, energy
        )

    def learn(self, atoms: Complexes, data: Floats) -> tuple[Floats, Complexes]:
        """Each frequency's variance ζ, and its posterior mean `(frequencies, channels)`.

        Θ is `(rows, frequencies)` and y is `(rows, channels)`. As y is real, y = Re(Θ·s): each
        frequency has a cosine and a sine column, which share its variance.
        """
        rows, channels = data.shape
        if not data.any():
            return np.zeros(atoms.shape[1]), np.zeros((atoms.shape[1], channels), complex)
        columns = np.ascontiguousarray(atoms.conj()).view(float)
        power = np.mean(data**2)
        variances = np.full(atoms.shape[1], power * rows / np.sum(columns**2))
        noise = NOISE_AT_START * power
        for _ in range(self.rounds):
            inverse = np.linalg.inv(sbl.model_covariance(columns, variances.repeat(2), noise))
            observed, expected = (s[::2] + s[1::2] for s in sbl.update_sums(columns, inverse, data))
            before, variances = variances, variances * observed / (channels * expected)
            kept = atoms[:, strongest(variances, self.frequencies)]
            residual = sbl.residual_energy(np.hstack([kept.real, kept.imag]), data)
            freedom = channels * (rows - 2 * self.frequencies)
            noise = max(float(residual) / freedom, LEAST_NOISE * power)
            if _change(before, variances) < self.tolerance:
                break
        inverse = np.linalg.inv(sbl.model_covariance(columns, variances.repeat(2), noise))
        means = sbl.posterior_mean(columns, variances.repeat(2), inverse, data)
        return variances, means[::2] + 1j * means[1::2]


@pydantic.dataclasses.dataclass(frozen=True, kw_only=True)
class PaperSpatialSbl:
    """Section III-C: one variance for each grid point, by (26) to (28); reports the largest.

    The noise is `noise_margin` times what the best point leaves unexplained: with less, pairs of
    wrong points fit the echoes and take over. A point whose variance falls below `prune` times
    the largest is dropped for good.
    """

    grid_m: Annotated[float, pydantic.Field(ge=0.005, le=2)] = 0.2
    noise_margin: Annotated[float, pydantic.Field(ge=1, le=100)] = 3.0
    rounds: Rounds = 30
    tolerance: Share = 1e-3
    prune: Share = 1e-4

    def __call__(self, spectra: Spectra, layout: Layout) -> Finding:
        grid = Grid.over(layout, self.grid_m, spectra.values[:, :1].size)
        if not len(spectra.channels):
            return Finding((), grid.map(np.zeros(len(grid.points))))
        steering = grid.steering(layout, spectra)
        power = self.learn(steering, spectra)
        source = assess(grid, int(power.argmax()), steering, _by_frequency(spectra))
        return Finding((source,), grid.map(power))

    def learn(self, steering: Complexes, spectra: Spectra) -> Floats:
        """Each point's variance ξ, for steering vectors `(frequencies, channels, points)`."""
        frequencies, channels, points = steering.shape
        if not spectra.values.any():
            return np.zeros(points)
        if not isinstance(spectra, Projections):
            freedom = frequencies * max(channels - 1, 1) / self.noise_margin
            return self._rounds(steering, _by_frequency(spectra), lambda left: left.sum() / freedom)
        # U = A ⊗ θ acts only along θ, so the NM×NM equations shrink to M×M ones with the
        # dictionary ‖θ‖·A. The rest of y adds only to the noise of (27).
        gains = spectra.gains / np.sqrt(np.mean(spectra.gains**2))
        data = spectra.values.T.mT / spectra.energy**0.5
        outside = 1 - np.sum(np.abs(data) ** 2, axis=(1, 2))
        freedom = channels * spectra.encoding.rows - 1
        dictionary = steering * gains.astype(data.real.dtype)[:, None, None]
        return self._rounds(dictionary, data, lambda left: (outside + left) / freedom)

    def _rounds(
        self, dictionary: Complexes, data: Complexes, noise_of: Callable[[Floats], Floats]
    ) -> Floats:
        """`noise_of` gives σ² from the energy that is left unexplained at each frequency."""
        power = float(np.mean(np.abs(data) ** 2))
        result = np.zeros(dictionary.shape[2])
        alive = np.arange(len(result))
        variances = np.full(len(result), power / len(result), data.real.dtype)
        noise = noise_of(np.sum(np.abs(data) ** 2, axis=(1, 2)))
        for _ in range(self.rounds):
            inverse = np.linalg.inv(sbl.model_covariance(dictionary, variances, noise))
            observed, expected = sbl.update_sums(dictionary, inverse, data)
            before, variances = variances, variances * observed.sum(axis=0) / expected.sum(axis=0)
            left = sbl.residual_energy(dictionary[..., [variances.argmax()]], data)
            noise = np.maximum(noise_of(left), LEAST_NOISE * power)
            vanished = variances.max() < LEAST_VARIANCE * power
            if vanished or _change(before, variances) < self.tolerance:
                break
            keep = variances >= self.prune * variances.max()
            alive, variances = alive[keep], variances[keep]
            dictionary = dictionary.compress(keep, axis=2)
        result[alive] = variances
        return result


def fourier_atoms(encoding: Encoding) -> tuple[Floats, Complexes]:
    """The frequencies between 0 Hz and half the sample rate, and Θ = ΦΨ `(rows, frequencies)`."""
    atoms = np.fft.rfft(sensing_matrices(encoding)[0])[:, 1:-1].conj()
    return encoding.bin_hz * np.arange(1, atoms.shape[1] + 1, dtype=float), atoms


def levelled(values: sbl.Matrices, axis: int | tuple[int, ...]) -> sbl.Matrices:
    """Scaled to unit power over these axes; silence stays silent."""
    rms = np.sqrt(np.mean(np.abs(values).astype(float) ** 2, axis=axis, keepdims=True))
    return np.asarray(values / np.where(rms > 0, rms, 1), values.dtype)


def strongest(power: Floats, count: int) -> Integers:
    """The indices of the largest values, in rising order."""
    return np.sort(np.argsort(power)[-count:])


def _change(before: Floats, after: Floats) -> float:
    """The error e of Algorithm 1."""
    return float(np.abs(after - before).sum() / after.sum())


def _by_frequency(spectra: Spectra) -> Complexes:
    """`(frequencies, channels, frames)` at unit power each, for (26) gives them one variance."""
    return levelled(spectra.values.T.mT, axis=(1, 2))
