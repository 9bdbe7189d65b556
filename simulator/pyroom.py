"""pyroomacoustics, imported without the sound cards.

It imports sounddevice to play sounds. That starts PortAudio, which opens every card of the machine
for a moment, so that a node which starts just then finds its own busy.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["materials_absorption_table", "pra"]


@contextmanager
def _hidden(module: str) -> Iterator[None]:
    """Importing it fails meanwhile, unless the program has done so already."""
    sys.modules.setdefault(module, None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if sys.modules.get(module) is None:
            del sys.modules[module]


with _hidden("sounddevice"):
    import pyroomacoustics as pra
    from pyroomacoustics.parameters import materials_absorption_table
