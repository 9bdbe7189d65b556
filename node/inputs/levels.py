"""Listens to a sound input for a moment, to show which microphone is which."""

import numpy as np

from node.inputs.capture import Capture
from node.inputs.devices import CARD_NUMBER, Device
from protocol.codec.encoding import SAMPLE_RATE
from protocol.messages.packet import SILENCE_DB

LISTEN_S = 0.5
ANY_CHANNELS = 32  # a sound server or an ALSA plug-in offers this many, whatever is behind it


def measure(device: Device) -> tuple[int, list[float]]:
    """The rate that a node would use, and each channel's RMS in dB against full scale."""
    is_virtual = device.channels >= ANY_CHANNELS and not CARD_NUMBER.search(device.name)
    count = 2 if is_virtual else device.channels
    heard = np.empty((count, 0))
    with Capture(device, range(1, count + 1)) as capture:
        while heard.shape[1] < LISTEN_S * SAMPLE_RATE:
            if block := capture.read():
                heard = np.hstack([heard, block.samples])
    levels_db = 10 * np.log10(heard.var(axis=1) + 10 ** (SILENCE_DB / 10))
    return capture.rate, levels_db.round(1).tolist()
