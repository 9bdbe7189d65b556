"""What the speed study times, each in a fresh process: `python -m` this module, WAY and FILE.

Each way imports only what it needs, since imports count in the memory, and prints the CPU seconds
of its work alone: the mean over the job's takes. They are of different scenes, so that nothing
which was cached for one serves the next.
"""

import gc
import json
import pickle
import sys
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np

from protocol.arrays import Floats
from protocol.codec.encoding import BLOCK_SAMPLES, SAMPLE_RATE
from protocol.layout import Layout

POLL_MARGIN = 1.1  # of the jitter buffer's wait: poll just after it, so that the block is complete

Work = Callable[[], object]


@dataclass(frozen=True, eq=False)
class Take:
    """16-bit audio to repeat, and the packets that it gives, by block and channel."""

    clip: Floats
    repeats: int
    layout: Layout
    packets: Sequence[Mapping[int, bytes]]  # a node that has nothing to send skips a block

    @property
    def audio(self) -> Floats:
        return np.tile(self.clip, self.repeats)

    @property
    def duration_s(self) -> float:
        return self.repeats * int(self.clip.shape[1]) / SAMPLE_RATE


@dataclass(frozen=True, eq=False)
class Job:
    """A `rehearsal` is not timed: it takes the costs that only a process's first call has."""

    takes: Sequence[Take]
    rehearsal: Take | None
    is_tracked: bool
    pickled_preset: bytes  # so that the baseline loads none of the solvers


def _baseline(job: Job, take: Take) -> Work:
    from sonomesh.studies.baselines.srp_phat import srp_phat

    audio = take.audio
    step = BLOCK_SAMPLES if job.is_tracked else audio.shape[1]
    starts = range(0, audio.shape[1], step)
    return lambda: [srp_phat(audio[:, start : start + step], take.layout) for start in starts]


def _api(job: Job, take: Take) -> Work:
    from sonomesh.api import locate, track

    given = take.audio, SAMPLE_RATE, take.layout.microphones
    room, preset = take.layout.room, pickle.loads(job.pickled_preset)
    if job.is_tracked:
        return lambda: deque(track(*given, room=room, preset=preset), 0)
    return lambda: locate(*given, room=room, preset=preset)


def _center(job: Job, take: Take) -> Work:
    from protocol.messages.packet import Packet
    from sonomesh.offline.nodes import SentBlock
    from sonomesh.offline.pipeline import OfflineRun

    preset, names = pickle.loads(job.pickled_preset), take.layout.names

    def solve() -> object:
        run = OfflineRun(take.layout, preset, still=not job.is_tracked)
        blocks = (
            SentBlock(number, [(c, Packet.unpack(data)) for c, data in packets.items()], names)
            for number, packets in enumerate(take.packets)
        )
        deque(run.feed(blocks), 0)
        return run.result

    return solve


def _live(job: Job, take: Take) -> Work:
    from fusion_center.center import FusionCenter
    from fusion_center.jitter_buffer import PATIENCE_S

    preset = pickle.loads(job.pickled_preset)

    def serve() -> None:
        center = FusionCenter(take.layout, preset)
        for block, packets in enumerate(take.packets, start=1):
            now_s = block * preset.encoding.block_s
            for channel, packet in packets.items():
                center.receive(channel, packet, now_s)
            if center.poll(now_s + POLL_MARGIN * PATIENCE_S) is None:
                raise RuntimeError(f"block {block} gave no estimate, so its time would mislead")

    return serve


WAYS = {"baseline": _baseline, "API": _api, "center": _center, "live": _live}


def _cpu_s(work: Work) -> float:
    started_s = time.process_time()
    work()
    return time.process_time() - started_s


def _main(way: str, path: Path) -> None:
    job = pickle.loads(path.read_bytes())
    if way != "baseline":
        from fusion_center.localization.warm_up import warm_up

        warm_up()
    if job.rehearsal:
        WAYS[way](job, job.rehearsal)()
    gc.freeze()  # or some take would by chance pay for a collection of all that was imported
    print(json.dumps({"work_s": fmean(_cpu_s(WAYS[way](job, take)) for take in job.takes)}))


if __name__ == "__main__":
    _main(sys.argv[1], Path(sys.argv[2]))
