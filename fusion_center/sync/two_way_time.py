"""Two-way time transfer, as in NTP (Mills 1991), through drift, lost samples and restarts.

An offset here is the time at which a sample reaches its node's program, less its count in seconds,
so it includes the capture delay. Each packet gives an upper bound on it, and each ping a lower one.
The least delayed message in each direction gives the tightest.
"""

import math
from collections.abc import Iterable, Mapping
from statistics import median_low

import numpy as np

from fusion_center.link_stats import DEAD_AFTER_S
from fusion_center.sync.clock_model import JUMP_S, ClockModel, Drift, Measurement
from fusion_center.sync.drift_fit import Bounds, DriftFit
from fusion_center.sync.second_pass import SecondPass
from fusion_center.sync.state import SyncState
from protocol.codec.encoding import SAMPLE_RATE
from protocol.messages.packet import TIMELINE, Stamp

SHORTEST_ROUND_S = 4.0
LONGEST_ROUND_S = 64.0  # more messages give tighter bounds, but the crystals wander meanwhile
ROUND_SHARE = 0.3  # of the time so far: the first rounds must show the drift soon
BATCH_S = 0.5  # the rounds that end within this time update the filter together
FEWEST_MESSAGES = 3  # each way, to estimate their scatter
FLOOR_S = 25e-6  # of a round's error: whole samples, and the node's own reading of its count
FIRST_JITTER_S = 100e-6  # a busy board hands its samples over unevenly

JUMP_WAIT_S = 3.0  # a clock that jumped waits this long for the others to show the same jump
JUMP_QUORUM = 2  # nodes, for a jump of the timeline: none moves it alone
JUMP_SLACK = 0.25  # of a jump: by so much more, two nodes may differ and still show the same
STEP_Z = 5.0  # an innovation with this z-score, twice running, is a step and not the network
LEAST_STEP_S = 1e-3  # a smaller step may be the machine's load, and is left for the sound to find
LOST_S = 3e-3  # that a wrong drift has added up to: no detour round furniture is so long
CONFIRMED_S = 4.0  # a clock that fitted a sound this lately is right, whatever the network says


