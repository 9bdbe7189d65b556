"""Uniformly partitioned convolution by overlap-add, summed over the sources as spectra.

A block then costs one short inverse FFT for each channel, however long the room rings.
"""

from collections import deque

import numpy as np
from scipy import fft

from protocol.arrays import Complexes, Floats, Integers


class Convolver:
    """Takes pieces of up to `piece_samples`, which all begin with the next block."""

    def __init__(self, channels: int, block_samples: int, piece_samples: int) -> None:
        self.block_samples = block_samples
        self._fft_length = fft.next_fast_len(block_samples + piece_samples, real=True)
        self._spectra: deque[Complexes] = deque()  # of what begins with each block to come
        self._overlap: Floats = np.zeros((channels, block_samples), np.float32)

    def transfer(self, response: Floats) -> list[Complexes]:
        """The spectrum of each block of a response `(channels, samples)`, for `add`."""
        starts = range(0, response.shape[1], self.block_samples)
        parts = (response[:, start : start + self.block_samples] for start in starts)
        return [fft.rfft(part, self._fft_length) for part in parts]

    def add(self, piece: Floats, transfer: list[Complexes]) -> None:
        spectrum = fft.rfft(piece, self._fft_length)
        for number, part in enumerate(transfer):
            if number < len(self._spectra):
                self._spectra[number] += part * spectrum
            else:
                self._spectra.append(part * spectrum)

    def add_late(self, piece: Floats, transfer: list[Complexes], blocks: Integers) -> None:
        """As `add`, but each channel hears it so many blocks later. The wait costs no work."""
        spectrum = fft.rfft(piece, self._fft_length)
        missing = blocks.max() + len(transfer) - len(self._spectra)
        self._spectra.extend(np.zeros_like(transfer[0]) for _ in range(missing))
        for number, part in enumerate(transfer):
            for channel, heard in enumerate(part * spectrum):
                self._spectra[blocks[channel] + number][channel] += heard

    def add_heard(self, heard: Floats) -> None:
        """Sound `(channels, samples)` that needs no convolution."""
        if (growth := heard.shape[1] - self._overlap.shape[1]) > 0:
            self._overlap = np.pad(self._overlap, ((0, 0), (0, growth)))
        self._overlap[:, : heard.shape[1]] += heard

    def next_block(self) -> Floats:
        """`(channels, block_samples)`."""
        if self._spectra:
            self.add_heard(fft.irfft(self._spectra.popleft(), self._fft_length))
        block, rest = np.hsplit(self._overlap, [self.block_samples])
        self._overlap = np.pad(rest, ((0, 0), (0, self.block_samples)))
        return block
