"""A snapshot of the network, for displays and summaries."""

from dataclasses import dataclass
from statistics import fmean

from fusion_center.traffic import Traffic, summed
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


@dataclass(frozen=True)
class Status:
    uptime_s: float
    nodes: tuple[NodeStatus, ...]
    dropped_windows: int
    refused: int  # connections with an unknown key, and hellos that got a refusal

    @property
    def total(self) -> Traffic:
        return summed(node.traffic for node in self.nodes)

    @property
    def bytes_per_node_s(self) -> float:
        """The mean rate of the nodes that have sent, without their handshakes."""
        rates = [node.traffic.bytes_per_s for node in self.nodes if node.traffic.bytes_per_s]
        return fmean(rates) if rates else 0.0

    @property
    def share_of_raw(self) -> float:
        return self.bytes_per_node_s / RAW_BYTES_PER_S
