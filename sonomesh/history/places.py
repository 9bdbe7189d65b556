"""Where sound came from most: the peaks of a histogram over the floor."""

from collections.abc import Sequence
from itertools import product
from statistics import fmean

from sonomesh.history.table import Cell
from sonomesh.outputs.records import Record


def places(cells: Sequence[Cell]) -> list[Record]:
    """Each fullest cell with its neighbours, as one source may lie on an edge. Longest first.

    >>> cells = [Cell(0, 0, 0.1, 0, 3, 2), Cell(1, 0, 0.5, 0, 1, 2), Cell(5, 0, 2.5, 0, 1, 3)]
    >>> [(place["x"], place["events"], place["duration_s"]) for place in places(cells)]
    [(0.2, 4, 4), (2.5, 1, 3)]
    """
    left = {cell[:2]: cell for cell in cells}
    found = []
    for peak in sorted(cells, key=lambda cell: -cell.duration_s):
        if peak[:2] in left:
            around = product(*(range(index - 1, index + 2) for index in peak[:2]))
            found.append(_joined([left.pop(key) for key in around if key in left]))
    return sorted(found, key=lambda place: -place["duration_s"])


def _joined(cells: Sequence[Cell]) -> Record:
    counts = [cell.events for cell in cells]
    return {
        "x": round(fmean([cell.x for cell in cells], counts), 3),
        "y": round(fmean([cell.y for cell in cells], counts), 3),
        "events": sum(counts),
        "duration_s": round(sum(cell.duration_s for cell in cells), 3),
    }
