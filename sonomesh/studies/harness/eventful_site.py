"""A simulated site to which things happen, and the errors of the positions that it gives."""

import math
from collections import deque
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from fusion_center.localization.confidence import HIT_M, SURE
from fusion_center.stages import Estimate
from protocol.codec.encoding import SAMPLE_RATE
from protocol.layout import Layout
from simulator.scene.clocks import ClockFault, Clocks
from simulator.sound_cards import FreeCard, cards_of
from sonomesh.presets import Preset
from sonomesh.studies.harness.simulated_network import WIFI, SimulatedNetwork
from sonomesh.studies.scenarios.meetings import Office, Segment

SPARE_POSITIONS = 2  # of the office's microphones: one to carry a node to, and one for a newcomer
CARRIED_M = 2.0
STALL_S, OUTAGE_S = 5.0, 4.0
LOST_S = 0.002  # of sound, by a card that does not count it
REJOIN_S = 3.0  # of a silence are played as audio, in which the nodes get their block offsets
HANDOVER_S = 0.5  # about a change of seat, a block holds both talkers


@dataclass(frozen=True, eq=False)
class Scored:
    """An estimate, the room's time when it came, and each of its sources' errors."""

    time_s: float
    estimate: Estimate
    errors_m: list[float]

    @property
    def sure_errors_m(self) -> list[float]:
        pairs = zip(self.estimate.sources, self.errors_m, strict=True)
        return [error_m for source, error_m in pairs if source.confidence > SURE]

    @property
    def is_hit(self) -> bool:
        return min(self.errors_m, default=math.inf) <= HIT_M


class EventfulSite:
    """Nodes on Wi-Fi, at all but `SPARE_POSITIONS` of an office's microphones.

    Node n hears what microphone `places[n]` does. The fusion center is told of no mishap.
    """

    def __init__(
        self, office: Office, preset: Preset, seed: int, *, shared_clock: bool = False
    ) -> None:
        self.office, self.places = office, list(range(office.microphones - SPARE_POSITIONS))
        self._random = np.random.default_rng([seed, 5])
        scene = office.scene.changed(seed=seed, clocks=None if shared_clock else Clocks())
        self._cards, count = cards_of(scene, 1), len(self.places)
        self.network = SimulatedNetwork(
            self._layout(count), preset, self._cards[:count], WIFI, seed
        )
        self._talk = office.talk("seats")
        self._played: deque[tuple[float, Segment]] = deque(maxlen=2)  # each with its start

    def calibrate(self) -> None:
        """By claps, which nodes on one clock do not need."""
        if isinstance(self._cards[0], FreeCard):
            self.network.calibrate(self.office, self.places, self._random)

    def talk(self, seats: int) -> list[Scored]:
        """So many talkers speak in turn, for 8 s each."""
        scored: list[Scored] = []
        for _ in range(seats):
            self._played.append((self.network.now_s, segment := next(self._talk)))
            scored += map(self._score, self.network.play(segment.audio[self.places]))
        return scored

    def be_silent(self, seconds: float) -> None:
        self.network.idle(max(seconds - REJOIN_S, 0))
        self._play_silence(REJOIN_S)

    def swap(self) -> list[int]:
        """Two nodes change places. Gives their channels."""
        one, other = self._random.choice(len(self.places), 2, replace=False).tolist()
        self.places[one], self.places[other] = self.places[other], self.places[one]
        return [one, other]

    def carry(self) -> int:
        """A node goes to a free position, about `CARRIED_M` away. Gives its channel."""
        true = self.office.scene.true_microphones()
        channel, place = min(
            product(range(len(self.places)), self._free_places()),
            key=lambda to: abs(math.dist(true[self.places[to[0]]], true[to[1]]) - CARRIED_M),
        )
        self.places[channel] = place
        return channel

    def add_node(self) -> int:
        """A node with no stated position joins. Gives its channel."""
        channel = len(self.places)
        self.places.append(self._free_places()[0])
        layout = self._layout(channel + 1)
        unplaced = replace(layout, unplaced=frozenset(layout.names[-1:]))
        self.network.add_node(unplaced, self._cards[channel])
        return channel

    def restart_nodes(self) -> None:
        """Each card opens with a new count and a new capture delay."""
        for card in self.network.cards:
            card.reopen()

    def restart_one_node(self) -> None:
        self.network.cards[self._random.integers(len(self.places))].reopen()

    def lose_samples(self) -> None:
        card = self.network.cards[self._random.integers(len(self.places))]
        assert isinstance(card, FreeCard)
        card.suffer(ClockFault(microphone=1, at_s=0, jump_s=LOST_S))

    def restart_center(self) -> None:
        self.network.restart(OUTAGE_S)
        self._play_silence(OUTAGE_S)

    def stall(self) -> None:
        self.network.stall(STALL_S)

    def _play_silence(self, seconds: float) -> None:
        audio = self.office.silence.audio[self.places, : round(seconds * SAMPLE_RATE)]
        deque(self.network.play(audio), maxlen=0)

    def _free_places(self) -> list[int]:
        return sorted(set(range(self.office.microphones)) - set(self.places))

    def _layout(self, count: int) -> Layout:
        whole = self.office.scene.layout()
        return replace(whole, names=whole.names[:count], microphones=whole.microphones[:count])

    def _score(self, estimate: Estimate) -> Scored:
        time_s, (start_s, _) = estimate.time_s + self.network.lag_s, self._played[-1]
        talkers = list(self._played)[0 if time_s < start_s + HANDOVER_S else -1 :]
        truths = [segment.position_at(time_s - began_s) for began_s, segment in talkers]
        errors_m = [min(math.dist(s.position, true) for true in truths) for s in estimate.sources]
        return Scored(self.network.now_s, estimate, errors_m)
