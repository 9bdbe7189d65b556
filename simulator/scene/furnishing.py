"""The `[furnishing]` table of a scene file: what the room is lined with, and how full it is."""

from typing import Annotated

from pydantic import AfterValidator, Field

from simulator.pyroom import materials_absorption_table
from simulator.scene.source import SceneTable


def _in_table(material: str) -> str:
    if material not in materials_absorption_table:
        raise ValueError(
            f"there is no material {material!r}: use a name from pyroomacoustics' materials "
            "database, such as brickwork, glass_window, plasterboard, wood_16mm or carpet_thin"
        )
    return material


Material = Annotated[str, AfterValidator(_in_table)]


class Furnishing(SceneTable):
    """`furniture` runs from 0, a bare room, to 1, a crowded one. It covers that share of the walls.

    `scattering` is the share of an echo's energy that a bare surface scatters at 1 kHz.
    """

    furniture: float = Field(0.6, ge=0, le=1)
    floor: Material = "carpet_thin"
    walls: Material = "plasterboard"
    ceiling: Material = "ceiling_plasterboard"
    scattering: float = Field(0.15, ge=0, le=0.9)
