"""A study's result: as a table for the terminal, a CSV file and plots."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile

from matplotlib.figure import Figure
from rich import box
from rich.table import Column, Table
from rich.text import Text

from protocol.errors import InputError
from sonomesh.files.spreadsheets import csv_line
from sonomesh.plots.maps import save_figure

Cell = str | float | None
Row = Mapping[str, Cell]


@dataclass(frozen=True)
class Report:
    """A study's result.

    Each of the `rows` maps the same column names to text, a number, or `None` where one does
    not apply; a name ends in its unit, as in `median_m`. `figures` are Matplotlib figures by file
    stem, and `summary` holds any further fields for the JSON summary.

    >>> Report([{"scene": "office", "hit_rate": 0.9}]).table().row_count
    1
    """

    rows: Sequence[Row]
    figures: Mapping[str, Figure] = field(default_factory=dict)
    summary: Row = field(default_factory=dict)

    def table(self) -> Table:
        """The rows, for `rich.print`."""
        columns = (
            Column(key.replace("_", "\n"), justify="left" if isinstance(cell, str) else "right")
            for key, cell in self.rows[0].items()
        )
        table = Table(*columns, box=box.SIMPLE_HEAD, collapse_padding=True, show_edge=False)
        for row in self.rows:
            table.add_row(*map(_shown, row.values()))
        return table


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise _unwritable(folder, error) from error


def save_report(report: Report, folder: Path, name: str) -> None:
    path = folder / f"{name}.csv"
    try:
        with path.open("w", newline="", encoding="utf-8") as file:
            file.write(csv_line(report.rows[0]))
            file.writelines(csv_line(row.values()) for row in report.rows)
    except OSError as error:
        raise _unwritable(path, error) from error
    for stem, figure in report.figures.items():
        save_figure(figure, folder / f"{stem}.png")


def _shown(cell: Cell) -> Text:
    if isinstance(cell, float):
        return Text(f"{round(cell, 3):g}")
    return Text("–" if cell is None else str(cell))


def _unwritable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write to {path} ({error.strerror}): choose another folder.")
