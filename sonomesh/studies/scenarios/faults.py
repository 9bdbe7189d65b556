"""Fault injection: faulty microphones, and errors in the stated layout."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.layout import Layout
from simulator.signals.sounds import load_sound
from simulator.signals.waveforms import samples_in

CLIP_LEVEL = 0.5  # of the channel's RMS: about half of the samples are cut
DELAY_S = 0.005  # an audio buffer
CLOCK_ERRORS_S = (0.001, 0.004)  # standard deviations, of about one audio buffer or less
SLIPS_S = (0.0003, 0.003)  # of one clock: from 0.1 to 1 m of travel
MISPLACED_M = 0.5
MOVES_M = (0.15, 2.5)  # from a slip of the tape to another shelf
MAINS_PERIOD_S, HUM_LEVEL, HUM_OVER_NOISE_DB = 0.02, 0.05, (10.0, 45.0)
WRONG_DEGREES = 10.0
WRONG_SIDE_M = (0.1, 0.4)

Random = np.random.Generator


@dataclass(frozen=True, eq=False)
class TrialInput:
    """The estimator's audio and layout, and the channels that it should report as faulty."""

    audio: Floats
    layout: Layout
    faulty: frozenset[int] = frozenset()


Perturbation = Callable[[TrialInput, Random], TrialInput]


def on_channels(count: int, corrupt: Callable[[Floats, Random], Floats]) -> Perturbation:
    """A fault in the audio `(count, samples)` of some channels, drawn at random."""

    def perturbation(given: TrialInput, random: Random) -> TrialInput:
        channels = random.choice(len(given.audio), count, replace=False)
        audio = given.audio.copy()
        audio[channels] = corrupt(audio[channels], random)
        return TrialInput(audio, given.layout, frozenset(channels.tolist()))

    return perturbation


def misplaced(given: TrialInput, random: Random, distance_m: float = MISPLACED_M) -> TrialInput:
    channel = int(random.integers(len(given.audio)))
    direction = random.standard_normal(3)
    positions = given.layout.microphones.copy()
    positions[channel] += distance_m * direction / np.linalg.norm(direction)
    layout = replace(given.layout, microphones=np.clip(positions, *given.layout.bounds))
    return TrialInput(given.audio, layout, frozenset([channel]))


def moved(given: TrialInput, random: Random) -> TrialInput:
    """One microphone is misplaced by any distance, and more often by a short one."""
    return misplaced(given, random, np.exp(random.uniform(*np.log(MOVES_M))))


def shifted(given: TrialInput, _random: Random) -> TrialInput:
    return TrialInput(
        np.roll(given.audio, 1, axis=0), given.layout, frozenset(range(len(given.audio)))
    )


def rewired(given: TrialInput, random: Random) -> TrialInput:
    """The channels in any order but the right one."""
    order = right = np.arange(len(given.audio))
    while (order == right).all():
        order = random.permutation(right)
    return TrialInput(given.audio[order], given.layout, frozenset(order[order != right].tolist()))


def unsynchronised(given: TrialInput, random: Random) -> TrialInput:
    """Each channel is late or early by its own time, as from separate sound cards."""
    audio = with_clock_errors(given.audio, random.uniform(*CLOCK_ERRORS_S), random)
    return TrialInput(audio, given.layout, frozenset(range(len(audio))))


def slipped(given: TrialInput, random: Random) -> TrialInput:
    """One channel is a little late or early, as after its card lost some samples."""
    late = samples_in(random.uniform(*SLIPS_S)) * random.choice([-1, 1])
    return on_channels(1, lambda audio, _: np.roll(audio, late, axis=1))(given, random)


def only_hum(given: TrialInput, random: Random) -> TrialInput:
    """The microphones are unplugged, and each cable picks up the mains at its own phase."""
    noise = random.standard_normal(given.audio.shape)
    hum = np.resize(load_sound("hum", random, noise.shape[1] / SAMPLE_RATE), noise.shape[1])
    hums = with_clock_errors(np.broadcast_to(hum / hum.std(), noise.shape), MAINS_PERIOD_S, random)
    audio = HUM_LEVEL * (hums + noise * 10 ** (-random.uniform(*HUM_OVER_NOISE_DB) / 20))
    return TrialInput(audio, given.layout, frozenset(range(len(audio))))


def with_clock_errors(audio: Floats, error_s: float, random: Random) -> Floats:
    """Each channel's clock is off by a constant with this standard deviation."""
    late_s = random.normal(0, error_s, len(audio))
    return np.array([np.roll(row, samples_in(s)) for row, s in zip(audio, late_s, strict=True)])


def stated_error(error_m: float) -> Perturbation:
    """No fault: the user says how well the microphones were measured."""
    return lambda given, _: replace(given, layout=replace(given.layout, position_error_m=error_m))


def wrong_temperature(given: TrialInput, random: Random) -> TrialInput:
    stated_c = given.layout.temperature_c + WRONG_DEGREES * random.choice([-1, 1])
    return replace(given, layout=replace(given.layout, temperature_c=stated_c))


def no_room(given: TrialInput, _random: Random) -> TrialInput:
    return replace(given, layout=replace(given.layout, room=None))


def wrong_room(given: TrialInput, random: Random) -> TrialInput:
    x, y, z = given.layout.room + random.uniform(*WRONG_SIDE_M, 3) * random.choice([-1, 1], 3)
    return replace(given, layout=replace(given.layout, room=(x, y, z)))


def _clipped(audio: Floats, _random: Random) -> Floats:
    return np.clip(audio, -CLIP_LEVEL * audio.std(), CLIP_LEVEL * audio.std())


def _delayed(audio: Floats, _random: Random) -> Floats:
    return np.pad(audio, ((0, 0), (samples_in(DELAY_S), 0)))[:, : audio.shape[1]]


FAULTS: dict[str, Perturbation] = {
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
