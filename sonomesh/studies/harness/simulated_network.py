"""Nodes with sound cards of their own, a network and a fusion center, all on simulated time."""

import heapq
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

import numpy as np

from fusion_center.center import FusionCenter
from fusion_center.network.service import PING_INTERVAL_S
from fusion_center.stages import Estimate, Finding, PowerMap
from node.encoder import HEARTBEAT_S
from node.inputs.blocks import Block
from node.network.timestamping import Packetizer
from protocol.arrays import Floats
from protocol.codec.encoding import BUDGET_WINDOW_S, SAMPLE_RATE
from protocol.layout import Layout
from protocol.messages.control import Welcome
from protocol.messages.packet import Stamp
from protocol.sample_clock import SampleClock
from protocol.wire import wire_bytes
from simulator.scene.config import Scene
from simulator.sound_cards import Card, cards_of
from sonomesh.presets import Preset, for_site
from sonomesh.studies.scenarios.meetings import Office

CHUNK_SAMPLES = 4096  # that a card hands over at a time
LEAST_DELAY_S = 0.001  # of any message
CLAP_ERROR_M = 0.02  # of the stated position, along each axis
MOST_CLAP_SEGMENTS = 5


@dataclass(frozen=True)
class LinkModel:
    """Each message waits an exponential time of mean `jitter_s`, or is lost."""

    jitter_s: float
    loss: float = 0.0


WIRED = LinkModel(0.0001)
WIFI = LinkModel(0.005, loss=0.02)


