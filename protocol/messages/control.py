"""The messages of the control socket, as docs/protocol.md specifies them.

Unknown fields are ignored, so a later version can add some.
"""

from typing import Annotated, Literal

import msgpack
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, TypeAdapter, ValidationError

from protocol.codec.encoding import Encoding
from protocol.errors import ProtocolError
from protocol.messages.packet import COUNT_LIMIT, TIMELINE
from protocol.wire import PROTOCOL_VERSION, unpack

Sample = Annotated[int, Field(gt=-COUNT_LIMIT, lt=COUNT_LIMIT)]


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    version: int = PROTOCOL_VERSION

    def pack(self) -> bytes:
        return msgpack.packb(self.model_dump())


class Hello(Message):
    """A node asks for the settings. `process` tells its own return from a clone's arrival."""

    type: Literal["hello"] = "hello"
    name: str = Field(max_length=256)
    stream: NonNegativeInt
    process: NonNegativeInt
    ceiling: NonNegativeInt | None = None  # B/s: it will refuse settings that ask for more


class Welcome(Message):
    """The settings, and the time: in samples since the fusion center started."""

    type: Literal["welcome"] = "welcome"
    encoding: Encoding
    epoch: NonNegativeInt
    fingerprint: float
    sample: Sample


class Ping(Message):
    """The time again, and `cut`, the block offset: the sample of `clock` where block 0 starts."""

    type: Literal["ping"] = "ping"
    epoch: NonNegativeInt
    sample: Sample
    clock: NonNegativeInt = TIMELINE
    cut: Sample = 0


class Refusal(Message):
    """Why a node may not join. Its form is the same in every version."""

    type: Literal["refusal"] = "refusal"
    reason: str


Control = Hello | Welcome | Ping | Refusal
_MESSAGE = TypeAdapter[Control](Annotated[Control, Field(discriminator="type")])


def unpack_control(data: bytes) -> Control:
    fields = unpack(data)
    if not isinstance(fields, dict) or not isinstance(version := fields.get("version"), int):
        raise ProtocolError("the message names no protocol version")
    if version != PROTOCOL_VERSION and fields.get("type") != "refusal":
        raise ProtocolError(f"protocol version {version} met version {PROTOCOL_VERSION}")
    try:
        return _MESSAGE.validate_python(fields)
    except ValidationError:
        raise ProtocolError("the message is of an unknown type or form") from None
