"""Picks the one frame that the paper's method works on, from the compressed data alone."""

import numpy as np

from fusion_center.stages import Window
from protocol.arrays import Floats, Integers
from protocol.errors import InputError

# Of a channel's mean energy. Without it, a sound's faint start would rise more than its onset.
ENERGY_FLOOR = 0.1


def onset_frame(window: Window) -> tuple[Integers, Floats]:
    """The channels that sent the frame in which the sound rose most, and its `(rows, channels)`.

    That frame holds the direct sound before the reflections arrive. A Gaussian projection roughly
    keeps a frame's energy, so the rise can be read without recovering the sound.
    """
    if window.encoding.tiling != "frames":
        raise InputError('The paper\'s solvers need whole frames: set the tiling to "frames".')
    heard = {channel: tiles for channel, tiles in window.tiles.items() if len(tiles)}
    if not heard:
        return np.zeros(0, int), np.zeros((window.encoding.rows, 0))
    senders, rise = np.zeros((2, window.frames))
    for tiles in heard.values():
        energy = np.sum(tiles.values.astype(float) ** 2, axis=1)
        energy += ENERGY_FLOOR * energy.mean() + np.finfo(float).tiny
        senders[tiles.numbers] += 1
        rise[tiles.numbers] += np.diff(np.log(energy), prepend=np.log(np.median(energy)))
    frame = np.where(senders == senders.max(), rise, -np.inf).argmax()
    rows = {c: t.values[t.numbers == frame][0] for c, t in heard.items() if frame in t.numbers}
    return np.array(list(rows)), np.array(list(rows.values())).T
