"""What the speed study times, each in a fresh process: `python -m` this module, WAY and FILE.

Each way imports only what it needs, since imports count in the memory, and prints the CPU seconds
of its work alone.
"""

import json
import pickle
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.layout import Layout

POLL_MARGIN = 1.1  # of the jitter buffer's wait: poll just after it, so that the block is complete

Work = Callable[[], object]


@dataclass(frozen=True, eq=False)
class Job:
    """A second of 16-bit audio to repeat, and the packets of a live run, by block and channel."""

    second: Floats
    duration_s: int
    layout: Layout
    pickled_preset: bytes  # so that the baseline loads none of the solvers
    packets: Sequence[Mapping[int, bytes]]  # a node that has nothing to send skips a block

    @property
    def audio(self) -> Floats:
        return np.tile(self.second, self.duration_s)


def _baseline(job: Job) -> Work:
    from sonomesh.studies.baselines.srp_phat import srp_phat

    return partial(srp_phat, job.audio, job.layout)


def _api(job: Job) -> Work:
    from sonomesh.api import locate

    layout, preset = job.layout, pickle.loads(job.pickled_preset)
    return partial(
        locate, job.audio, SAMPLE_RATE, layout.microphones, room=layout.room, preset=preset
    )


def _live(job: Job) -> Work:
    from fusion_center.center import FusionCenter
    from fusion_center.jitter_buffer import PATIENCE_S

    preset = pickle.loads(job.pickled_preset)

    def serve() -> None:
        center = FusionCenter(job.layout, preset)
        for block, packets in enumerate(job.packets, start=1):
            now_s = block * preset.encoding.block_s
            for channel, packet in packets.items():
                center.receive(channel, packet, now_s)
            if center.poll(now_s + POLL_MARGIN * PATIENCE_S) is None:
                raise RuntimeError(f"block {block} gave no estimate, so its time would mislead")

    return serve


WAYS = {"baseline": _baseline, "API": _api, "live": _live}

if __name__ == "__main__":
    work = WAYS[sys.argv[1]](pickle.loads(Path(sys.argv[2]).read_bytes()))
    started_s = time.process_time()
    work()
    print(json.dumps({"work_s": time.process_time() - started_s}))
