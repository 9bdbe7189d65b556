import json
import logging
import re
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from support.broker import listening, mosquitto, needs_mosquitto
from support.dashboards import LAYOUT, estimate_update, status_update
from support.network import wait_for
from support.processes import running

from protocol.errors import InputError
from protocol.site.saving import create_site
from protocol.zones import checked_zones
from sonomesh.launcher import LOOPBACK, free_ports
from sonomesh.mqtt import broker as settings
from sonomesh.mqtt.broker import Broker
from sonomesh.mqtt.publisher import QUEUED_EVENTS, Publisher
from sonomesh.mqtt.topics import slug
from sonomesh.outputs.records import Update

pytestmark = needs_mosquitto

ZONES = {"sofa": [[5, 0], [7, 2]], "desk": [[0, 0], [2, 2]], "a/+/# {{ 1 }}": [[0, 3], [1, 4]]}
SITE = replace(LAYOUT, zones=checked_zones(ZONES))
STATUS, SOFA, DESK = (f"sonomesh/home/{path}" for path in ("status", "zone/sofa", "zone/desk"))
EVENT = "sonomesh/home/event"
SOFA_CONFIG = "homeassistant/binary_sensor/sonomesh_home/zone_sofa/config"
PASSWORD = "correct horse"

# From Home Assistant's pages "MQTT", "MQTT Binary Sensor" and "MQTT Event".
DISCOVERY_TOPIC = re.compile(r"homeassistant/(\w+)/[a-zA-Z0-9_-]+/[a-zA-Z0-9_-]+/config")
REQUIRED = {"binary_sensor": {"state_topic"}, "event": {"state_topic", "event_types"}}
OPTIONAL = {"availability_topic", "device", "device_class", "entity_category", "name"}
OPTIONAL |= {"json_attributes_topic", "unique_id", "value_template"}


@pytest.fixture(autouse=True)
def _no_login(monkeypatch):
    for name in (settings.USERNAME_VARIABLE, settings.PASSWORD_VARIABLE, settings.CA_VARIABLE):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def port():
    with free_ports() as ports:
        yield ports[0]


@pytest.fixture
def house(tmp_path, port):
    with mosquitto(tmp_path, port), listening(port) as listener:
        yield listener


def publishing(port, scheme="mqtt", host=LOOPBACK):
    return Publisher(Broker.at(f"{scheme}://{host}:{port}", "home"))


def status(time_s=0, layout=SITE):
    return Update(status_update().record | {"duration_s": time_s}, layout)


def sound(**changes):
    record = estimate_update().record
    return Update(record | {"sources": [record["sources"][0] | changes]}, SITE)


def event(**changes):
    times = {"type": "event", "time": "2026-05-01T06:00:00.000Z", "start_s": 1, "end_s": 1.5}
    return Update(sound().record["sources"][0] | times | changes, SITE)


def test_a_zone_is_on_from_a_likely_position_until_it_has_been_quiet(house, port):
    with publishing(port) as publisher:
        publisher.show(status())
        house.until(STATUS, "online")
        publisher.show(sound(x=1, y=1, confidence=0.49))
        publisher.show(sound())
        house.until(SOFA, "ON")
        publisher.show(status(5))
        publisher.show(event(confidence=0.2))
        publisher.show(event())
        wait_for(lambda: house.last(EVENT))
        assert house.last(SOFA) == "ON"
        publisher.show(status(6))
        house.until(SOFA, "OFF")
    house.until(STATUS, "offline")
    assert (house.payloads(SOFA), house.payloads(DESK)) == (["OFF", "ON", "OFF"], ["OFF"])
    [told] = map(json.loads, house.payloads(EVENT))
    assert (told["zones"], told["duration_s"], told["x"]) == (["sofa"], 0.5, 6)
    faulty, sound_one = (house.last(f"sonomesh/home/node/{slug(n)}") for n in SITE.names[:2])
    assert json.loads(faulty)["fault"] == "it is silent"
    assert [json.loads(node)["problem"] for node in (faulty, sound_one)] == [True, False]


def test_discovery_keeps_to_the_documented_schema_whatever_the_names(house, port):
    with publishing(port) as publisher:
        publisher.show(status())
        publisher.show(event())
        wait_for(lambda: house.last(EVENT))
    configs = {m.topic: json.loads(m.payload) for m in house.messages if "/config" in m.topic}
    assert len({each["unique_id"] for each in configs.values()}) == 3 + len(ZONES) + len(SITE.names)
    for topic, config in configs.items():
        component = DISCOVERY_TOPIC.fullmatch(topic)[1]
        assert REQUIRED[component] <= config.keys() <= REQUIRED[component] | OPTIONAL
        assert config["device"]["identifiers"]
        state = house.last(config["state_topic"])
        if component == "event":
            assert json.loads(state)["event_type"] in config["event_types"]
        else:
            assert "problem" in json.loads(state) if "value_template" in config else state == "OFF"


def test_what_is_gone_is_withdrawn_even_if_it_went_between_two_runs(house, port):
    without_desk = replace(SITE, zones={"sofa": SITE.zones["sofa"]})
    with publishing(port) as publisher:
        publisher.show(status())
        house.until(DESK, "OFF")
        publisher.show(status(layout=without_desk))
        house.until(DESK, "")
    with publishing(port) as publisher:
        publisher.show(status(layout=LAYOUT))
        house.until(SOFA_CONFIG, "")
        house.until(SOFA, "")
    with listening(port) as later:
        later.until(STATUS, "offline")
        later.client.publish("end", "end")
        later.until("end", "end")
    assert [message.topic for message in later.messages if "zone" in message.topic] == []


