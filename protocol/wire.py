"""What every message shares: the version, msgpack, and its cost on the wire."""

from typing import Any

import msgpack

from protocol.errors import ProtocolError

PROTOCOL_VERSION = 1
RAW_BYTES_PER_S = 96_000  # 16-bit PCM at 48 kHz
CURVE_BYTES = 33  # command name, nonce, authenticator and flags


def wire_bytes(message_length: int) -> int:
    """The bytes that a one-frame message takes on a CURVE connection.

    >>> wire_bytes(20), wire_bytes(400)
    (55, 442)
    """
    frame = message_length + CURVE_BYTES
    return frame + (2 if frame <= 255 else 9)


def unpack(data: bytes) -> Any:
    try:
        return msgpack.unpackb(data)
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        raise ProtocolError(f"the message is not msgpack: {error}") from error
