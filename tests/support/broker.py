"""Debian's mosquitto on a loopback port, and a client that notes all that it is sent."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from getpass import getuser

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from support.network import wait_for

from sonomesh.launcher import LOOPBACK

MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
needs_mosquitto = pytest.mark.skipif(
    not MOSQUITTO and not os.getenv("CI"), reason="needs the package mosquitto"
)


@contextmanager
def mosquitto(folder, port, *settings):
    """Anyone may use `port`. The settings may add a stricter listener. Nothing is persisted."""
    own = [f"user {getuser()}", "per_listener_settings true", f"listener {port} {LOOPBACK}"]
    file = folder / "mosquitto.conf"
    file.write_text("\n".join([*own, "allow_anonymous true", *settings, ""]))
    with subprocess.Popen([MOSQUITTO, "-c", file], stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: _is_open(port))
            yield process
        finally:
            process.kill()


def _is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


class Listener:
    def __init__(self):
        self.client = Client(CallbackAPIVersion.VERSION2)
        self.messages = []
        self.client.on_message = lambda _, __, message: self.messages.append(message)

    def payloads(self, topic):
        return [each.payload.decode() for each in self.messages if each.topic == topic]

    def last(self, topic):
        return next(reversed(self.payloads(topic)), None)

    def until(self, topic, payload):
        wait_for(lambda: self.last(topic) == payload)


@contextmanager
def listening(port):
    listener, subscribed = Listener(), []
    listener.client.on_subscribe = lambda *_: subscribed.append(True)
    listener.client.connect(LOOPBACK, port)
    listener.client.subscribe("#")
    listener.client.loop_start()
    try:
        wait_for(lambda: subscribed)
        yield listener
    finally:
        listener.client.disconnect()
        listener.client.loop_stop()