def test_all_is_sent_again_when_the_broker_or_home_assistant_restarts(tmp_path, port):
    with publishing(port) as publisher:  # before there is a broker
        publisher.show(sound())
        for _ in range(2):
            with mosquitto(tmp_path, port), listening(port) as house:
                house.until(STATUS, "online")
                assert house.last(SOFA) == "ON"
                house.client.publish("homeassistant/status", "online")
                wait_for(lambda house=house: len(house.payloads(SOFA_CONFIG)) == 2)


def test_the_newest_events_wait_for_the_broker(house, port):
    publisher = publishing(port)
    for number in range(QUEUED_EVENTS + 10):
        publisher.show(event(x=number))
    with publisher:
        wait_for(lambda: len(house.payloads(EVENT)) == QUEUED_EVENTS)
    assert json.loads(house.payloads(EVENT)[0])["x"] == 10


def test_a_broker_that_hangs_holds_nothing_up_and_fills_no_memory(tmp_path, port):
    with mosquitto(tmp_path, port) as process, publishing(port) as publisher:
        publisher.wait_for_broker()
        process.send_signal(signal.SIGSTOP)
        for _ in range(1000):  # 50 MB, far more than the sockets hold
            publisher.show(event(room="x" * 50_000))
        assert len(publisher._client._out_packet) <= 2 * QUEUED_EVENTS
        assert len(publisher._events) == QUEUED_EVENTS


def test_tls_verifies_the_broker_and_the_password_is_never_logged(
    tmp_path, port, monkeypatch, caplog
):
    key, certificate, users = (tmp_path / name for name in ("key.pem", "broker.pem", "users"))
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=own"
    names = ["-addext", f"subjectAltName=IP:{LOOPBACK}", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    subprocess.run(["mosquitto_passwd", "-b", "-c", users, "center", PASSWORD], check=True)
    strict = f"listener {port + 1} {LOOPBACK}", f"password_file {users}"
    caplog.set_level(logging.DEBUG)

    def attempt(password, host=LOOPBACK):
        monkeypatch.setenv(settings.PASSWORD_VARIABLE, password)
        with publishing(port + 1, "mqtts", host) as publisher:
            publisher.wait_for_broker()
            return caplog.messages[-1]

    monkeypatch.setenv(settings.USERNAME_VARIABLE, "center")
    with mosquitto(tmp_path, port, *strict, f"certfile {certificate}", f"keyfile {key}"):
        assert "is not trusted" in attempt(PASSWORD)
        monkeypatch.setenv(settings.CA_VARIABLE, str(certificate))
        assert "mismatch" in attempt(PASSWORD, "localhost")
        assert "refuses: Not authorized" in attempt(f"not {PASSWORD}")
        assert "Publishing to" in attempt(PASSWORD)
    assert PASSWORD not in caplog.text


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("mqtt://me:secret@127.0.0.1", "SONOMESH_MQTT_PASSWORD"),
        ("mqtt://127.0.0.1?password=secret", "SONOMESH_MQTT_PASSWORD"),
        ("mqtt://127.0.0.1:secret", "mqtt://HOST:PORT"),
        ("127.0.0.1:1883", "mqtt://HOST:PORT"),
        ("mqtt://", "mqtt://HOST:PORT"),
        ("mqtt://127.0.0.1/a/+", "names the site"),
    ],
)
def test_a_wrong_url_is_refused_without_being_repeated(url, cause):
    with pytest.raises(InputError, match=cause) as raised:
        Broker.at(url, "home")
    assert "secret" not in str(raised.value)


def test_a_killed_center_leaves_its_last_will(house, port, tmp_path, monkeypatch):
    create_site(tmp_path / "site", replace(SITE, names=tuple("abcd")), LOOPBACK, port + 2)
    options = "--site", tmp_path / "site", "--http", "off"
    monkeypatch.setenv("SONOMESH_MQTT", f"mqtt://{LOOPBACK}:{port}/home")
    with running(tmp_path / "fusion", "fusion", *options) as fusion:
        fusion.until(lambda: house.last(STATUS) == "online")
        assert house.last(SOFA) == "OFF"
    house.until(STATUS, "offline")


def test_a_replay_at_full_speed_is_published_under_its_own_name(house, port, tmp_path):
    recording = Path(__file__).parents[2] / "released" / "stored" / "run.rec"
    with running(tmp_path / "r", "replay", recording, "--mqtt", f"mqtt://{LOOPBACK}:{port}") as run:
        assert run.wait() == 0, run.errors
    house.until("sonomesh/replay/status", "offline")
    assert house.payloads("sonomesh/replay/sound")[-2:] == ["ON", "OFF"]


def test_the_demo_publishes_its_scene_s_zones_and_shows_the_link_to_the_broker(
    house, port, tmp_path
):
    options = "--scene", "furnished", "--nodes", 4, "--shared-clock", "--http", "off"
    with running(tmp_path / "d", "demo", *options, "--mqtt", f"mqtt://{LOOPBACK}:{port}") as demo:
        demo.until(lambda: house.last("sonomesh/demo/zone/desk") and "Publishing to" in demo.errors)
        demo.process.terminate()
        assert demo.wait() == 0
    house.until("sonomesh/demo/status", "offline")