class TimeTransfer:
    """Updates the clock model from all the nodes' stamps."""

    def __init__(self) -> None:
        self.confirmed_s: dict[str, float] = {}  # when each node's arrival last fitted a sound
        self.second_pass = SecondPass()
        self._peers: dict[str, _Peer] = {}
        self._updated_s = -math.inf

    def forget(self, name: str) -> None:
        self._peers.pop(name, None)
        self.second_pass.end()
        self.confirmed_s.pop(name, None)

    def jumped(self, model: ClockModel, names: Iterable[str]) -> set[int]:
        """Which of these nodes' clocks have jumped, going by most of the nodes that share each."""
        clocks = {model.clocks[n] for n in names if n in self._peers and self._peers[n].jump_s}
        return {clock for clock in clocks if self._common_jump_s(model.nodes_on(clock))}

    def add(self, state: SyncState, name: str, stamp: Stamp, now_s: float) -> None:
        """Take the stamp of a packet that came now."""
        model, clock, sent_s = state.model, stamp.clock, stamp.sent / SAMPLE_RATE
        if model.clocks.get(name) != clock:
            self._attach(state, name, stamp, now_s)
        if clock == TIMELINE:
            return
        peer = self._peers.setdefault(name, _Peer(now_s))
        peer.add(stamp, now_s, model.time_of(clock, sent_s) + model.filter["delay", name] - sent_s)
        if peer.jump_s:
            self._follow_jump(state, name, stamp, now_s)
        elif peer.is_round_over and abs(now_s - self._updated_s) > BATCH_S:
            self._updated_s = now_s
            model.advance(now_s)
            over = [n for n, each in self._peers.items() if each.is_round_over and not each.jump_s]
            self._update(state, {n: self._end_round(model, n, now_s) for n in over})
            self._update(state, {n: self._fit_drift(state, n) for n in over})

    def _update(self, state: SyncState, taken: Mapping[str, Measurement | Drift | None]) -> None:
        if measured := {name: each for name, each in taken.items() if each}:
            state.model.update(measured)
            self.second_pass.add_measured(state, measured)

    def _attach(self, state: SyncState, name: str, stamp: Stamp, now_s: float) -> None:
        self.forget(name)
        offset_s = 0.0 if stamp.clock == TIMELINE else now_s - stamp.sent / SAMPLE_RATE
        state.model.attach(name, stamp.clock, offset_s, now_s)
        state.forget_stopped_clocks()

    def _common_jump_s(self, names: list[str], quorum: int = 1) -> float:
        """The jump that more than half of these nodes show, of those heard lately; else 0."""
        peers = [self._peers[name] for name in names if name in self._peers]
        latest_s = max((peer.heard_s for peer in peers), default=0)
        jumps_s = [peer.jump_s for peer in peers if peer.heard_s > latest_s - DEAD_AFTER_S]
        middle_s = median_low(jumps_s or [0.0])
        agreeing = sum(abs(s - middle_s) < JUMP_S + JUMP_SLACK * abs(middle_s) for s in jumps_s)
        return middle_s if 2 * agreeing > len(jumps_s) and agreeing >= quorum else 0.0

    def _follow_jump(self, state: SyncState, name: str, stamp: Stamp, now_s: float) -> None:
        """If most of the confirmed clocks jumped alike it was the timeline, and else this clock."""
        model, confirmed = state.model, list(state.confirmed())
        waited = now_s - self._peers[name].jumped_s > JUMP_WAIT_S
        if name in confirmed and (jump_s := self._common_jump_s(confirmed, JUMP_QUORUM)):
            model.shift_timeline(jump_s, now_s)
            self.second_pass.end()
            for peer in self._peers.values():
                peer.start_over()
                peer.jump_s = peer.jump_s - jump_s if abs(peer.jump_s - jump_s) > JUMP_S else 0.0
        elif self.jumped(model, [name]) and (waited or name not in confirmed):
            sharing = model.nodes_on(stamp.clock)
            model.detach(sharing)
            del state.scores[stamp.clock]
            for each in (name, *sharing):
                self._attach(state, each, stamp, now_s)

    def _fit_drift(self, state: SyncState, name: str) -> Drift | None:
        """A clock whose drift the sound has taken from echoes is learned anew."""
        clock, peer = state.model.clocks[name], self._peers[name]
        if drift := peer.fit_drift(state.model, clock):
            innovation, std = state.model.innovation(name, drift)
            if abs(innovation) > max(STEP_Z * std, LOST_S / peer.fit.span_s):
                state.start_over(clock, innovation)
                self.second_pass.end()
        return drift

    def _end_round(self, model: ClockModel, name: str, now_s: float) -> Measurement | None:
        clock, peer = model.clocks[name], self._peers[name]
        span_s, last_s = peer.span_s, peer.innovation_s
        measured = peer.end_round(model.drift(clock))
        innovation_s, std_s = model.innovation(name, measured)
        peer.learn_jitter(innovation_s, std_s)
        if abs(innovation_s) > STEP_Z * std_s:
            peer.start_over()
            if last_s / innovation_s < 1 / STEP_Z:  # the last round showed nothing like it
                return None
            lately = now_s - self.confirmed_s.get(name, -math.inf) < CONFIRMED_S
            if lately or len(model.nodes_on(clock)) > 1:
                model.filter.add_noise({("delay", name): 2 * innovation_s})
            elif abs(innovation_s) > LEAST_STEP_S:
                model.allow_step(clock, 2 * innovation_s, (innovation_s - last_s) / span_s)
            else:
                return None
            self.second_pass.end()
        return measured


