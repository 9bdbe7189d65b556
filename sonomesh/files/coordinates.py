"""Degrees and UTM zones as people write them, and the map projections behind them."""

import re
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

if TYPE_CHECKING:
    from pyproj import Proj

EASTINGS_M = (100_000, 900_000)  # of any UTM zone
NORTHINGS_M = (0, 10_000_000)
# The letter S may be the south, or the latitude band from 32° to 40° north, which spans these.
BAND_S_NORTHINGS_M = (3_540_000, 4_440_000)
ZONE = re.compile(r"(?:utm)? ?(?:zone)? ?(-?\d{1,2})(?:[.,]0+)? ?(north|south|[c-hj-np-x])?")
_NUMBER = r"(\d{1,3}(?:[.,]\d+)?)"
_MARK = r"[ °o˚d:'′’\"”]"
SCIENTIFIC = re.compile(r"[-+]?\d\.\d+[eE][-+]?\d\d?")  # as numpy saves a table
ANGLE = re.compile(
    rf"([-+nsew]?) ?{_NUMBER}(?:{_MARK}+{_NUMBER})?(?:{_MARK}+{_NUMBER})?{_MARK}*([nsew]?)"
)


class Angle(NamedTuple):
    """`step_deg` is the value of its last written digit."""

    degrees: float
    step_deg: float


def parse_angle(text: str, sides: str) -> Angle | None:
    """A latitude if `sides` is "ns", or a longitude if it is "ew"; None if it is not one.

    >>> [parse_angle(text, "ew").degrees for text in ("-113,5", "113.5 W", "W113°30'00.0\\"")]
    [-113.5, -113.5, -113.5]
    """
    if SCIENTIFIC.fullmatch(text):
        text = f"{Decimal(text):f}"
    if not (match := ANGLE.fullmatch(text.casefold().replace("\N{MINUS SIGN}", "-"))):
        return None
    before, *numbers, after = match.groups()
    parts = [number.replace(",", ".") for number in numbers if number]
    degrees = sum(float(part) / 60**place for place, part in enumerate(parts))
    side = before + after
    is_sound = all(part.isdigit() for part in parts[:-1]) and all(float(p) < 60 for p in parts[1:])
    if not is_sound or side not in ("", "+", "-", *sides) or degrees > (90, 180)[sides == "ew"]:
        return None
    step_deg = 10.0 ** -len(parts[-1].partition(".")[2]) / 60 ** (len(parts) - 1)
    return Angle(-degrees if side in ("-", sides[1]) else degrees, step_deg)


class Zone(NamedTuple):
    """A UTM zone. `is_south` is None if the text does not tell."""

    number: int
    is_south: bool | None


def parse_zone(text: str, northing_m: float) -> Zone | None:
    """None if it is no zone, or may lie in either hemisphere at this northing.

    >>> [parse_zone(text, 6e6).is_south for text in ("12", "12U", "56S", "56 H", "-56")]
    [None, False, True, True, True]
    """
    if not (match := ZONE.fullmatch(text.casefold())) or not 1 <= abs(int(match[1])) <= 60:
        return None
    number, side = int(match[1]), match[2]
    if side == "s" and BAND_S_NORTHINGS_M[0] <= northing_m <= BAND_S_NORTHINGS_M[1]:
        return None
    if number < 0 or side in ("s", "south"):
        return Zone(abs(number), True)
    return Zone(number, side < "n" if side else None)


def is_utm(x: float, y: float) -> bool:
    return EASTINGS_M[0] <= x <= EASTINGS_M[1] and NORTHINGS_M[0] <= y <= NORTHINGS_M[1]


@dataclass(frozen=True)
class Projection:
    """Ties x and y, in metres, to WGS 84. `axes` are their names on a map.

    `assumption` is a sentence on what had to be taken for granted, or empty.
    """

    definition: str
    axes: tuple[str, str]
    assumption: str = field(default="", compare=False)

    @classmethod
    def utm(cls, zone: Zone) -> Self:
        name = f"UTM zone {zone.number} {'south' if zone.is_south else 'north'}"
        definition = f"+proj=utm +zone={zone.number}" + " +south" * bool(zone.is_south)
        assumption = f"Taking {name}: for the other hemisphere, write {zone.number} south."
        axes = f"easting (m), {name}", "northing (m)"
        return cls(definition, axes, assumption * (zone.is_south is None))

    @classmethod
    def around(cls, name: str, longitude: float, latitude: float) -> Self:
        """Metres east and north of a point. Within 5 km, distances are true to a millimetre."""
        definition = f"+proj=aeqd +lon_0={longitude!r} +lat_0={latitude!r}"
        return cls(definition, (f"metres east of {name}", f"metres north of {name}"))

    def to_metres(self, longitude: float, latitude: float) -> tuple[float, float]:
        x, y = self._proj(longitude, latitude)
        return x, y

    def to_degrees(self, x: float, y: float) -> tuple[float, float]:
        """The longitude and the latitude."""
        longitude, latitude = self._proj(x, y, inverse=True)
        return longitude, latitude

    @cached_property
    def _proj(self) -> "Proj":
        from pyproj import Proj  # late: a table in local metres needs none

        return Proj(f"{self.definition} +datum=WGS84")
