"""A plan as a JSON record, as lines for the terminal, and as a table of microphones."""

from collections.abc import Iterator

import numpy as np

from fusion_center.localization.array_geometry import shape_fault
from protocol.arrays import Floats
from sonomesh.files.spreadsheets import csv_line
from sonomesh.outputs.records import Record
from sonomesh.planning.coverage import Coverage, Forecast


def plan_record(coverage: Coverage) -> Record:
    """docs/plan.md lists the fields."""
    position = coverage.next_position
    one_more = position and dict(zip("xyz", position, strict=True)) | _fields(coverage.with_next)
    return {
        "type": "summary",
        "microphones": _microphones(coverage),
        **_fields(coverage.overall),
        "rooms": {name: _fields(forecast) for name, forecast in coverage.rooms.items()},
        "one_more": one_more,
        "notes": _notes(coverage),
        "map": {
            "x": _listed(coverage.x),
            "y": _listed(coverage.y),
            "hit_rate": _listed(coverage.hit_rates),
            "error_m": _listed(coverage.errors_m),
        },
    }


def plan_lines(coverage: Coverage) -> Iterator[str]:
    width = max(map(len, coverage.layout.names))
    yield f"{'id':{width}} {'x':>7} {'y':>7} {'z':>7}"
    for each in _microphones(coverage):
        notes = ", ".join(filter(None, ["proposed" * each["proposed"], each["room"]]))
        row = f"{each['id']:{width}} {each['x']:7.2f} {each['y']:7.2f} {each['z']:7.2f}  {notes}"
        yield row.rstrip()
    yield f"Predicted for speech: {described(coverage.overall)}."
    for name, forecast in coverage.rooms.items():
        yield f"  In {name}: {described(forecast)}."
    yield from _notes(coverage)
    if coverage.next_position:
        where = ", ".join(f"{metres:.2f}" for metres in coverage.next_position)
        yield f"With one more at ({where}): {described(coverage.with_next)}."


def plan_table(coverage: Coverage) -> str:
    rows = ([each[key] for key in ("id", *"xyz")] for each in _microphones(coverage))
    return "".join(map(csv_line, [["id", *"xyz"], *rows]))


def described(forecast: Forecast) -> str:
    """
    >>> described(Forecast(0.904, 0.0312))
    '90% of talkers located within 0.2 m, typically to 3.1 cm'
    """
    if forecast.error_m is None:
        return "too few microphones for a position"
    share = f"{min(forecast.hit_rate, 0.99):.0%}"  # the model was never held against more
    return f"{share} of talkers located within 0.2 m, typically to {100 * forecast.error_m:.1f} cm"


def _notes(coverage: Coverage) -> list[str]:
    """The model sees how sharp a peak is, and not that a mirror image of it may fit as well."""
    return [
        f"{f'In {name}, expect' if name else 'Expect'} less, as {fault}."
        for name, _, room in coverage.layout.rooms
        if len(room.names) >= room.nodes_needed
        and (fault := shape_fault(room.microphones, room.height))
    ]


def _microphones(coverage: Coverage) -> list[Record]:
    layout = coverage.layout
    given = len(layout.names) - coverage.proposed
    return [
        {"id": name, "x": x, "y": y, "z": z}
        | {"room": layout.room_at((x, y, z)).name, "proposed": row >= given}
        for row, (name, (x, y, z)) in enumerate(
            zip(layout.names, layout.microphones.tolist(), strict=True)
        )
    ]


def _fields(forecast: Forecast) -> Record:
    return {key: value and round(value, 4) for key, value in forecast._asdict().items()}


def _listed(values: Floats) -> object:
    return np.where(np.isnan(values), np.array(None), values.round(4)).tolist()
