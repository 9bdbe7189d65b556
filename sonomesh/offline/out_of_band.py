"""Explains a recording with no source whose sound is too high for the nodes, as a bat's is."""

from collections.abc import Iterable

import numpy as np

from protocol.arrays import Floats
from protocol.codec.encoding import Encoding
from protocol.codec.tiling import LOWEST_HZ

BAND_HZ = 1000
BAND_BINS = 16  # so a frame lasts 16 ms, and noise varies by some 2 dB in a band
CLEAR_RATIO = 10.0  # of powers: noise never stands so far over its median
EDGE_SHARE = 0.02  # of the sound's power, left out at each end of the range that is named


def out_of_band_note(audio: Iterable[Floats], sample_rate: float, encoding: Encoding) -> str | None:
    """A sentence, if the sound in these chunks `(channels, samples)` lies above the nodes' band.

    Sound is what stands clear of its band's median, so hiss and rumble do not count.
    """
    heard = int(np.ceil(encoding.frequencies_hz[-1] / BAND_HZ))  # bands
    bands = int(sample_rate / 2 / BAND_HZ)
    if bands <= heard:
        return None
    sound = np.zeros(bands)
    for chunk in audio:
        if len(power := _band_power(chunk, sample_rate, bands)):
            floor = np.median(power, axis=0)
            floor = floor.clip(max=floor[:heard].max())  # so that a steady whistle counts too
            sound += power.sum(axis=0, where=power > CLEAR_RATIO * floor)
    if sound[heard:].max() <= CLEAR_RATIO * sound[:heard].max():
        return None
    low, high = np.searchsorted(sound.cumsum() / sound.sum(), [EDGE_SHARE, 1 - EDGE_SHARE])
    return (
        f"The sound lies at {low} to {high + 1} kHz, above the band that sonomesh uses, "
        f"which ends at {heard} kHz."
    )


def _band_power(chunk: Floats, sample_rate: float, bands: int) -> Floats:
    """`(frames, bands)`, summed over the channels."""
    size = round(sample_rate * BAND_BINS / BAND_HZ)
    count = chunk.shape[1] // size
    frames = chunk[:, : count * size].reshape(len(chunk), count, size)
    power = (np.abs(np.fft.rfft(frames * np.hanning(size))) ** 2).sum(axis=0)
    power[:, : round(LOWEST_HZ * size / sample_rate)] = 0
    return np.asarray(power[:, : bands * BAND_BINS].reshape(count, bands, BAND_BINS).sum(axis=2))
