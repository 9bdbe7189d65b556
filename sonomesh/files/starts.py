"""When a file starts: by the table of microphones, or by its name."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import NamedTuple

from protocol.errors import InputError
from sonomesh.files.table import QUANTITY, Column, Row, Table

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
UNIX_TIMES_S = (1e9, 1e10)  # from 2001 on: no recording is this long
NAMED_TIME = re.compile(
    r"(?<!\d)((?:19|20)\d\d)-?(\d\d)-?(\d\d)[-_$T ]?(\d\d)[-_:.]?(\d\d)[-_:.]?(\d\d)(\.\d+)?"
    r"(Z|[-+](?:0\d|1[0-4])(?:00|30|45))?(?!\d)"
)
TIME_OF_DAY = re.compile(r"\d[T ]\d\d:?\d\d:?\d\d")  # a spreadsheet may have dropped the seconds


class Start(NamedTuple):
    """A moment: since the Unix epoch if it `is_dated`, and else since one that all files share."""

    since: timedelta
    is_dated: bool


def time_zone(offset_h: float) -> tzinfo:
    if not -14 <= offset_h <= 14:
        raise InputError(f"The offset from UTC is {offset_h:g}: give hours, from -14 to 14.")
    return timezone(timedelta(hours=offset_h))


def named_start(name: str, zone: tzinfo = UTC) -> Start | None:
    """The first date and time in a file's name. It is in `zone`, unless it names its own.

    >>> print(EPOCH + named_start("Ex-1_0+1_20200617$090000.mp3").since)
    2020-06-17 09:00:00+00:00
    """
    for match in NAMED_TIME.finditer(name):
        with suppress(ValueError):  # some other number
            return _dated("{}-{}-{}T{}:{}:{}{}{}".format(*match.groups("")), zone)
    return None


def stated_start(table: Table, row: Row, column: Column | None, zone: tzinfo) -> Start | None:
    """A cell of ISO 8601 or of seconds, unless it is empty."""
    if not column or not (cell := row.value(column)):
        return None
    if TIME_OF_DAY.search(cell):
        with suppress(ValueError):
            return _dated(re.sub(r" ?(UTC|Z)$", "Z", cell.upper()), zone)
    if QUANTITY.fullmatch(cell.casefold().replace("\N{MINUS SIGN}", "-")):
        seconds = table.seconds(row, column)
        if abs(seconds) < UNIX_TIMES_S[1]:
            return Start(timedelta(seconds=seconds), seconds >= UNIX_TIMES_S[0])
    raise InputError(
        f"{table.where(row)}: {column.name} is {cell!r}; write a date and a time with seconds, "
        "such as 2026-05-01T06:00:00Z, or a number of seconds."
    )


def _dated(iso: str, zone: tzinfo) -> Start:
    moment = datetime.fromisoformat(iso)
    return Start(moment.replace(tzinfo=moment.tzinfo or zone) - EPOCH, True)
