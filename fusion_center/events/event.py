"""What the fusion center reports of one stretch of sound from one position."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from protocol.arrays import Floats

PAUSE_S = 0.3  # between two sounds from one position, which makes them two events
LONGEST_EVENT_S = 30.0  # a sound that never stops is reported this often


@dataclass(frozen=True, eq=False)
class Event:
    """A stretch of sound from one position.

    Attributes:
        start_s: When the sound left the source, from the start of the recording or the center.
        end_s: When it ended there.
        position: `(x, y, z)` in metres, in the microphones' coordinates.
        covariance: Of the position, `(3, 3)` in m².
        confidence: The probability that a true source lies within `radius_m` of the position.
            Outdoors that distance is measured across, as heights are poorly known.
        radius_m: The distance that `confidence` refers to. Outdoors it follows the site.
        band_hz: The lowest and the highest frequency that the nodes sent of it.
        arrivals_s: When it began at each microphone that heard it, by channel counted from 0.
        residuals_s: How much later each of those is than the position predicts.
        bearing_deg: Outdoors, its direction from the microphones' middle, clockwise from +y.
        has_range: False if the sound tells only that direction. The position is then a guess
            along it, and the confidence is low.
        doubt: Why the confidence is low, where the cause is known.
        room: The name of the room that it is in, if the site's rooms have names.
        span: The number of the detection that it answers, if detections were given.
    """

    start_s: float
    end_s: float
    position: tuple[float, float, float]
    covariance: Floats
    confidence: float
    radius_m: float
    band_hz: tuple[float, float]
    arrivals_s: Mapping[int, float]
    residuals_s: Mapping[int, float]
    bearing_deg: float | None = None
    has_range: bool = True
    doubt: str | None = None
    room: str | None = None
    span: int | None = None


def renumbered(event: Event, channels: Mapping[int, int]) -> Event:
    """With each old channel's new number. One that has none is left out."""
    arrivals_s, residuals_s = (
        {channels[old]: time_s for old, time_s in times_s.items() if old in channels}
        for times_s in (event.arrivals_s, event.residuals_s)
    )
    return replace(event, arrivals_s=arrivals_s, residuals_s=residuals_s)


def joined(one: Event, other: Event) -> Event:
    """Two parts of one sound, at the surer one's position: their errors are mostly the same."""
    best = max(one, other, key=lambda event: event.confidence)
    start_s = min(one.start_s, other.start_s)
    return replace(
        best,
        start_s=start_s,
        end_s=max(one.end_s, other.end_s),
        band_hz=(min(one.band_hz[0], other.band_hz[0]), max(one.band_hz[1], other.band_hz[1])),
        arrivals_s={c: time_s + start_s - best.start_s for c, time_s in best.arrivals_s.items()},
    )
