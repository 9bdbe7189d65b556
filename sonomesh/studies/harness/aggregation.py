"""Statistics over many trials, as the cells of a study's row."""

import math
from collections.abc import Callable, Iterable
from statistics import fmean

from fusion_center.localization.confidence import HIT_M


def aggregate(
    statistic: Callable[[list[float]], float], values: Iterable[float | None], digits: int = 4
) -> float | None:
    """A rounded statistic of the values that are not `None`; `None` if it has no finite value.

    >>> aggregate(fmean, [True, None, False]), aggregate(max, [None])
    (0.5, None)
    """
    given = [value for value in values if value is not None]
    result = float(statistic(given)) if given else math.inf
    return round(result, digits) if math.isfinite(result) else None


def hit_rate(errors_m: Iterable[float]) -> float:
    """The share of the errors that are within `HIT_M`."""
    return fmean(error_m <= HIT_M for error_m in errors_m)
