"""The baseline for bandwidth: each channel through libopus, sent over our own transport."""

from collections.abc import Iterator
from io import BytesIO

import numpy as np
import soundfile

from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.messages.packet import Packet
from protocol.wire import wire_bytes

BITS_PER_S = (6_000, 256_000)  # libsndfile spreads its compression level, 1 to 0, over these
FRAME_SAMPLES = 960  # 20 ms, a packet of Opus
PEAK = 0.5  # of full scale: a level that suits the codec
OGG_HEADER_BYTES = 27  # of a page; the last is the number of segment lengths that follow
OGG_FULL_SEGMENT = 255  # a shorter segment ends its packet
HEADER_PACKETS = 2  # the stream's description and its tags


def through_opus(audio: Floats, bits_per_s: int, block_samples: int) -> tuple[Floats, float]:
    """The decoded audio, and a node's bytes a second on the wire, with a message each block."""
    lowest, highest = BITS_PER_S
    level = (highest - bits_per_s) / (highest - lowest)
    decoded, sent = [], 0
    for channel, samples in enumerate(audio):
        file = BytesIO()
        scaled = samples * (PEAK / abs(samples).max())
        soundfile.write(file, scaled, SAMPLE_RATE, "OPUS", format="OGG", compression_level=level)
        # The last packet only flushes the codec, which a stream never needs.
        sizes = list(packet_sizes(file.getvalue()))[HEADER_PACKETS:-1]
        blocks = np.arange(len(sizes)) * FRAME_SAMPLES // block_samples
        for block, size in enumerate(np.bincount(blocks, sizes)):
            packet = Packet(channel, block, block, block * block_samples, 0, bytes(int(size)))
            sent += wire_bytes(len(packet.pack()))
        file.seek(0)
        decoded.append(soundfile.read(file, dtype="float32")[0])
    return np.array(decoded), sent / audio.size * SAMPLE_RATE


def packet_sizes(ogg: bytes) -> Iterator[int]:
    """The bytes of each packet in an Ogg stream (RFC 3533), without the container's own."""
    position = size = 0
    while position < len(ogg):
        position += OGG_HEADER_BYTES
        segments = ogg[position : position + ogg[position - 1]]
        position += len(segments) + sum(segments)
        for segment in segments:
            size += segment
            if segment < OGG_FULL_SEGMENT:
                yield size
                size = 0
