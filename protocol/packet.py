"""The data packet: one block of one node's stream."""

from dataclasses import dataclass
from typing import Self

import msgpack

from protocol.errors import ProtocolError
from protocol.wire import PROTOCOL_VERSION, unpack

COUNT_LIMIT = 2**53  # counts stay exact as floats


@dataclass(frozen=True)
class Packet:
    """A gap in `number` is loss, an empty `payload` silence, and a new `stream` a restart."""

    stream: int
    number: int
    first_sample: int
    epoch: int
    payload: bytes

    def pack(self) -> bytes:
        fields = [self.stream, self.number, self.first_sample, self.epoch, self.payload]
        return msgpack.packb([PROTOCOL_VERSION, *fields])

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        match unpack(data):
            case [int(version), *_] if version != PROTOCOL_VERSION:
                raise ProtocolError(f"the packet has version {version}, not {PROTOCOL_VERSION}")
            # Fields after the payload are left for extensions.
            case [int(), int(stream), int(number), int(first), int(epoch), bytes(payload), *_] if (
                0 <= number < COUNT_LIMIT and 0 <= first < COUNT_LIMIT and stream >= 0
            ):
                return cls(stream, number, first, epoch, payload)
        raise ProtocolError("the message is not a packet")