class SimulatedNetwork:
    """`now_s` is the room's time. The fusion center's timeline lags it by `lag_s`."""

    def __init__(
        self, layout: Layout, preset: Preset, cards: list[Card], link: LinkModel, seed: int
    ) -> None:
        self.center = FusionCenter(layout, preset)
        self.cards = cards
        self.sample = 0
        self.most_bytes_per_s = 0.0  # of any node, over any `BUDGET_WINDOW_S`
        self.lag_s = 0.0
        self._preset, self._link = for_site(preset, outdoors=layout.outdoors), link
        self._random = np.random.default_rng([seed, 2])
        self._counts = [SampleClock() for _ in cards]
        self._events: list[tuple[float, int, Callable[[float], object]]] = []
        self._sent: list[deque[tuple[float, int]]] = [deque() for _ in cards]
        self._serials = count()
        self._resume_s = 0.0
        self._nodes: list[Packetizer] = []

    @property
    def now_s(self) -> float:
        return self.sample / SAMPLE_RATE

    def calibrate(self, office: Office, places: list[int], random: np.random.Generator) -> None:
        """Clap until the clocks are synchronised, or give up. Node n is microphone `places[n]`."""
        self.center.calibrate(office.seats[-1] + random.normal(0, CLAP_ERROR_M, 3))
        for _ in self.play(np.tile(office.claps.audio[places], MOST_CLAP_SEGMENTS)):
            if not self.center.synchronizer.is_calibrating:
                break
        self.center.calibrate(None)

    def suspend(self, seconds: float) -> None:
        """The fusion center's machine sleeps, and its clock stands still meanwhile."""
        self._nodes, self._events = [], []
        self._resume_s = self.now_s + seconds
        self.lag_s += seconds

    def restart(self, seconds: float) -> None:
        """A new fusion center starts after this long, from what the old one has stored."""
        self.suspend(seconds)
        self.lag_s = self._resume_s
        stored = self.center.synchronizer.stored()
        self.center = FusionCenter(self.center.layout, self.center.method, stored)

    def stall(self, seconds: float) -> None:
        """The sound cards stand still for this long, while the fusion center's timeline goes on."""
        self.lag_s -= seconds
        self.center.poll(self.now_s - self.lag_s)

    def add_node(self, layout: Layout, card: Card) -> None:
        """The last node of this layout joins with this new card."""
        card.skip(self.sample)
        self.cards.append(card)
        self._counts.append(SampleClock())
        self._sent.append(deque())
        self.center.change(layout, self.center.method)
        self._nodes, self._events = [], []

    def idle(self, seconds: float) -> None:
        """A silence at little cost: no audio and no packets, but each heartbeat's stamp."""
        self._nodes, self._events = [], []
        step, pings = round(HEARTBEAT_S * SAMPLE_RATE), round(HEARTBEAT_S / PING_INTERVAL_S)
        shape = int(seconds / HEARTBEAT_S), len(self.cards), 1 + pings
        delays_s = LEAST_DELAY_S + self._random.exponential(self._link.jitter_s, shape)
        delays_s[self._random.random(shape) < self._link.loss] = np.inf
        ways_s = np.stack([delays_s[..., 0], delays_s[..., 1:].min(axis=2)], axis=2)
        for heartbeat in ways_s.tolist():
            self.sample += step
            now_s = self.now_s - self.lag_s
            nodes = zip(self.center.layout.names, self.cards, heartbeat, strict=True)
            for name, card, (up_s, down_s) in nodes:
                sent = card.skip(step)
                if up_s + down_s < np.inf:
                    stamp = Stamp(card.clock, sent, sent - round((now_s - down_s) * SAMPLE_RATE), 0)
                    self.center.synchronizer.add_stamp(name, stamp, now_s + up_s)

    def play(self, audio: Floats) -> Iterator[Estimate]:
        """Advance the simulation by this audio, `(channels, samples)`, and yield the estimates."""
        for first in range(0, audio.shape[1], CHUNK_SAMPLES):
            chunk = audio[:, first : first + CHUNK_SAMPLES]
            if not self._nodes and self.now_s >= self._resume_s:
                self._join()
            self.sample += chunk.shape[1]
            while self._events and self._events[0][0] < self.now_s:
                time_s, _, action = heapq.heappop(self._events)
                action(time_s)
            for channel, samples in enumerate(chunk):
                self._capture(channel, samples)
            if self._nodes and (estimate := self.center.poll(self.now_s - self.lag_s)):
                yield estimate

    def clock_times_s(self) -> list[float]:
        """This instant by each synchronised node's estimated clock. For scoring only."""
        truths = [(card.clock, card.count_at(self.sample)) for card in self.cards]
        names = self.center.layout.names
        return self.center.synchronizer.capture_times_s(dict(zip(names, truths, strict=True)))

    def _join(self) -> None:
        sample = round((self.now_s - self.lag_s) * SAMPLE_RATE)
        welcome = Welcome(encoding=self._preset.encoding, epoch=0, fingerprint=0, sample=sample)
        for channel, counter in enumerate(self._counts):
            fusion, stream = SampleClock(), int(self._random.integers(2**16))
            fusion.observe(stream, sample, self.now_s + self._delay_s())
            self._nodes.append(Packetizer(welcome, stream, counter, fusion, self._preset.encoder))
            self._at(self.now_s + self._random.random(), partial(self._ping, channel))

    def _capture(self, channel: int, samples: Floats) -> None:
        card = self.cards[channel]
        first_sample, heard = card.record(samples)
        if not len(heard):
            return
        block = Block(card.clock, first_sample, heard[None], self.now_s)
        self._counts[channel].observe(block.clock, block.end_sample, self.now_s)
        for packet in self._nodes[channel].encode(block, heard) if self._nodes else ():
            stamped = self._nodes[channel].stamped(packet, self.now_s)
            self._count(self._sent[channel], wire_bytes(len(stamped)))
            self._send(self.now_s, partial(self._receive, channel, stamped))

    def _count(self, sent: deque[tuple[float, int]], size: int) -> None:
        sent.append((self.now_s, size))
        while sent[0][0] <= self.now_s - BUDGET_WINDOW_S:
            sent.popleft()
        rate = sum(size for _, size in sent) / BUDGET_WINDOW_S
        self.most_bytes_per_s = max(self.most_bytes_per_s, rate)

    def _ping(self, channel: int, now_s: float) -> None:
        ping = self.center.ping(channel, now_s - self.lag_s)
        self._send(now_s, partial(self._nodes[channel].take, ping))
        self._at(now_s + PING_INTERVAL_S, partial(self._ping, channel))

    def _receive(self, channel: int, packet: bytes, now_s: float) -> None:
        self.center.receive(channel, packet, now_s - self.lag_s)

    def _send(self, now_s: float, arrive: Callable[[float], object]) -> None:
        if self._random.random() >= self._link.loss:
            self._at(now_s + self._delay_s(), arrive)

    def _delay_s(self) -> float:
        return LEAST_DELAY_S + self._random.exponential(self._link.jitter_s)

    def _at(self, time_s: float, action: Callable[[float], object]) -> None:
        heapq.heappush(self._events, (time_s, next(self._serials), action))


def sync_only(scene: Scene, preset: Preset, link: LinkModel, seed: int) -> SimulatedNetwork:
    """A network on the scene's clocks that locates nothing, as acquisition needs no positions."""
    idle = replace(preset, spatial_solver=lambda _, layout: Finding((), PowerMap.empty(layout)))
    return SimulatedNetwork(scene.layout(), idle, cards_of(scene, 1), link, seed)
