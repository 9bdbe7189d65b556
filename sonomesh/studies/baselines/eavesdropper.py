"""Rebuilds speech from the nodes' packets, as whoever controls the fusion center could."""

from collections.abc import Sequence

import numpy as np
from scipy import fft, linalg, signal

from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE, Encoding
from protocol.codec.matrix import bin_signs, matrix_numbers, sensing_matrices
from protocol.codec.tiles import Tiles, unpack_tiles
from protocol.layout import Layout
from protocol.messages.packet import Packet

SPEECH_CORNER_HZ = 500.0  # speech's long-term spectrum is about flat below, and falls above
LOADING = 1e-3  # of the covariance's diagonal, for the noise of quantising
CONTRAST_SAMPLES = 2048  # a frame of 43 ms resolves a voice's harmonics
PADDING_S = 0.1  # longer than any delay across a room, so that none wraps round


def rebuild(packets: Sequence[Packet], encoding: Encoding, samples: int) -> Floats:
    """What one node heard, `(samples,)` at 48 kHz and on an arbitrary scale."""
    frames = -(-samples // encoding.block_samples) * encoding.block_frames
    if not packets:
        return np.zeros(samples)
    block_tiles = encoding.block_frames * encoding.bands
    tiles = Tiles.join(
        [(p.block * block_tiles, unpack_tiles(p.payload, encoding)) for p in packets]
    )
    if encoding.scheme.marks_onsets:
        return _from_onsets(tiles, encoding, frames, packets[0].stream)[:samples]
    return _from_frames(tiles, encoding, frames)[:samples]


def delay_and_sum(audio: Floats, layout: Layout, position: Sequence[float]) -> Floats:
    """`(samples,)` from `(channels, samples)`, steered at a position. Near channels weigh more."""
    distances_m = np.linalg.norm(layout.microphones - np.asarray(position), axis=1)[:, None]
    length = fft.next_fast_len(audio.shape[1] + round(PADDING_S * SAMPLE_RATE), real=True)
    cycles = fft.rfftfreq(length, 1 / SAMPLE_RATE) * distances_m / layout.speed_of_sound
    steered = fft.rfft(audio, length) * np.exp(2j * np.pi * cycles) / distances_m
    return np.asarray(fft.irfft(steered.sum(axis=0), length)[: audio.shape[1]])


def with_contrast(beam: Floats) -> Floats:
    """A beam of whitened tiles `(samples,)`, with each bin's magnitude squared.

    Whitening flattens the harmonics, but the nodes' phases still agree best there.
    """
    size, overlap = CONTRAST_SAMPLES, 3 * CONTRAST_SAMPLES // 4
    frequencies_hz, _, spectra = signal.stft(beam, SAMPLE_RATE, nperseg=size, noverlap=overlap)
    spectra *= np.abs(spectra) / np.sqrt(_speech_power(frequencies_hz))[:, None]
    return np.asarray(signal.istft(spectra, nperseg=size, noverlap=overlap)[1][: len(beam)])


def _from_onsets(tiles: Tiles, encoding: Encoding, frames: int, stream: int) -> Floats:
    """Back-projects each tile. The node whitened them, so they get the colour of speech."""
    matrices = sensing_matrices(encoding)[matrix_numbers(encoding, 0, tiles.numbers)]
    bins = np.ascontiguousarray(np.einsum("trc,tr->tc", matrices, tiles.values)).view(complex)
    sent = np.zeros((frames * encoding.bands, encoding.tile_bins), complex)
    sent[tiles.numbers] = bins * bin_signs(encoding, stream)[tiles.numbers % encoding.bands]
    spectra = np.zeros((frames + 1, encoding.frame_samples // 2 + 1), complex)
    colour = np.sqrt(_speech_power(encoding.frequencies_hz))
    spectra[:frames, encoding.bins] = sent.reshape(frames, -1) * colour
    return np.asarray(signal.istft(spectra.T, nperseg=encoding.frame_samples)[1])


def _from_frames(tiles: Tiles, encoding: Encoding, frames: int) -> Floats:
    """The linear least-mean-square estimate of each frame, given the spectrum of speech."""
    size, [matrix] = encoding.frame_samples, sensing_matrices(encoding)
    power = _speech_power(fft.rfftfreq(2 * size, 1 / SAMPLE_RATE))
    cross = matrix @ linalg.toeplitz(fft.irfft(power)[:size])
    covariance = cross @ matrix.T
    covariance += LOADING * np.diag(np.diag(covariance))
    sound = np.zeros((frames, size))
    sound[tiles.numbers] = tiles.values @ np.linalg.solve(covariance, cross)
    return sound.ravel()


def _speech_power(frequencies_hz: Floats) -> Floats:
    return np.asarray(1 / (1 + (frequencies_hz / SPEECH_CORNER_HZ) ** 2))
