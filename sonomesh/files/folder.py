"""The recordings in a folder."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from protocol.errors import InputError
from sonomesh.files.matching import owners

SUFFIXES = {
    *(".wav", ".wave", ".bwf", ".rf64", ".w64", ".aif", ".aiff", ".aifc", ".caf", ".au"),
    *(".flac", ".wv", ".ape", ".ogg", ".oga", ".opus", ".mp3", ".m4a", ".aac", ".wma", ".amr"),
    *(".mp4", ".mov", ".mkv", ".mka", ".webm"),
}


def recordings_in(folder: Path, names: Sequence[str]) -> dict[str, list[Path]]:
    """Each recording's files by its name: a sound file, or a subfolder with one for each id.

    A folder that holds just one file for each of some `names` is itself one recording.
    """
    try:
        found = {path.name: _sounds(path) for path in sorted(folder.iterdir())}
    except OSError as error:
        raise InputError(f"Cannot read {error.filename} ({error.strerror}): check it.") from error
    found = {name: paths for name, paths in found.items() if paths and not name.startswith(".")}
    if not found:
        raise InputError(f"{folder} holds no sound files: give the folder of the recordings.")
    every = [path for paths in found.values() for path in paths]
    if len(found) == len(every) == len(set(owners(every, names)) - {None}) > 1:
        return {folder.resolve().name: every}
    return found


def sounds_under(paths: Sequence[Path]) -> list[Path]:
    """The files among `paths`, and the sound files at any depth of the folders; each once."""
    found = []
    for path in paths:
        if not path.is_dir():
            found.append(path)
        elif sounds := [*_walk(path)]:
            found += sounds
        else:
            raise InputError(f"{path} holds no sound files: give the folder of the recordings.")
    return [*{path.resolve(): path for path in found}.values()]


def _walk(folder: Path) -> Iterator[Path]:
    try:
        yield from (path for path in _sounds(folder) if not path.is_dir())
        for path in sorted(folder.iterdir()):
            if path.is_dir() and not path.name.startswith((".", "$", "System Volume")):
                yield from _walk(path)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename} ({error.strerror}): check it.") from error


def _sounds(path: Path) -> list[Path]:
    """Hidden files are none: macOS leaves one beside each file on a memory card."""
    paths = sorted(path.iterdir()) if path.is_dir() else [path]
    return [p for p in paths if p.suffix.lower() in SUFFIXES and not p.name.startswith(".")]
