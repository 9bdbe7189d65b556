"""Which row of the microphone table each file, or each channel of one file, belongs to."""

import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

from protocol.errors import InputError


def owners(paths: Sequence[Path], names: Sequence[str]) -> list[str | None]:
    """For each file, the id that is its name, the start of its name, or the name of a folder above.

    Letter case does not count. A start ends at a separator, which is anything but a letter or a
    digit, and the longest counts. A file that could belong to two rows raises `InputError`.
    """
    ids = {name_key(name): name for name in names}
    above = [path.absolute().parents for path in paths]
    shared = set.intersection(*map(set, above or [()]))  # named after the take, not a microphone
    by_folder = (
        next(
            (ids[name_key(f.name)] for f in folders if f not in shared and name_key(f.name) in ids),
            None,
        )
        for folders in above
    )
    return [_owner(path, ids, name) for path, name in zip(paths, by_folder, strict=True)]


def files_by_row(paths: Sequence[Path], names: Sequence[str], table: Path) -> dict[str, list[Path]]:
    """The files of each row that has any, in the rows' order. Every file must have a row."""
    files: dict[str, list[Path]] = {name: [] for name in names}
    for path, name in zip(paths, owners(paths, names), strict=True):
        if name is None:
            raise InputError(
                f"{path} matches no row of {table}: start its name with its microphone's id, as "
                f"in {names[0]}_take1{path.suffix}, or put it in a folder of that name."
            )
        files[name].append(path)
    return {name: found for name, found in files.items() if found}


def channels_by_row(
    path: Path, channels: int, numbers: Mapping[str, int | None], table: Path
) -> dict[str, int]:
    """Each row's channel of one file, from 0. `numbers` are the table's, in the channels' order."""
    if len(numbers) == channels:
        return {name: channel for channel, name in enumerate(numbers)}
    stated = {name: number for name, number in numbers.items() if number is not None}
    if not stated:
        raise InputError(
            f"{path} has {channels} channel(s), but {table} lists {len(numbers)} microphones: give "
            "one row for each channel, their numbers in a column `channel`, or a file for each row."
        )
    first = min(1, *stated.values())  # a table with a channel 0 counts from there
    rows: dict[int, str] = {}
    for name, number in stated.items():
        if number - first >= channels:
            raise InputError(
                f"{table} names channel {number}, but {path} has {channels} channel(s): "
                f"number them from {first} to {channels + first - 1}."
            )
        if (other := rows.setdefault(number - first, name)) != name:
            raise InputError(f"{table} gives {other} and {name} channel {number}: correct one.")
    return {name: channel for channel, name in rows.items()}


def _owner(path: Path, ids: Mapping[str, str], by_folder: str | None) -> str | None:
    stem = name_key(path.stem)
    if whole := ids.get(stem) or ids.get(name_key(path.name)):
        return whole
    starts = (stem[:end] for end in reversed(range(len(stem))) if not stem[end].isalnum())
    by_start = next((ids[start] for start in starts if start in ids), None)
    if by_start and by_folder and by_start != by_folder:
        raise InputError(
            f"{path} is {by_start} by its name, but {by_folder} by its folder: rename or move it."
        )
    return by_start or by_folder


def name_key(name: str) -> str:
    """The same for names that differ only in letter case, or in how an accent is stored."""
    return unicodedata.normalize("NFKC", name).casefold()
