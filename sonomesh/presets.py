"""A preset is all that may differ between two runs of the pipeline: encoding and solvers."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from fusion_center.event_search.outdoor import require_onsets
from fusion_center.localization.frequency_sbl import TileSbl
from fusion_center.localization.localizer import SpatialSbl
from fusion_center.paper import PaperFrequencySbl, PaperSpatialSbl
from fusion_center.stages import FrequencySolver, Method, SpatialSolver
from node.encoder import Encoder
from protocol.codec.encoding import DEFAULT_ENCODING, PAPER_ENCODING, Encoding
from protocol.errors import InputError
from protocol.site.config import Site
from protocol.toml_files import explain, read_toml


@dataclass(frozen=True)
class Preset:
    """A method: what the nodes send, and how the fusion center solves it.

    Attributes:
        name: Its label in a study's tables.
        encoding: How the nodes compress the sound.
        frequency_solver: A function from a `Window` to `Spectra`.
        spatial_solver: A function from `Spectra` and a `Layout` to a `Finding`.
        encoder: `Encoder` or a subclass, for files and studies. Live nodes run the built-in one.

    Make your own by replacing parts of a built-in one:

    >>> from dataclasses import replace
    >>> default = resolve_preset("default")
    >>> own = replace(default, name="4 bits", encoding=default.encoding.changed(bits=4))
    >>> own.encoding.bits
    4
    """

    name: str
    encoding: Encoding
    frequency_solver: FrequencySolver
    spatial_solver: SpatialSolver
    encoder: Callable[..., Encoder] = Encoder

    def without_emphasis(self) -> Self:
        """The same preset, whose nodes leave onsets and decays as they are."""
        return replace(self, encoding=self.encoding.changed(emphasis=False))

    def with_band(self, band_hz: tuple[float, float] | None) -> Self:
        """A copy whose nodes listen from a low to a high frequency, in Hz. None changes nothing.

        >>> resolve_preset("default").with_band((2000, 6500)).encoding.bands
        36
        """
        if band_hz is None:
            return self
        try:
            return replace(self, encoding=self.encoding.changed(band_hz=band_hz))
        except ValidationError:
            raise InputError(f"Give the band as (low, high) in Hz, not {band_hz!r}.") from None


PARTS = ("encoding", "frequency_solver", "spatial_solver")
PresetLike = str | PathLike[str] | Preset

PRESETS = {
    "default": Preset("default", DEFAULT_ENCODING, TileSbl(), SpatialSbl()),
    "paper": Preset("paper", PAPER_ENCODING, PaperFrequencySbl(), PaperSpatialSbl()),
}


class PresetFile(BaseModel):
    """A built-in preset, and the settings that differ from it."""

    model_config = ConfigDict(extra="forbid")

    version: Literal[1] = 1
    base: Literal["default", "paper"] = "default"
    encoding: dict[str, Any] = {}
    frequency_solver: dict[str, Any] = {}
    spatial_solver: dict[str, Any] = {}

    @classmethod
    def of(cls, method: Method) -> Self:
        """Every setting of a preset that has our own solvers."""
        [base] = (p.name for p in PRESETS.values() if p.encoding.scheme is method.encoding.scheme)
        parts = {part: _settings(getattr(method, part)) for part in PARTS}
        return cls.model_validate({"base": base, **parts})

    def preset(self, path: Path) -> Preset:
        base = PRESETS[self.base]
        parts = {
            part: _changed(getattr(base, part), getattr(self, part), f"{path}, [{part}]")
            for part in PARTS
        }
        if parts["encoding"].tiling != base.encoding.tiling:
            raise InputError(f"{path}, [encoding]: the tiling is the base's, so change the base.")
        return Preset(path.stem, **parts)


def resolve_preset(preset: PresetLike, budget: int | None = None) -> Preset:
    """The `Preset` for `"default"`, `"paper"`, the path of a preset file, or a `Preset`.

    A `budget`, in bytes a second for each node, replaces the preset's own.

    >>> resolve_preset("default", budget=300).encoding.budget
    300
    """
    if not isinstance(preset, Preset):
        preset = _look_up(preset)
    return preset if budget is None else _with_budget(preset, budget)


def site_preset(site: Site, budget: int | None = None) -> Preset:
    """The site's preset, with its band and its budget, or else this budget."""
    preset = resolve_preset(site.preset, site.budget if budget is None else budget)
    return for_site(preset.with_band(site.band_hz), outdoors=site.outdoors)


def for_site(preset: Preset, *, outdoors: bool) -> Preset:
    """The preset as such a site uses it, or an `InputError` if it cannot."""
    if not outdoors:
        return preset
    require_onsets(preset.encoding)
    return preset.without_emphasis()  # with no room's echoes to turn down, it only distorts


def _look_up(name: str | PathLike[str]) -> Preset:
    if isinstance(name, str) and name in PRESETS:
        return PRESETS[name]
    if isinstance(name, str | PathLike) and (Path(name).suffix or Path(name).is_file()):
        return _read(Path(name))
    raise InputError(f"There is no preset {name!r}: give {', '.join(PRESETS)} or a TOML file.")


def _read(path: Path) -> Preset:
    file = read_toml(path, PresetFile)
    if "version" not in file.model_fields_set:  # or an empty file would pass for the default
        raise InputError(f"{path} has no version: start it with the line `version = 1`.")
    return file.preset(path)


def _settings(part: Any) -> dict[str, Any]:
    return part.model_dump() if isinstance(part, Encoding) else asdict(part)


def _changed(settings: Any, changes: Mapping[str, Any], where: str) -> Any:
    """A checked copy of an encoding, or of a solver whose dataclass fields are its settings."""
    current = _settings(settings)
    names = Encoding.model_fields if isinstance(settings, Encoding) else current
    if unknown := sorted(changes.keys() - names.keys()):
        raise InputError(f"{where}: there is no setting {unknown[0]!r}; use {', '.join(names)}.")
    try:
        if isinstance(settings, Encoding):
            return settings.changed(**changes)
        return TypeAdapter(type(settings)).validate_python({**current, **changes})
    except ValidationError as error:
        raise InputError(f"{where}: {explain(error)}") from None
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def _with_budget(preset: Preset, budget: int) -> Preset:
    if not preset.encoding.scheme.marks_onsets and preset.encoding.budget is None:
        if budget == DEFAULT_ENCODING.budget:  # callers pass the default on without meaning it
            return preset
        raise InputError(
            f"The preset {preset.name} sends every frame, so it cannot keep to {budget} B/s: "
            "leave the budget out, or use the default preset."
        )
    try:
        return replace(preset, encoding=preset.encoding.with_budget(budget))
    except ValidationError as error:
        raise InputError(f"Cannot keep to {budget} B/s: {explain(error)}") from None
