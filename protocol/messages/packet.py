"""The data packet: one block of one node's stream, and the stamp that tells its clock."""

import math
import secrets
from dataclasses import dataclass
from typing import Any, Self, get_type_hints

import msgpack

from protocol.errors import ProtocolError
from protocol.wire import PROTOCOL_VERSION, unpack

COUNT_LIMIT = 2**53  # counts stay exact as floats
SAMPLE_LIMIT = 2**48  # 185 years, and far enough below that for sums of them
BLOCK_LIMIT = 2**32  # 69 years
SILENCE_DB = -200  # the level of a block of zeros
TIMELINE = 0  # the id of the fusion center's own clock: a node that counts by it needs no stamp
CLOCK_ID_BITS = 32
HOST_CLOCK = 2**CLOCK_ID_BITS - 1  # the id of Unix time, which nodes with --host-clock count by
HOST_SETTLING_S = 4  # such a node sends nothing for this long after its host's clock has stepped
STAMP_BYTES = 11
STAMP_WRAP = 2**24  # samples: 6 minutes, and the rest of a count follows from the packet
AGE_STEP = 1024  # samples: in half of this, no crystal drifts by more than a microsecond or two
NO_PING = 255


@dataclass(frozen=True)
class Stamp:
    """A node's half of the two-way time transfer, in samples of its own count.

    The packet left at `sent`. A ping had come `ping_age` before, with the count then ahead of
    the ping's time by `ping_lead`.
    """

    clock: int = TIMELINE
    sent: int = 0
    ping_lead: int = 0
    ping_age: int | None = None

    def pack(self) -> bytes:
        """Always `STAMP_BYTES`, so that a sender can write it last, within the budget."""
        age = NO_PING if self.ping_age is None else min(round(self.ping_age / AGE_STEP), NO_PING)
        counts = ((count % STAMP_WRAP).to_bytes(3) for count in (self.sent, self.ping_lead))
        return b"".join([self.clock.to_bytes(CLOCK_ID_BITS // 8), *counts, bytes([age])])

    @classmethod
    def unpack(cls, data: bytes, first_sample: int, block_offset: int) -> Self:
        sent, lead = _unwrapped(data[4:7], first_sample), _unwrapped(data[7:10], block_offset)
        age = None if data[10] == NO_PING else data[10] * AGE_STEP
        return cls(int.from_bytes(data[:4]), sent, lead, age)


@dataclass(frozen=True)
class Packet:
    """A gap in `number` is loss, an empty `payload` silence, and a new `stream` a restart.

    The node took `first_sample` of its own count for the start of the timeline's `block`.
    `level_db` is the block's RMS against full scale, and `flat_permille` the share of its samples
    near its peak. They show a dead, mis-set or clipping microphone.
    """

    stream: int
    number: int
    block: int
    first_sample: int
    epoch: int
    payload: bytes
    level_db: int = 0
    flat_permille: int = 0
    packed_stamp: bytes = Stamp().pack()

    @property
    def clock(self) -> int:
        return int.from_bytes(self.packed_stamp[: CLOCK_ID_BITS // 8])

    def stamp(self, block_samples: int) -> Stamp:
        block_offset = self.first_sample - self.block * block_samples
        return Stamp.unpack(self.packed_stamp, self.first_sample, block_offset)

    def pack(self) -> bytes:
        return msgpack.packb([PROTOCOL_VERSION, *vars(self).values()])

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        match unpack(data):
            case [int(version), *_] if version != PROTOCOL_VERSION:
                raise ProtocolError(f"the packet has version {version}, not {PROTOCOL_VERSION}")
            # Further fields are left for extensions.
            case [int(), *fields] if _are_typed(own := fields[: len(FIELD_TYPES)]):
                packet = cls(*own)
                if packet._is_in_range():
                    return packet
        raise ProtocolError("the message is not a packet")

    def _is_in_range(self) -> bool:
        return (
            min(self.stream, self.number, self.epoch) >= 0
            and max(self.stream, self.number, self.epoch) < COUNT_LIMIT
            and abs(self.block) < BLOCK_LIMIT
            and abs(self.first_sample) < SAMPLE_LIMIT
            and len(self.packed_stamp) == STAMP_BYTES
        )


FIELD_TYPES = tuple(get_type_hints(Packet).values())


def _are_typed(fields: list[Any]) -> bool:
    return len(fields) == len(FIELD_TYPES) and all(map(isinstance, fields, FIELD_TYPES))


def new_clock_id() -> int:
    return 1 + secrets.randbelow(HOST_CLOCK - 1)


def _unwrapped(low: bytes, near: int) -> int:
    """The count with these low bytes that lies nearest to another."""
    return near + round(math.remainder((int.from_bytes(low) - near) % STAMP_WRAP, STAMP_WRAP))
