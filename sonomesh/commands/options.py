"""Options that several commands share."""

import math
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from protocol.errors import InputError

if TYPE_CHECKING:
    from protocol.building import FloorPlan, Rooms

SITE = Path("site")
KEEP_MB = 4000  # over a week of five nodes' packets
HTTP, OFF = "auto", "off"  # the default of `Http`, and its value for no dashboard
LINK_LABEL = "Dashboard: "  # leads the log's line with the link

NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)"
CORNER = re.compile(rf"({NUMBER}) *, *({NUMBER})")
# A bare comma parts no corners, since 1,5,2,5 might be one corner with decimal commas.
OUTLINE = re.compile(rf"[\s(\[]*(?:{CORNER.pattern}(?:,?[\s;)\]][\s,;()\[\]]*|$))+")
NAMED_ROOM = re.compile(r"\s*(?P<name>[^:=]+?)\s*[:=]\s*(?P<room>[^\\/].*)")  # but not C:\plan.csv

PLOT_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")

Json = Annotated[bool, typer.Option("--json", help="Print JSON Lines; the last is the summary.")]
Preset = Annotated[str, typer.Option(help="`default`, `paper` or a TOML preset file.")]
Budget = Annotated[
    int | None,
    typer.Option(help="The most bytes a second that a node may send.", show_default="960"),
]
Duration = Annotated[
    float | None, typer.Option(min=0, help="Stop after this many seconds.", show_default="never")
]
SiteFolder = Annotated[Path, typer.Option(help="The folder that `sonomesh init` wrote.")]
Bind = Annotated[
    str | None,
    typer.Option(metavar="HOST", help="Listen on this address.", show_default="the site's"),
]
Record = Annotated[
    Path | None, typer.Option(help="Keep the packets in this file, for `sonomesh replay`.")
]
Csv = Annotated[Path | None, typer.Option(help="Write each position to this CSV file.")]
KeepMb = Annotated[
    int,
    typer.Option(
        min=1, help="The most megabytes for each of --record and --csv; then the oldest part goes."
    ),
]
Publish = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="Publish the JSON over ZeroMQ, to all who reach it."),
]
MQTT_HELP = (
    "Publish events, the zones' activity and the nodes' health to mqtt://HOST:PORT, or mqtts:// "
    "for TLS. It logs in with SONOMESH_MQTT_USERNAME and SONOMESH_MQTT_PASSWORD."
)
Mqtt = Annotated[str | None, typer.Option(metavar="URL", help=MQTT_HELP)]
# Only for a live site: a replay or a demo must not set off the house's automations unasked.
SiteMqtt = Annotated[
    str | None, typer.Option(metavar="URL", envvar="SONOMESH_MQTT", help=MQTT_HELP)
]
Http = Annotated[
    str,
    typer.Option(
        metavar="HOST:PORT",
        help="Serve the dashboard here, or `off`. Beyond loopback, its link carries a token.",
        show_default="127.0.0.1:5558, or a free port",
    ),
]
Page = Annotated[
    str | None,
    typer.Option(
        "--http",
        metavar="HOST:PORT",
        help="Show it in the dashboard here, or at `auto`, until Ctrl-C.",
    ),
]
Scene = Annotated[
    str,
    typer.Option(
        help="A TOML scene file, or `demo`, `office`, `walking`, `furnished`, `flat`, "
        "`rooms`, `hall` or `outdoors`."
    ),
]
Sound = Annotated[
    str | None, typer.Option(help="The first source plays this file, or built-in sound (`claps`).")
]
Scheduler = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS",
        help="A Dask scheduler to run on, or `local` for all of this machine's cores.",
        show_default="a study uses all cores, and `locate` one",
    ),
]
Head = Annotated[
    Path | None,
    typer.Option(help="The head that the robot wears, as a SOFA file.", show_default="a model"),
]
Temperature = Annotated[
    float, typer.Option(metavar="C", help="Of the air, in °C; it sets the speed of sound.")
]
Room = Annotated[
    list[str] | None,
    typer.Option(
        help="In metres: the sides (7x6x3), the floor's corners and the ceiling "
        '("0,0 8,0 8,3 4,3 4,6 0,6 x 3"), or a CSV file of x,y,ceiling. For several rooms, '
        'repeat it with their names ("hall: 4,0 6,0 6,3 4,3 x 3"), or add a column `room`.'
    ),
]
PositionError = Annotated[
    float | None,
    typer.Option(
        metavar="M",
        help="The standard deviation of each microphone's coordinates, in metres.",
        show_default="0.02, for a tape measure",
    ),
]
Height = Annotated[
    float | None, typer.Option(help="The source's z in metres.", show_default="search in 3-D")
]
Outdoors = Annotated[
    bool,
    typer.Option("--outdoors", help="There are no walls. A table in degrees or UTM implies it."),
]
Band = Annotated[
    str | None,
    typer.Option(metavar="LOW:HIGH", help="Listen in this band, in Hz.", show_default="190:8000"),
]
Wind = Annotated[
    str | None,
    typer.Option(
        metavar="SPEED:FROM",
        help="In m/s, and where it blows from in degrees: 3:270 is a west wind.",
        show_default="unknown",
    ),
]
SpeedOfSound = Annotated[
    float | None,
    typer.Option(metavar="M/S", help="As for hydrophones.", show_default="by the temperature"),
]


