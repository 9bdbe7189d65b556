"""The simulator's audio, truth and control messages; docs/simulator.md specifies them."""

from typing import Annotated, Any, Literal, Self

import msgpack
import numpy as np
import zmq
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError

from protocol.arrays import Floats
from protocol.errors import ProtocolError
from protocol.messages.packet import CLOCK_ID_BITS
from protocol.wire import unpack

SIMULATION_VERSION = 1
DEFAULT_PORT = 5560  # audio; the other two sockets follow it
TRUTH_PORT_OFFSET = 1
CONTROL_PORT_OFFSET = 2
PCM = np.dtype("<f4")

Point = tuple[FiniteFloat, FiniteFloat, FiniteFloat]
Count = Annotated[int, Field(ge=0)]
# By microphone: its clock, and the count at which that captures one instant.
Readings = dict[str, tuple[int, FiniteFloat]]


def audio_topic(name: str) -> bytes:
    r"""What a node subscribes to. ZeroMQ matches prefixes, so the end keeps `mic10` from `mic1`.

    >>> audio_topic("mic1")
    b'mic1\x00'
    """
    return name.encode() + b"\0"


class Message(BaseModel):
    """One msgpack map. Readers ignore keys that they do not know."""

    model_config = ConfigDict(frozen=True)

    version: int = Field(SIMULATION_VERSION, ge=1, le=SIMULATION_VERSION)

    def pack(self) -> bytes:
        return msgpack.packb(self.model_dump())

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        try:
            return cls.model_validate(unpack(data))
        except ValidationError as error:
            fault = error.errors()[0]
            key = ".".join(map(str, fault["loc"])) or "message"
            raise ProtocolError(f"bad {cls.__name__}: {key}: {fault['msg']}") from error


class AudioBlock(Message):
    """One microphone's samples at 48 kHz, sent as two frames: `audio_topic(name)`, then this."""

    clock: int = Field(ge=1, lt=2**CLOCK_ID_BITS)  # names the count, and is new when that restarts
    first_sample: Count
    pcm: bytes = Field(strict=True, repr=False)

    @classmethod
    def of(cls, samples: Floats, *, clock: int, first_sample: int) -> Self:
        return cls(clock=clock, first_sample=first_sample, pcm=samples.astype(PCM).tobytes())

    @property
    def samples(self) -> Floats:
        return np.frombuffer(self.pcm, PCM, count=len(self.pcm) // PCM.itemsize)


class SourceTruth(BaseModel):
    model_config = ConfigDict(frozen=True)

    position: Point
    sounding: bool  # by its schedule: the gaps between words do not count as silence


class Truth(Message):
    """The sources, in the scene's order, at the room's sample that has just passed. One frame."""

    run: Count  # new at each start of the simulator, when its count returns to 0
    sample: Count
    sources: tuple[SourceTruth, ...]
    clocks: Readings = {}


class Request(Message):
    """Ask for the scene, after changing whichever of its parts are given.

    On `clap` the sources fall silent and someone claps at `position`, until `resume`.
    """

    command: Literal["describe", "change", "clap", "resume"] = "describe"
    source: Count = 0  # whose position or sound changes
    position: Point | None = None
    sound: str | None = None
    rt60_s: float | None = None
    snr_db: float | None = None
    switches: dict[str, bool] = {}  # by microphone: whether its audio is sent


class Reply(Message):
    """The simulator's state. With an `error`, the request changed nothing."""

    error: str | None = None
    run: Count
    sample: Count
    names: tuple[str, ...]
    microphones: tuple[Point, ...]  # the stated positions, in metres
    scene: dict[str, Any]
    off: tuple[str, ...] = ()  # the microphones whose audio is not sent
    sounds: tuple[str, ...] = ()  # that a request may choose
    rt60_range_s: tuple[float, float] | None = None  # likewise; there is none outdoors


def ask(host: str, port: int, request: Request, *, timeout_s: float = 5.0) -> Reply:
    """Put one request to the simulator whose audio is on `port`, or raise `TimeoutError`."""
    with zmq.Context() as context, context.socket(zmq.REQ) as socket:
        socket.linger = 0
        socket.connect(f"tcp://{host}:{port + CONTROL_PORT_OFFSET}")
        socket.send(request.pack())
        if not socket.poll(round(timeout_s * 1000)):
            raise TimeoutError(f"no simulator answers at {host}:{port}")
        return Reply.unpack(socket.recv())
