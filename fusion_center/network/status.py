"""A snapshot of the network, for displays and summaries."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from fusion_center.center import FusionCenter
from fusion_center.network.traffic import ByteCounter, Traffic, summed
from fusion_center.sync.synchronizer import NodeClock
from protocol.wire import RAW_BYTES_PER_S


@dataclass(frozen=True)
class NodeStatus:
    name: str
    state: str  # waiting, live, silent or dead
    packets: int
    lost: int
    late: int
    repeated: int
    rejected: int
    traffic: Traffic
    clock: NodeClock = field(default_factory=NodeClock)


@dataclass(frozen=True)
class Status:
    uptime_s: float
    nodes: tuple[NodeStatus, ...]
    dropped_windows: int
    refused: int = 0  # connections with an unknown key, and nodes that got a refusal
    departed: Traffic = field(default_factory=Traffic)  # of nodes that have left the site

    @property
    def total(self) -> Traffic:
        return summed([self.departed, *(node.traffic for node in self.nodes)])

    @property
    def bytes_per_node_s(self) -> float:
        """The mean rate of the nodes that have sent, without their handshakes."""
        rates = [node.traffic.bytes_per_s for node in self.nodes if node.traffic.bytes_per_s]
        return fmean(rates) if rates else 0.0

    @property
    def share_of_raw(self) -> float:
        return self.bytes_per_node_s / RAW_BYTES_PER_S


def status_of(center: FusionCenter, counters: Sequence[ByteCounter], now_s: float) -> Status:
    """`counters` has one for each of the center's channels."""
    clocks = center.synchronizer.clocks()
    nodes = tuple(
        NodeStatus(
            name=name,
            state=link.state(now_s),
            packets=link.packets,
            lost=link.lost,
            late=link.late,
            repeated=link.repeated,
            rejected=link.rejected,
            traffic=counter.traffic(now_s, link.payload_bytes),
            clock=clocks.get(name, NodeClock()),
        )
        for name, link, counter in zip(center.layout.names, center.links, counters, strict=True)
    )
    return Status(now_s, nodes, center.dropped_windows)
