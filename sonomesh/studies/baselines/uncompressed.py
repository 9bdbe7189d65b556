"""The paper's reference, section II-B: spatial SBL on the frame's own spectrum."""

from dataclasses import dataclass

import numpy as np

from fusion_center.paper import PaperSpatialSbl, fourier_atoms, levelled, strongest
from fusion_center.paper_frames import onset_frame
from fusion_center.stages import Spectra, Spectrum, Window
from protocol.codec.encoding import PAPER_ENCODING
from sonomesh.presets import Preset


@dataclass(frozen=True)
class WholeSpectrum:
    """The strongest bins of the frame's FFT. A square, orthonormal Φ loses nothing: x = Φᵀy.

    It keeps as many bins as the compressed method does, so that only the compression differs.
    """

    frequencies: int = 8

    def __call__(self, window: Window) -> Spectra:
        channels, data = onset_frame(window)
        frequencies_hz, atoms = fourier_atoms(window.encoding)
        bins = levelled(data, axis=0).T @ atoms.conj()
        power = np.sum(np.abs(bins) ** 2, axis=0)
        kept = strongest(power, self.frequencies)
        values = bins[:, None, kept].astype(np.complex64)
        spectrum = Spectrum(frequencies_hz, power)
        return Spectra(window.encoding, channels, frequencies_hz[kept], values, spectrum)


UNCOMPRESSED = Preset(
    "uncompressed",
    PAPER_ENCODING.changed(rows=PAPER_ENCODING.frame_samples),
    WholeSpectrum(),
    PaperSpatialSbl(),
)
