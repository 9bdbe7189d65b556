"""What the reader needs of a library that decodes sound."""

from collections.abc import Iterator
from typing import Protocol

from protocol.arrays import Floats


class UndecodableError(Exception):
    """The file cannot be decoded at all, or no further."""


class Decoder(Protocol):
    """One file, as a library sees it.

    Attributes:
        stated_samples: The least length that the file states, or 0 if it states none.
        flaw: What is seen to be wrong before any sound is read, as the rest of a sentence.
    """

    sample_rate: int
    channels: int
    stated_samples: int
    flaw: str | None

    def decode(self, start: int) -> Iterator[tuple[int, Floats]]:
        """Float32 pieces `(samples, channels)`, each after the number of its first sample.

        They begin at sample `start` or before it.
        """
