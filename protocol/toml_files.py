"""Reads a TOML file into a pydantic model, and puts any fault in one sentence."""

import tomllib
from pathlib import Path
from typing import TypeVar, get_args

from pydantic import BaseModel, ValidationError

from protocol.errors import InputError

Model = TypeVar("Model", bound=BaseModel)


def read_toml(path: str | Path, model: type[Model]) -> Model:
    """The file as a `model`, whose `version` is a `Literal` or defaults to the newest we read."""
    try:
        table = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        repr(table)  # an integer of thousands of hexadecimal digits parses, but cannot be shown
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}): check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}; correct it there.") from error
    except ValueError:  # Python refuses to parse an integer of thousands of digits
        raise InputError(f"{path} has a number with too many digits; correct it there.") from None
    except RecursionError:
        raise InputError(f"{path} nests its brackets too deeply; correct it there.") from None

    # Before validation: a newer file's new keys would be reported as mistakes.
    version, field = table.get("version"), model.model_fields.get("version")
    newest = max(get_args(field.annotation), default=field.default) if field else None
    if isinstance(version, int) and isinstance(newest, int) and version > newest:
        raise InputError(
            f"{path} is version {version}, but this sonomesh reads up to {newest}: "
            "upgrade sonomesh."
        )
    try:
        return model.model_validate(table, extra="forbid")
    except ValidationError as error:
        raise InputError(f"{path}: {explain(error)}") from error
    except OverflowError:  # an integer that no float holds
        raise InputError(f"{path} has a number with too many digits; correct it there.") from None


def explain(error: ValidationError) -> str:
    """One fault as a sentence. Entries of a list count from 1, as in `sources[2].position`."""
    # A misspelt key also makes the right one missing, and is the more useful of the two.
    fault = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    steps = (f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in fault["loc"])
    place = "".join(steps).removeprefix(".")
    reason = fault["msg"].removeprefix("Value error, ").rstrip(".")
    if fault["type"] == "extra_forbidden":
        return f"`{place}` is not a known setting: check its spelling, or remove it."
    if fault["type"] == "missing":
        return f"`{place}` is missing: add it."
    if not place:
        return f"{reason}."
    if fault["type"] == "value_error" or isinstance(fault["input"], dict):
        return f"`{place}`: {reason}."
    return f"`{place}` is {fault['input']!r:.60}, but {reason[:1].lower()}{reason[1:]}."
