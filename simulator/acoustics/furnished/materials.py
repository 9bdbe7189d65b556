"""What a room's surfaces and contents absorb and scatter, in each octave."""

import numpy as np

from protocol.arrays import Floats
from protocol.room import Room
from simulator.acoustics.furnished.paths import OCTAVES_HZ
from simulator.pyroom import materials_absorption_table
from simulator.scene.furnishing import Furnishing

UPHOLSTERY = "chairs_upholstered_cloth"
UPHOLSTERED_SHARE = 0.5  # of the floor's area, in a crowded room
# The energy that air at 20 °C and 50% humidity takes from each metre, after ISO 9613-1.
AIR_PER_M = np.array([0.1, 0.3, 0.6, 1.1, 2.3, 6.8, 24.0, 84.0]) / 1000
RT60_OCTAVES = np.isin(OCTAVES_HZ, (500, 1000))  # those that one stated RT60 stands for (ISO 3382)
MOST_SCATTERING = 0.9


def absorption(material: str) -> Floats:
    """The share of the energy that it absorbs, `(octaves,)`."""
    entry = materials_absorption_table[material]
    return np.asarray(np.interp(OCTAVES_HZ, entry["center_freqs"], entry["coeffs"]))


def mirror_gains(material: str, scattering: float) -> Floats:
    """The amplitude of a mirror echo, √((1 − α)(1 − s)). Shorter waves scatter more."""
    scattered = np.minimum(scattering * np.sqrt(OCTAVES_HZ / 1000), MOST_SCATTERING)
    return np.asarray(np.sqrt((1 - absorption(material)) * (1 - scattered)))


def reverberation_times_s(room: Room, furnishing: Furnishing, rt60_s: float) -> Floats:
    """RT60 in each octave: in the proportions of Sabine's formula, and `rt60_s` in the middle."""
    floor = room.region.floor
    level = absorption(furnishing.floor) + absorption(furnishing.ceiling)
    contents = furnishing.furniture * UPHOLSTERED_SHARE * absorption(UPHOLSTERY)
    areas_m2 = (
        floor.area * (level + contents)
        + floor.length * room.ceiling_m * absorption(furnishing.walls)
        + 4 * AIR_PER_M * floor.area * room.ceiling_m
    )
    return np.asarray(rt60_s * areas_m2[RT60_OCTAVES].mean() / areas_m2)
