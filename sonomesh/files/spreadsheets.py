"""CSV lines that a spreadsheet shows, and never runs."""

import csv
import io
import re
from collections.abc import Iterable

FORMULA_STARTS = tuple("=+-@\t\r")
NEGATIVE_NUMBER = re.compile(r"-\d+([.,]\d+)?([eE][-+]?\d+)?")  # as in a user's own column


def csv_line(cells: Iterable[object]) -> str:
    """
    >>> print(csv_line(["=A1", -1.5, "-2", "-2+A1", None, "a,b"]).strip())
    '=A1,-1.5,-2,'-2+A1,,"a,b"
    """
    line = io.StringIO()
    csv.writer(line).writerow(f"'{cell}" if _is_formula(cell) else cell for cell in cells)
    return line.getvalue()


def _is_formula(cell: object) -> bool:
    is_suspect = isinstance(cell, str) and cell.startswith(FORMULA_STARTS)
    return is_suspect and not NEGATIVE_NUMBER.fullmatch(str(cell))
