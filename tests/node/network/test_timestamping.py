import pytest
from support.free_field import bursts

from node.inputs.blocks import Block
from node.network.timestamping import Packetizer
from protocol.codec.encoding import DEFAULT_ENCODING, SAMPLE_RATE
from protocol.messages.control import Ping, Welcome
from protocol.messages.packet import AGE_STEP, TIMELINE, Packet
from protocol.sample_clock import SampleClock

BLOCK = DEFAULT_ENCODING.block_samples
SOUND = bursts(BLOCK / SAMPLE_RATE)
AHEAD = 1000  # of the card's count over the timeline


class Node:
    """A transmitter on simulated time, which is the fusion center's."""

    def __init__(self):
        self.card, fusion = SampleClock(), SampleClock()
        fusion.observe(1, 0, 0.0)
        welcome = Welcome(encoding=DEFAULT_ENCODING, epoch=0, fingerprint=0, sample=0)
        self.transmitter = Packetizer(welcome, 5, self.card, fusion)

    def hear(self, number, clock=7, ahead=AHEAD):
        now_s = (number + 1) * BLOCK / SAMPLE_RATE
        block = Block(clock, number * BLOCK + ahead, SOUND[None], now_s)
        self.card.observe(clock, block.end_sample, now_s)
        [packet] = self.transmitter.encode(block, SOUND)
        stamped = self.transmitter.stamped(packet, now_s + 0.01)
        assert len(stamped) == len(packet)
        return Packet.unpack(stamped)

    def ping(self, sample, delay=0, **fields):
        self.transmitter.take(
            Ping(epoch=0, sample=sample, **fields), (sample + delay) / SAMPLE_RATE
        )


def test_a_gap_keeps_the_cut_and_a_new_clock_guesses_its_own():
    node = Node()
    packets = [node.hear(0), node.hear(3), node.hear(4, clock=8, ahead=-4 * BLOCK)]
    assert [(p.number, p.clock, p.block, p.first_sample) for p in packets] == [
        (0, 7, 0, AHEAD),
        (1, 7, 3, 3 * BLOCK + AHEAD),
        (2, 8, 4, 0),
    ]


@pytest.mark.parametrize(("clock", "cut"), [(7, AHEAD - 40), (8, AHEAD)])
def test_only_a_ping_for_this_clock_moves_the_cut(clock, cut):
    node = Node()
    node.hear(0)
    node.ping(BLOCK, clock=clock, cut=AHEAD - 40)
    node.hear(1)
    assert node.hear(2).first_sample == 2 * BLOCK + cut


def test_a_stamp_tells_the_promptest_ping_once():
    node = Node()
    node.hear(0)
    for sample, delay in [(BLOCK, 300), (BLOCK + 5000, 20), (BLOCK + 9000, 90)]:
        node.ping(sample, delay)
    stamp = node.hear(1).stamp(BLOCK)
    assert (stamp.sent, stamp.ping_lead) == (2 * BLOCK + AHEAD + 480, AHEAD + 20)
    assert stamp.ping_age == pytest.approx(BLOCK + 480 - 5020, abs=AGE_STEP / 2)
    assert node.hear(2).stamp(BLOCK).ping_age is None


def test_a_ping_is_not_told_on_a_later_clock():
    node = Node()
    node.hear(0)
    node.ping(BLOCK)
    assert node.hear(1, clock=8).stamp(BLOCK).ping_age is None


def test_a_node_on_the_timeline_cuts_at_zero():
    packet = Node().hear(2, clock=TIMELINE)
    assert (packet.clock, packet.first_sample) == (TIMELINE, 2 * BLOCK)
