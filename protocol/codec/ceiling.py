"""Which settings a node accepts under its ceiling: the most bytes a second that it will send."""

import math

from protocol.codec.encoding import BUDGET_WINDOW_S, PAPER_ENCODING, Encoding
from protocol.codec.tiles import MOST_TILES, most_payload_bytes, tile_bits
from protocol.wire import RAW_BYTES_PER_S, wire_bytes

DEFAULT_CEILING = RAW_BYTES_PER_S // 100  # the default budget
MOST_HEADER_BYTES = 64  # of a packet, beside its payload


def ceiling_needed(encoding: Encoding) -> int:
    """The least ceiling, in B/s, under which a node accepts these settings.

    Whole frames are not whitened, so with a low-pass matrix they carry the waveform itself at any
    budget. They never need less than the paper's settings do.

    >>> ceiling_needed(Encoding(budget=300)), ceiling_needed(PAPER_ENCODING)
    (300, 8200)
    """
    rate = encoding.budget or _full_rate(encoding)
    return rate if encoding.scheme.marks_onsets else max(rate, _full_rate(PAPER_ENCODING))


def objection(encoding: Encoding, ceiling: int | None) -> str | None:
    """Why a node with this ceiling refuses these settings, if it does."""
    needed = ceiling_needed(encoding)
    if ceiling is None or needed <= ceiling:
        return None
    if not encoding.scheme.marks_onsets:
        asked = "whole frames, as the paper preset does"
    else:
        asked = f"a budget of {needed:,} B/s" if encoding.budget else "sound with no budget"
    return (
        f"the fusion center asks for {asked}, but the node's ceiling is {ceiling:,} B/s; ask for "
        f"less, or start the node with --ceiling {needed}, which lets more speech be rebuilt"
    )


def _full_rate(encoding: Encoding) -> int:
    """Of a node that sends every tile, over `BUDGET_WINDOW_S`, rounded up to 100 B/s."""
    tiles = min(encoding.block_frames * encoding.bands, MOST_TILES)
    payload = most_payload_bytes(tiles, tiles - 1, tile_bits(encoding))
    packets = math.floor(BUDGET_WINDOW_S / encoding.block_s) + 1
    window_bytes = packets * wire_bytes(MOST_HEADER_BYTES + payload)
    return 100 * math.ceil(window_bytes / BUDGET_WINDOW_S / 100)
