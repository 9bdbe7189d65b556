"""Sound cards: each resamples the room's audio to its own sample clock. No I/O and no clock."""

import math

import numpy as np

from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.delay_line import TAPS, DelayLine
from protocol.messages.packet import CLOCK_ID_BITS
from simulator.scene.clocks import ClockFault, Clocks
from simulator.scene.config import Scene

LATEST_START_S = 600  # of a card's count, when the room begins


class SharedCard:
    """One channel of a multichannel interface, whose sample clock is the simulator's."""

    def __init__(self, clock: int) -> None:
        self.clock = clock
        self._count = 0

    def reopen(self) -> None:
        """The other channels keep it open."""

    def record(self, samples: Floats) -> tuple[int, Floats]:
        """Take the room's next samples; give the first captured one's count, and the audio."""
        self._count += len(samples)
        return self._count - len(samples), samples

    def skip(self, samples: int) -> int:
        """Pass over so many of the room's samples; give the count by then."""
        self._count += samples
        return self._count

    def count_at(self, sample: int) -> float:
        """The truth: the count at which this sample of the room is captured."""
        return sample


class FreeCard:
    """A free-running card, with its own clock drift, start and capture delay."""

    def __init__(
        self, clocks: Clocks, faults: list[ClockFault], random: np.random.Generator
    ) -> None:
        self._clocks, self._random = clocks, random
        self._faults = sorted(faults, key=lambda fault: -fault.at_s)  # the next one last
        self._ppm = random.uniform(-clocks.drift_ppm, clocks.drift_ppm)
        self._line = DelayLine(math.ceil(clocks.delay_s * SAMPLE_RATE) + TAPS)
        self._due = 0.0  # the room's sample at which the next one of ours is ready
        self.reopen()

    def reopen(self) -> None:
        self.clock = int(self._random.integers(1, 2**CLOCK_ID_BITS))
        self._count = int(self._random.integers(LATEST_START_S * SAMPLE_RATE))
        self._delay = TAPS + self._random.uniform(0, self._clocks.delay_s) * SAMPLE_RATE

    def record(self, samples: Floats) -> tuple[int, Floats]:
        while self._faults and self._faults[-1].at_s * SAMPLE_RATE <= self._line.end:
            self.suffer(self._faults.pop())
        self._line.write(samples)
        count, due = self._count, self._due
        ready = self._advance(len(samples))
        return count, self._line.read(due - self._delay, self._step, ready)

    def skip(self, samples: int) -> int:
        """Pass over so many of the room's samples; give the count by then."""
        self._line.end += samples
        self._advance(samples)
        return self._count

    def _advance(self, samples: int) -> int:
        """Count on to the end of the room's sound, which has grown by so many samples."""
        wander_ppm = self._clocks.wander_ppm * math.sqrt(samples / SAMPLE_RATE)
        self._ppm += self._random.normal(0, wander_ppm)
        ready = max(math.ceil((self._line.end - self._due) / self._step), 0)
        self._count += ready
        self._due += ready * self._step
        return ready

    def count_at(self, sample: int) -> float:
        return self._count + (sample + self._delay - self._due) / self._step

    @property
    def _step(self) -> float:
        return 1 / (1 + self._ppm * 1e-6)

    def suffer(self, fault: ClockFault) -> None:
        """Undergo this fault now."""
        self._ppm += fault.step_ppm
        missed = round(fault.gap_s * SAMPLE_RATE)
        self._count += missed
        self._due += fault.jump_s * SAMPLE_RATE + missed * self._step
        if fault.reopen:
            self.reopen()


Card = SharedCard | FreeCard


def cards_of(scene: Scene, run: int) -> list[Card]:
    """A card for each microphone. Another `run`, from 1, draws other cards."""
    numbers, clocks = range(1, len(scene.true_microphones()) + 1), scene.clocks
    if clocks is None:
        return [SharedCard(run) for _ in numbers]
    faults = {n: [fault for fault in clocks.faults if fault.microphone == n] for n in numbers}
    return [FreeCard(clocks, faults[n], scene.random(f"card {n} of run {run}")) for n in numbers]
