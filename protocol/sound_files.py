"""Tells a sound file that was cut off from a short one."""

import re

# libsndfile opens a cut-off file as a shorter one, and says so only in its log.
WRONG_SIZE = re.compile(r"(?:RIF[FX]|FORM|riff|Riff size|Data Size) *: (\d+) \(should be (\d+)\)")
UNFINISHED_OGG = "lacks an end-of-stream bit"
SIZE_SLACK_BYTES = 44  # some writers count the header twice


def promises_more(log: str) -> bool:
    """Whether the header promises more than the file holds, by soundfile's `extra_info`."""
    if sizes := WRONG_SIZE.search(log):
        promised, present = map(int, sizes.groups())
        # A program that writes to a pipe cannot know the size, and puts about the largest there is.
        streamed = any(abs(promised - 2**bits) <= 2**24 for bits in (31, 32, 63, 64))
        return promised > present + SIZE_SLACK_BYTES and not streamed
    return UNFINISHED_OGG in log
