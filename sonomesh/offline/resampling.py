"""Brings a recording to the 48 kHz at which nodes work."""

from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np
import soxr

from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.errors import InputError

SAMPLE_RATES = (1_000, 768_000)

Channel = Callable[[], Iterator[Floats]]
"""Gives one microphone's samples at 48 kHz from their start, in pieces, each time it is called."""


def check_rate(sample_rate: float) -> None:
    low, high = SAMPLE_RATES
    if not low <= sample_rate <= high:
        raise InputError(f"The sample rate is {sample_rate}: give {low} to {high}, in Hz.")


def resampled(audio: Iterator[Floats], sample_rate: float) -> Iterator[Floats]:
    if sample_rate == SAMPLE_RATE:
        yield from audio
    elif (first := next(audio, None)) is not None:
        stream = soxr.ResampleStream(sample_rate, SAMPLE_RATE, len(first))
        for chunk in chain([first], audio):
            yield stream.resample_chunk(np.ascontiguousarray(chunk.T, np.float32)).T
        yield stream.resample_chunk(np.empty((0, len(first)), np.float32), last=True).T
