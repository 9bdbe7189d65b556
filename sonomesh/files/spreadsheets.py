"""CSV lines that a spreadsheet shows, and never runs."""

import csv
import io
from collections.abc import Iterable

FORMULA_STARTS = tuple("=+-@\t\r")


def csv_line(cells: Iterable[object]) -> str:
    """
    >>> print(csv_line(["=A1", -1.5, None, "a,b"]).strip())
    '=A1,-1.5,,"a,b"
    """
    line = io.StringIO()
    csv.writer(line).writerow(
        f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell
        for cell in cells
    )
    return line.getvalue()
