"""What goes wrong between a room and the estimator: faulty microphones and wrong statements."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from protocol.arrays import Floats
from protocol.layout import Layout
from simulator.signals.waveforms import samples_in

CLIP_LEVEL = 0.5  # of the channel's RMS: about half of the samples are cut
DELAY_S = 0.005  # an audio buffer
MISPLACED_M = 0.5
WRONG_DEGREES = 10.0
WRONG_SIDE_M = (0.1, 0.4)

Random = np.random.Generator


@dataclass(frozen=True, eq=False)
class Take:
    """The audio and layout that the estimator gets, and the channels that it ought to name."""

    audio: Floats
    layout: Layout
    faulty: frozenset[int] = frozenset()


Mishap = Callable[[Take, Random], Take]


def on_channels(count: int, spoil: Callable[[Floats, Random], Floats]) -> Mishap:
    """A fault in the audio `(count, samples)` of some channels, drawn at random."""

    def mishap(take: Take, random: Random) -> Take:
        channels = random.choice(len(take.audio), count, replace=False)
        audio = take.audio.copy()
        audio[channels] = spoil(audio[channels], random)
        return Take(audio, take.layout, frozenset(channels.tolist()))

    return mishap


def misplaced(take: Take, random: Random) -> Take:
    channel = int(random.integers(len(take.audio)))
    direction = random.standard_normal(3)
    places = take.layout.microphones.copy()
    places[channel] += MISPLACED_M * direction / np.linalg.norm(direction)
    layout = replace(take.layout, microphones=np.clip(places, *take.layout.bounds))
    return Take(take.audio, layout, frozenset([channel]))


def shifted(take: Take, _random: Random) -> Take:
    return Take(np.roll(take.audio, 1, axis=0), take.layout, frozenset(range(len(take.audio))))


def wrong_temperature(take: Take, random: Random) -> Take:
    stated_c = take.layout.temperature_c + WRONG_DEGREES * random.choice([-1, 1])
    return replace(take, layout=replace(take.layout, temperature_c=stated_c))


def no_room(take: Take, _random: Random) -> Take:
    return replace(take, layout=replace(take.layout, room=None))


def wrong_room(take: Take, random: Random) -> Take:
    x, y, z = take.layout.room + random.uniform(*WRONG_SIDE_M, 3) * random.choice([-1, 1], 3)
    return replace(take, layout=replace(take.layout, room=(x, y, z)))


def _clipped(audio: Floats, _random: Random) -> Floats:
    return np.clip(audio, -CLIP_LEVEL * audio.std(), CLIP_LEVEL * audio.std())


def _delayed(audio: Floats, _random: Random) -> Floats:
    return np.pad(audio, ((0, 0), (samples_in(DELAY_S), 0)))[:, : audio.shape[1]]


FAULTS: dict[str, Mishap] = {
    "three inverted": on_channels(3, lambda audio, _: -audio),
    "inverted": on_channels(1, lambda audio, _: -audio),
    "dead": on_channels(1, lambda audio, _: 0 * audio),
    "clipping": on_channels(1, _clipped),
    "noise only": on_channels(1, lambda audio, random: random.normal(0, audio.std(), audio.shape)),
    "30 dB low": on_channels(1, lambda audio, _: audio / 10**1.5),
    "30 dB high": on_channels(1, lambda audio, _: audio * 10**1.5),
    "0.5 m off": misplaced,
    "two swapped": on_channels(2, lambda audio, _: audio[::-1]),
    "all shifted": shifted,
    "5 ms late": on_channels(1, _delayed),
}
