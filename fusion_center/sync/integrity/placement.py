"""Where the nodes are taken to be: as the site states, or as the sound has found them."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fusion_center.stages import FoundPosition
from fusion_center.sync.storage import Relocation
from protocol.errors import InputError
from protocol.layout import Layout

MOVED_M = 0.05  # a clock that was learned with its microphone further off has that error in it


class Placement:
    """`layout` is the stated one, with the found positions in it."""

    def __init__(self, stated: Layout, relocations: Mapping[str, Relocation]) -> None:
        self.relocations = dict(relocations)
        self.restate(stated)

    def restate(self, stated: Layout) -> None:
        """A found position lapses once the site states another one for that node."""
        self._stated, earlier = stated, self.relocations
        self.layout, self.relocations = stated, {}
        same = (n for n in stated.names if n in earlier and earlier[n].stated == self._of(n))
        self.move({name: earlier[name].found for name in same})

    def move(self, positions: Mapping[str, FoundPosition]) -> bool:
        """Take these nodes to be there, unless that is no layout, as with two at one position."""
        if not positions:
            return True
        moved = {n: Relocation(stated=self._of(n), found=found) for n, found in positions.items()}
        relocations = {
            name: each
            for name, each in (self.relocations | moved).items()
            if not each.stated or math.dist(each.stated, each.found.position) > MOVED_M
        }
        stated, microphones = self._stated, self._stated.microphones.copy()
        for name, each in relocations.items():
            microphones[stated.names.index(name)] = each.found.position
        unplaced = stated.unplaced.difference(relocations)
        try:
            self.layout = replace(stated, microphones=microphones, unplaced=unplaced)
        except InputError:
            return False
        self.relocations = relocations
        return True

    def swap(self, one: str, other: str) -> None:
        self.move({one: self._present(other), other: self._present(one)})

    def describe(self, name: str) -> str:
        """What became of a node that was found, and the command that states its position."""
        relocation = self.relocations[name]
        position, error_m = relocation.found
        at = ",".join(f"{value:.2f}" for value in position)
        offer = f"to keep that, run `sonomesh invite {name} --at={at}`"
        gaps_m = np.linalg.norm(self._stated.microphones - position, axis=1)
        owner = self._stated.names[gaps_m.argmin()]
        if not gaps_m.min() and owner in self.relocations:
            return f"swapped with {owner}: it is used at ({at}), so exchange the two in the site"
        what = "moved" if relocation.stated else "surveyed from the sound"
        return f"{what}: it is used at ({at}) ± {error_m:.2f} m; {offer}"

    def _present(self, name: str) -> FoundPosition:
        if name in self.relocations:
            return self.relocations[name].found
        [position] = self.layout.positions_of([name]).tolist()
        return FoundPosition(tuple(position), math.sqrt(3) * self.layout.position_error_m)

    def _of(self, name: str) -> tuple[float, float, float] | None:
        [[x, y, z]] = self._stated.positions_of([name]).tolist()
        return None if name in self._stated.unplaced else (x, y, z)
