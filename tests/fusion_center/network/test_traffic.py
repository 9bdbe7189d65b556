import pytest

from fusion_center.network.status import NodeStatus, Status
from fusion_center.network.traffic import ByteCounter, Traffic


def send(counter, start_s, seconds, length):
    for half in range(2 * seconds + 1):
        counter.count_message(length, start_s + half / 2)


def test_the_rate_leaves_out_handshakes_and_outages():
    counter = ByteCounter()
    counter.count_handshake("data")
    counter.count_hello(30)
    send(counter, 3, 20, length=358)  # 400 bytes on the wire
    counter.count_hello(30)
    send(counter, 100, 20, length=165)  # 200
    traffic = counter.traffic(120.1, payload_bytes=0)
    assert traffic.bytes_per_s == pytest.approx(600)
    assert traffic.recent_bytes_per_s == pytest.approx(400)
    assert traffic.handshake_bytes == 552 + 2 * 65
    assert traffic.total_bytes == traffic.handshake_bytes + 41 * 600
    assert counter.traffic(126, payload_bytes=0).recent_bytes_per_s == 0


def test_packets_that_arrive_in_a_heap_after_a_stall_keep_their_rate():
    counter = ByteCounter()
    for half in range(41):
        counter.count_message(358, 15 if 10 < half < 30 else half / 2)
    assert counter.traffic(20, 0).bytes_per_s == pytest.approx(800)


def test_the_recent_rate_stays_within_the_budget_while_a_heap_passes_through_it():
    counter = ByteCounter()
    for half in range(100):
        now_s = max(half / 2, 19 + half / 40) if half > 20 else half / 2
        counter.count_message(358, now_s)
        assert counter.traffic(now_s, 0).recent_bytes_per_s < 810


def test_the_recent_rate_of_a_flood_is_right():
    counter = ByteCounter()
    for millisecond in range(20_000):
        counter.count_message(65, millisecond / 1000)
    assert counter.traffic(20, 0).recent_bytes_per_s == pytest.approx(100_000, rel=0.02)


def test_a_node_that_never_sent_does_not_lower_the_mean():
    nodes = [
        NodeStatus("mic", "live", 0, 0, 0, 0, 0, Traffic(total_bytes=rate, bytes_per_s=rate))
        for rate in (900, 1020, 0)
    ]
    status = Status(1.0, tuple(nodes), 0, 0)
    assert (status.bytes_per_node_s, status.share_of_raw) == (960, 0.01)
    assert status.total.total_bytes == 1920
