"""Lowers a source's confidence by what its subarray's clocks and nodes leave in doubt."""

from collections.abc import Sequence

import numpy as np

from fusion_center.localization.confidence import doubted
from fusion_center.stages import Source
from fusion_center.sync.clock_model import ClockModel
from fusion_center.sync.error_propagation import propagate
from fusion_center.sync.integrity.detection import ROBUST_SPARE
from fusion_center.sync.integrity.protection import Exposure
from fusion_center.sync.subarrays import Subarray
from protocol.layout import Layout
from protocol.messages.packet import TIMELINE

MISFIT = "the latest sounds do not fit the nodes' positions and clocks"
UNCHECKED = "from here, a new fault of one node would not show: add a node"


def with_clock_error(
    source: Source, subarray: Subarray, seen: Sequence[str], model: ClockModel, site: Layout
) -> Source | None:
    """None if the clocks are too poor. The nodes that are `seen` had free paths from it."""
    source = doubted(source, subarray.detector.trust(source.position), MISFIT)
    names = [*dict.fromkeys([*subarray.synchronized, *seen])]
    followed = {model.clocks[name] for name in names}
    if followed == {TIMELINE}:  # files
        return source
    fitted = [*seen] if len(seen) > site.nodes_needed else names  # hidden ones had no part in it
    # With few spare nodes, one that seems hidden may be the faulty one, and it checks no other.
    checking = names if len(names) >= site.nodes_needed + ROBUST_SPARE else fitted
    stds_m = np.hypot(site.speed_of_sound * model.offset_stds_s(checking), site.position_error_m)
    exposure = Exposure(np.array(source.position), checking, stds_m, site)
    are_free = len(followed) > 1
    trust = subarray.protection.trust(model.time_s, source, exposure, are_free)
    source = doubted(source, trust, UNCHECKED)
    if not are_free:
        return source
    clocks, factor = model.relative_covariance(fitted), subarray.variance_factor
    return propagate(source, site.positions_of(fitted), clocks, site, factor)