class _Peer:
    """One node's messages. `jump_s` is how far they put its offset from the expected, or 0."""

    def __init__(self, now_s: float) -> None:
        self.jump_s = self.innovation_s = self._std_s = 0.0
        self.heard_s = self.jumped_s = now_s
        self._jitter_s = FIRST_JITTER_S  # between rounds, beyond what their own messages show
        self.start_over()

    def start_over(self) -> None:
        """Forget the messages so far, and go back to short rounds."""
        self._round_s, self._age_s = SHORTEST_ROUND_S, 0.0
        self._upper: Bounds = []
        self._lower: Bounds = []
        self.fit = DriftFit()

    def add(self, stamp: Stamp, now_s: float, expected_s: float) -> None:
        self.heard_s, upper_s = now_s, now_s - stamp.sent / SAMPLE_RATE
        lower_s = -math.inf if stamp.ping_age is None else -stamp.ping_lead / SAMPLE_RATE
        if not self.jump_s:  # so the wait counts from the first sign, not from before a stall
            self.jumped_s = now_s
        # A message may take any time, but never less than none.
        if upper_s < expected_s - JUMP_S:
            self.jump_s = upper_s - expected_s
        elif lower_s > expected_s + JUMP_S:
            self.jump_s = lower_s - expected_s
        elif stamp.ping_age is not None or self.jump_s <= 0:
            self.jump_s = 0.0
            self._upper.append((now_s, upper_s))
            if stamp.ping_age is not None:
                self._lower.append(((stamp.sent - stamp.ping_age) / SAMPLE_RATE + lower_s, lower_s))

    @property
    def span_s(self) -> float:
        return self._upper[-1][0] - self._upper[0][0]

    @property
    def is_round_over(self) -> bool:
        return len(self._lower) >= FEWEST_MESSAGES and self.span_s >= self._round_s

    def end_round(self, drift: float) -> Measurement:
        """Midway between the two directions' bounds."""
        up, down = _tightest(self._upper, drift, 1), _tightest(self._lower, drift, -1)
        self._std_s = std_s = math.hypot(up.std_s, down.std_s) / 2
        self._age_s += self.span_s
        self.fit.add(self._upper, self._lower)
        self._upper, self._lower = [], []
        if std_s > FLOOR_S:
            self._round_s = min(max(ROUND_SHARE * self._age_s, SHORTEST_ROUND_S), LONGEST_ROUND_S)
        time_s, offset_s = (up.time_s + down.time_s) / 2, (up.offset_s + down.offset_s) / 2
        return Measurement(time_s, offset_s, math.hypot(std_s, FLOOR_S, self._jitter_s))

    def fit_drift(self, model: ClockModel, clock: int) -> Drift | None:
        if self.fit.steps != model.steps[clock]:  # it ran at another rate before
            self.fit = DriftFit(model.steps[clock])
        # A jitter below the round's own error may have been learned by chance.
        jitter_s = math.sqrt(max(self._jitter_s**2 - self._std_s**2, 0) + FLOOR_S**2)
        return self.fit.refit(model.drift(clock), jitter_s)

    def learn_jitter(self, innovation_s: float, std_s: float) -> None:
        """A step gives the same innovation twice running, and so adds nothing."""
        last_s, self.innovation_s = self.innovation_s, innovation_s
        noise_s = 2 * min(abs(innovation_s), abs(last_s), abs(innovation_s - last_s))
        unexplained = noise_s**2 - (2 * std_s) ** 2 + self._jitter_s**2
        # A round that is far vaguer than any usual jitter tells little of it.
        gain = min((FIRST_JITTER_S**2 + self._jitter_s**2) / std_s**2, 1) / 2
        self._jitter_s = math.sqrt((1 - gain) * self._jitter_s**2 + gain * max(unexplained, 0))


def _tightest(bounds: Bounds, drift: float, side: int) -> Measurement:
    """The least delayed message's bound less its likely wait, which spaces the next ones too."""
    times_s, offsets_s = np.array(bounds).T
    waits_s = side * (offsets_s - drift * (times_s - times_s[0]))
    order = waits_s.argsort()
    ranks = np.array([FEWEST_MESSAGES - 1, max(len(order) // 4, FEWEST_MESSAGES - 1)])
    spacings_s = (waits_s[order[ranks]] - waits_s[order[0]]) / ranks
    std_s = spacings_s.max() * (1 + FEWEST_MESSAGES / len(order))
    return Measurement(times_s[order[0]], offsets_s[order[0]] - side * spacings_s[1], std_s)
