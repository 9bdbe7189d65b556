"""Keeps a broker up to date. All waiting on the network is done by paho's own thread."""

import logging
import secrets
import sys
import threading
import time
from collections import deque
from typing import Any, Self

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from sonomesh.mqtt.broker import CA_VARIABLE, LABEL, PASSWORD_VARIABLE, USERNAME_VARIABLE, Broker
from sonomesh.mqtt.discovery import EVENT
from sonomesh.mqtt.state import SiteState
from sonomesh.mqtt.topics import HOME_ASSISTANT_STATUS, OFFLINE, ONLINE, Topics
from sonomesh.outputs.records import Update

log = logging.getLogger(__name__)

KEEPALIVE_S = 20  # the broker sends the last will after one and a half times this
RETRY_S = (1, 8)  # the first and the longest wait between attempts to connect
QUEUED_EVENTS = 256
STALE_S = 60.0  # an event that waited longer would set off an automation for nothing
LINGER_S = 2.0  # at the end, for the last messages to leave


class Publisher:
    """Connects while it is entered. `show` is a `Watcher`.

    States are not queued: the broker is sent what differs from what it has, and all of it on each
    new connection. Nothing is handed to paho while it has a backlog, so that is bounded too.
    """

    def __init__(self, broker: Broker) -> None:
        self._broker, self._topics = broker, Topics(broker.site)
        self._state = SiteState(self._topics)
        self._lock = threading.Lock()
        self._wanted: dict[str, str] = {}
        self._sent: dict[str, str | None] = {}  # None: the broker holds we know not what
        self._events: deque[tuple[float, str]] = deque(maxlen=QUEUED_EVENTS)
        self._is_connected = self._is_closing = False
        self._complaint: str | None = None
        self._tried, self._parted = threading.Event(), threading.Event()
        # One id for the whole run, so that a new connection ends a dead one before its last will.
        client = Client(CallbackAPIVersion.VERSION2, f"sonomesh{secrets.token_hex(7)}")
        client.username_pw_set(broker.username, broker.password)
        if broker.tls:
            client.tls_set_context(broker.tls)
        client.will_set(self._topics.status, OFFLINE, qos=1, retain=True)
        client.reconnect_delay_set(*RETRY_S)
        client.on_connect, client.on_connect_fail = self._on_connect, self._on_connect_fail
        client.on_disconnect, client.on_message = self._on_disconnect, self._on_message
        client.on_publish = lambda *_: self._flush()
        self._client = client

    def __enter__(self) -> Self:
        self._client.connect_async(self._broker.host, self._broker.port, KEEPALIVE_S)
        self._client.loop_start()
        return self

    def __exit__(self, *_: object) -> None:
        """Not `loop_stop`, which would wait for a broker that hangs. The thread ends by itself."""
        with self._lock:
            was_connected = self._is_connected
            if was_connected:
                self._send()
                self._client.publish(self._topics.status, OFFLINE, retain=True)
            self._is_connected, self._is_closing = False, True
        self._client.disconnect()
        if was_connected:
            self._parted.wait(LINGER_S)

    def wait_for_broker(self) -> None:
        """Until the first attempt to connect has ended, for a replay that might end sooner."""
        self._tried.wait(self._client.connect_timeout)

    def show(self, update: Update) -> None:
        event = self._state.take(update)
        wanted = self._state.retained()
        with self._lock:
            self._wanted = wanted
            if event:
                self._events.append((time.monotonic(), event))
        self._flush()

    def _flush(self) -> None:
        with self._lock:
            if self._is_connected and not self._client.want_write():
                self._send()

    def _send(self) -> None:
        if not self._wanted:
            return
        gone = dict.fromkeys(self._sent.keys() - self._wanted.keys(), "")  # which deletes them
        for topic, payload in (gone | self._wanted).items():
            if self._sent.get(topic) != payload:
                self._client.publish(topic, payload, retain=True)
        self._sent = dict(self._wanted)
        while self._events:
            queued_s, event = self._events.popleft()
            if time.monotonic() - queued_s <= STALE_S:
                self._client.publish(self._topics.state(EVENT), event)

    def _on_connect(self, client: Client, _: Any, __: Any, reason: ReasonCode, ___: Any) -> None:
        if reason.is_failure:
            self._complain(f"refuses: {reason}. Check {USERNAME_VARIABLE} and {PASSWORD_VARIABLE}")
            return
        self._complaint = None
        log.info("%sPublishing to %s.", LABEL, self._broker)
        # The broker answers with what it retains, which shows what an earlier run left there.
        client.subscribe([(topic, 0) for topic in (HOME_ASSISTANT_STATUS, *self._topics.filters)])
        with self._lock:
            self._is_connected, self._sent = not self._is_closing, {}
            if self._is_connected:
                self._send()
        self._tried.set()

    def _on_connect_fail(self, *_: Any) -> None:
        error = sys.exception()  # paho calls this as it handles the error, but does not pass it
        if doubt := getattr(error, "verify_message", None):
            self._complain(f"is not trusted: {doubt.rstrip('.')}. Check its name and {CA_VARIABLE}")
        else:
            self._complain(f"cannot be reached ({getattr(error, 'strerror', None) or error})")

    def _on_disconnect(self, *_: Any) -> None:
        with self._lock:
            self._is_connected = False
        if self._is_closing:
            self._parted.set()
        elif self._complaint is None:
            self._complain("closed the connection")

    def _on_message(self, _: Client, __: Any, message: MQTTMessage) -> None:
        with self._lock:
            if message.topic == HOME_ASSISTANT_STATUS:
                if message.payload == ONLINE.encode():
                    self._sent = dict.fromkeys(self._sent)
            elif message.retain and message.topic not in self._wanted:
                self._sent[message.topic] = None
            else:
                return
        self._flush()

    def _complain(self, complaint: str) -> None:
        """Once, and not at each attempt."""
        if complaint != self._complaint and not self._is_closing:
            log.warning("%s%s %s. Going on, and trying again.", LABEL, self._broker, complaint)
        self._complaint = complaint
        self._tried.set()
