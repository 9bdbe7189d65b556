"""The data packet: one block of one node's stream."""

from dataclasses import dataclass
from typing import Self

import msgpack

from protocol.errors import ProtocolError
from protocol.wire import PROTOCOL_VERSION, unpack

COUNT_LIMIT = 2**53  # counts stay exact as floats
SILENCE_DB = -200  # the level of a block of zeros


@dataclass(frozen=True)
class Packet:
    """A gap in `number` is loss, an empty `payload` silence, and a new `stream` a restart.

    `level_db` is the block's RMS against full scale, and `flat_permille` the share of its samples
    near its peak. They show a dead, mis-set or clipping microphone.
    """

    stream: int
    number: int
    first_sample: int
    epoch: int
    payload: bytes
    level_db: int = 0
    flat_permille: int = 0

    def pack(self) -> bytes:
        return msgpack.packb([PROTOCOL_VERSION, *vars(self).values()])

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        match unpack(data):
            case [int(version), *_] if version != PROTOCOL_VERSION:
                raise ProtocolError(f"the packet has version {version}, not {PROTOCOL_VERSION}")
            # Further fields are left for extensions.
            case [int(), int(), int(), int(), int(), bytes(), int(), int(), *_] as fields:
                if all(0 <= count < COUNT_LIMIT for count in fields[1:5]):
                    return cls(*fields[1:8])
        raise ProtocolError("the message is not a packet")