def band_hz(band: str | None) -> tuple[float, float] | None:
    """
    >>> band_hz("2000:8000"), band_hz("150-3000 Hz")
    ((2000.0, 8000.0), (150.0, 3000.0))
    """
    if band is None:
        return None
    if match := re.fullmatch(rf" *({NUMBER}) *[-:] *({NUMBER}) *(?:hz)?", band.casefold()):
        return float(match[1]), float(match[2])
    raise InputError(f"--band is {band!r}: give the lowest and highest Hz, like 2000:8000.")


def wind_m_s(wind: str | None) -> tuple[float, float] | None:
    """The air's velocity along x (east) and y (north), from a wind as a weather report gives it.

    >>> [round(speed, 6) for speed in wind_m_s("3:270")]
    [3.0, 0.0]
    """
    if wind is None:
        return None
    match = re.fullmatch(rf" *({NUMBER}) *(?:: *({NUMBER}))? *", wind)
    if match and (speed := float(match[1])) >= 0 and (match[2] or not speed):
        from_deg = float(match[2] or 0)
        if 0 <= from_deg <= 360:
            angle = math.radians(from_deg)
            return round(-speed * math.sin(angle), 6), round(-speed * math.cos(angle), 6)
    raise InputError(
        f"--wind is {wind!r}: give its speed in m/s, and where it blows from in degrees "
        "clockwise from north, like 3:270."
    )


def room_size(room: str | Sequence[str] | None) -> "Rooms | None":
    """What the `Room` options say: one room, or several as `NAME: ROOM`.

    >>> print(room_size(["lounge: 4x5x2.6", "kitchen: 4,0 7,0 7,3 4,3 x 2.6"]))
    2 rooms within 7 x 5 x 2.6 m
    """
    from protocol.building import Building

    texts = [room] if isinstance(room, str) else room or []
    named = [not os.path.lexists(text) and NAMED_ROOM.fullmatch(text) for text in texts]
    if not any(named):
        return _one_option(texts[-1]) if texts else None
    rooms = {}
    for text, match in zip(texts, named, strict=True):
        if not match or match["name"] in rooms:
            raise InputError(
                f"--room is {text!r}: give each of several rooms a name of its own, like "
                '--room "hall: 4,0 6,0 6,3 4,3 x 2.5".'
            )
        rooms[match["name"]] = _one_option(match["room"])
    return Building(rooms)  # type: ignore[arg-type]  # it refuses a table of several under one name


def _one_option(room: str) -> "Rooms":
    """Three sides, corners and a ceiling, or the name of a table.

    >>> room_size("7x6 x 2.5"), room_size("7X6×2,5 m")
    ((7.0, 6.0, 2.5), (7.0, 6.0, 2.5))
    >>> room_size("-1,0 4,0 4,2.5 x 3") == room_size("(-1, 0), (4, 0), (4, 2.5) x 3 m")
    True
    """
    from protocol.room import Room as Outlined
    from sonomesh.files.room_table import read_room

    *floor, ceiling = re.split("[xX×]", room.replace("\N{MINUS SIGN}", "-").removesuffix("m"))
    if len(floor) == 2:
        with suppress(ValueError):
            x, y, z = (float(side.replace(",", ".")) for side in (*floor, ceiling))
            return x, y, z
    if os.path.lexists(room) or re.search(r"\.[a-zA-Z]{3,4}$", room):
        return read_room(room)
    if len(floor) == 1 and OUTLINE.fullmatch(floor[0]):
        corners = [(float(x), float(y)) for x, y in CORNER.findall(floor[0])]
        if len(corners) > 1 and re.fullmatch(NUMBER, ceiling := ceiling.strip().replace(",", ".")):
            return Outlined(corners, float(ceiling))
    raise InputError(
        f"--room is {room!r}: give three sides in metres, like 7x6x2.5, or the corners and "
        'then the ceiling, like "0,0 8,0 8,3.5 4,3.5 4,6 0,6 x 2.5", or a CSV file.'
    )


def floor_plan(room: Sequence[str] | None) -> "FloorPlan | None":
    from protocol.building import floor_plan_of

    return None if (sides := room_size(room)) is None else floor_plan_of(sides)


def point(text: str, option: str) -> tuple[float, float, float]:
    """A position, as typed after `option`. Between semicolons or spaces, commas are decimal.

    >>> point("1,2.5, 3", "--at"), point("(1; 2,5; 3)", "--at"), point("1 2,5 3", "--at")
    ((1.0, 2.5, 3.0), (1.0, 2.5, 3.0), (1.0, 2.5, 3.0))
    """
    for separator in (";", ",", None):
        parts = text.strip("()[] m").split(separator)
        with suppress(ValueError):
            x, y, z = (float(part.strip(" ,").replace(",", ".")) for part in parts)
            if math.isfinite(x + y + z):
                return x, y, z
    raise InputError(f"{option} is {text!r}: give x, y and z in metres, like 3.5,3,1.2.")


def check_plot_path(path: Path) -> None:
    if path.suffix.lower() not in PLOT_SUFFIXES:
        raise InputError(f"Cannot plot to {path}: end its name with {', '.join(PLOT_SUFFIXES)}.")
    check_writable(path)


def check_writable(path: Path) -> None:
    target = path if os.access(path, os.F_OK) else path.parent
    if not os.access(target, os.W_OK) or path.is_dir() or not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: name a file in a folder that exists and is yours.")
