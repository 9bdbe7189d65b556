"""Follows every node's clock by its stamps, through drift, lost samples and restarts."""

import math
from dataclasses import replace
from statistics import median_low

from fusion_center.link_stats import DEAD_AFTER_S
from fusion_center.sync.state import SyncState
from fusion_center.sync.two_way_time import JUMP_S, Exchange, Reading
from protocol.codec.encoding import SAMPLE_RATE
from protocol.messages.packet import TIMELINE, Stamp

ADRIFT_S = 3.0  # a clock that jumped waits this long for the others to show the same jump
WITNESSES = 2  # of a jump of the timeline: no node moves it on its word alone
JUMP_SLACK = 0.25  # of a jump: by so much more, two nodes may differ and still show the same
STEP_DEVIATIONS = 5.0  # a reading this far off, twice running, is a step and not the network
LEAST_STEP_S = 1e-3  # a smaller step may be the machine's load, and is left for the sound to judge
CONFIRMED_S = 4.0  # a clock that the sound bore out this lately is right, whatever the network says


class Network:
    def __init__(self) -> None:
        self._confirmed_s: dict[str, float] = {}  # when each node's arrival last fitted
        self._exchanges: dict[str, Exchange] = {}

    def confirm(self, name: str, time_s: float) -> None:
        """A sound at this time has borne out the node's clock."""
        self._confirmed_s[name] = time_s

    def forget(self, name: str) -> None:
        for known in (self._exchanges, self._confirmed_s):
            known.pop(name, None)

    def is_adrift(self, lock: SyncState, name: str) -> bool:
        """Whether the node's clock has jumped, going by most of the nodes that share it."""
        return bool(self._jump_s(lock.model.nodes_on(lock.model.clocks[name])))

    def take(self, lock: SyncState, name: str, stamp: Stamp, now_s: float) -> None:
        model, clock, sent_s = lock.model, stamp.clock, stamp.sent / SAMPLE_RATE
        if model.clocks.get(name) != clock:
            self._attach(lock, name, stamp, now_s)
        if clock == TIMELINE:
            return
        exchange = self._exchanges.setdefault(name, Exchange(now_s))
        expected_s = model.time_of(clock, sent_s) + model.delay_s(name) - sent_s
        exchange.add(stamp, now_s, expected_s)
        if exchange.jump_s:
            self._follow_jump(lock, name, stamp, now_s)
        elif reading := exchange.reading(model.drift(clock)):
            model.advance(now_s)
            self._read(lock, name, reading, now_s)

    def _attach(self, lock: SyncState, name: str, stamp: Stamp, now_s: float) -> None:
        self.forget(name)
        offset_s = 0.0 if stamp.clock == TIMELINE else now_s - stamp.sent / SAMPLE_RATE
        lock.model.attach(name, stamp.clock, offset_s, now_s)
        lock.forget_stopped_clocks()

    def _jump_s(self, names: list[str], fewest: int = 1) -> float:
        """The jump that more than half of these nodes show, of those heard lately; else 0."""
        exchanges = [self._exchanges[name] for name in names if name in self._exchanges]
        latest_s = max((exchange.heard_s for exchange in exchanges), default=0)
        jumps_s = [e.jump_s for e in exchanges if e.heard_s > latest_s - DEAD_AFTER_S]
        middle_s = median_low(jumps_s or [0.0])
        slack_s = JUMP_S + JUMP_SLACK * abs(middle_s)
        agreeing = sum(abs(jump_s - middle_s) < slack_s for jump_s in jumps_s)
        return middle_s if 2 * agreeing > len(jumps_s) and agreeing >= fewest else 0.0

    def _follow_jump(self, lock: SyncState, name: str, stamp: Stamp, now_s: float) -> None:
        """If most of the confirmed clocks jumped alike it was the timeline, and else this clock."""
        model, trusted = lock.model, list(lock.confirmed())
        if name in trusted and (jump_s := self._jump_s(trusted, WITNESSES)):
            model.shift(jump_s, now_s)
            for exchange in self._exchanges.values():
                exchange.shift(jump_s)
            return
        waited = now_s - self._exchanges[name].fitted_s > ADRIFT_S
        if self.is_adrift(lock, name) and (waited or name not in trusted):
            sharing = model.nodes_on(stamp.clock)
            model.detach(sharing)
            lock.discredit(stamp.clock)
            for each in (name, *sharing):
                self._attach(lock, each, stamp, now_s)

    def _read(self, lock: SyncState, name: str, reading: Reading, now_s: float) -> None:
        model, clock = lock.model, lock.model.clocks[name]
        exchange = self._exchanges[name]
        reading = replace(reading, error_s=math.hypot(reading.error_s, exchange.scatter_s))
        miss_s, deviation_s = model.surprise(name, reading)
        last_s = exchange.note(miss_s, deviation_s)
        if abs(miss_s) > STEP_DEVIATIONS * deviation_s:
            exchange.start_over()
            if last_s / miss_s < 1 / STEP_DEVIATIONS:  # the last reading showed nothing like it
                return
            lately = now_s - self._confirmed_s.get(name, -CONFIRMED_S) < CONFIRMED_S
            if lately or len(model.nodes_on(clock)) > 1:
                model.allow_delay_step(name, 2 * miss_s)
            elif abs(miss_s) > LEAST_STEP_S:
                model.allow_clock_step(clock, 2 * miss_s, (miss_s - last_s) / reading.span_s)
            else:
                return
        model.read(name, reading)
