"""The fusion center on simulated time, with packets from real encoders."""

from dataclasses import replace

import pytest
from support.free_field import LAYOUT, bursts, encode, error_m, heard

from fusion_center.center import FusionCenter
from protocol.codec.encoding import DEFAULT_ENCODING
from protocol.messages.packet import Packet
from sonomesh.presets import PRESETS

BLOCK_S = DEFAULT_ENCODING.block_s
BLOCKS = 12


@pytest.fixture(scope="module")
def arrivals():
    """`(time, channel, number, packet)`, each sent as soon as its block is whole."""
    audio = heard(bursts(BLOCKS * BLOCK_S))
    return [
        ((number + 1) * BLOCK_S, channel, number, packet)
        for channel, samples in enumerate(audio)
        for number, packet in enumerate(encode(samples, stream=channel))
    ]


def run(arrivals, poll_s=0.02, until_s=0.3 + BLOCKS * BLOCK_S):
    center = FusionCenter(LAYOUT, PRESETS["default"])
    waiting, estimates, now_s = sorted(arrivals), [], 0.0
    while now_s < until_s:
        now_s += poll_s
        while waiting and waiting[0][0] <= now_s:
            arrival_s, channel, _, packet = waiting.pop(0)
            center.receive(channel, packet, arrival_s)
        if estimate := center.poll(now_s):
            estimates.append(estimate)
    return center, estimates


def hits(estimates):
    return sum(len(e.sources) == 1 and error_m(e.sources[0]) < 0.05 for e in estimates)


def test_each_block_gives_a_position_at_the_time_of_its_sound(arrivals):
    center, estimates = run(arrivals)
    assert hits(estimates) == BLOCKS
    assert estimates[-1].time_s == pytest.approx((BLOCKS - 0.5) * BLOCK_S, abs=0.3)
    assert {(link.packets, link.lost, link.late) for link in center.links} == {(BLOCKS, 0, 0)}


def test_lost_late_repeated_and_bad_packets_are_counted_and_survived(arrivals):
    kept = [a for a in arrivals if a[1:3] not in [(0, 3), (0, 4), (1, 5)]]
    [late], [repeat] = ([a for a in arrivals if a[1:3] == key] for key in [(1, 5), (2, 6)])
    stale = replace(Packet.unpack(repeat[3]), epoch=9).pack()
    extra = [(late[0] + 0.9, *late[1:]), repeat, (3, 3, 0, b"rubbish"), (3, 3, 1, stale)]
    center, estimates = run(kept + extra)
    counts = [(link.lost, link.late, link.repeated, link.rejected) for link in center.links[:5]]
    assert counts == [(2, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 2), (0, 0, 0, 0)]
    assert hits(estimates) == BLOCKS


def test_too_few_nodes_give_a_note_and_no_position_until_more_join(arrivals):
    _, estimates = run([a for a in arrivals if a[1] < 3 or a[2] >= 6])
    early = [estimate for estimate in estimates if estimate.nodes == 3]
    assert len(early) >= 5
    assert all("3 of the 4" in estimate.note and not estimate.sources for estimate in early)
    assert hits(estimates) >= 5


def test_dead_nodes_are_told_from_waiting_ones(arrivals):
    center, estimates = run([a for a in arrivals if a[1]], until_s=20)
    assert [link.state(20) for link in center.links] == ["waiting"] + 7 * ["dead"]
    assert "0 of the 4" in estimates[-1].note


def test_a_slow_center_drops_old_windows_and_solves_the_newest(arrivals):
    center, estimates = run(arrivals, poll_s=2)
    assert hits(estimates) >= 3
    assert center.dropped_windows >= BLOCKS - len(estimates) - 2
    assert estimates[1].time_s > 3


def test_a_node_that_claims_a_time_far_ahead_harms_no_other(arrivals):
    def ahead(data):
        packet = Packet.unpack(data)
        return replace(packet, block=packet.block + 10**6).pack()

    center, estimates = run([(*a[:3], ahead(a[3])) if a[1] == 7 else a for a in arrivals])
    assert hits(estimates) == BLOCKS
    assert center.links[7].rejected == BLOCKS


def test_positions_return_after_all_nodes_start_again(arrivals):
    def restarted(data):
        packet = Packet.unpack(data)
        return replace(packet, stream=packet.stream + 8).pack()

    first = [(t, c, n, restarted(p)) for t, c, n, p in arrivals if n < 4]
    _, estimates = run(first + [a for a in arrivals if a[2] >= 6])
    assert hits(estimates) >= BLOCKS - 6
