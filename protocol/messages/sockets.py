"""Socket options of both ends. Data goes to the site's port, and control to the next one."""

import re
import secrets
from socket import gethostbyname
from typing import cast

import zmq

from protocol.errors import InputError
from protocol.messages.keys import HOST_PATTERN, public_key

Socket = zmq.Socket[bytes]
Context = zmq.Context[Socket]

QUEUE_MESSAGES = 32  # for each connection: 16 s of packets, far more than is of any use
MAX_UPLINK_BYTES = 2**20  # half a second of uncompressed float32 has 96,000
MAX_DOWNLINK_BYTES = 2**26  # a welcome may hold a researcher's own matrix
RECEIVE_BUFFER_BYTES = 2**17  # the kernel's, for each connection; it would grow to megabytes
BACKLOG = 1024  # after a restart, all nodes connect at once
HANDSHAKE_MS = 2000  # ZeroMQ's 30 s would be the time to recover from an outage
RECONNECT_MS = 250
UNACKNOWLEDGED_MS = 5000  # then reconnect: TCP's own retries slow down, and deliver stale packets
LINGER_MS = 200  # for the last packet to leave
KEEPALIVE_S = 60  # frees the connections of unplugged nodes; TCP's probes carry no bytes


def host_and_port(address: str, option: str) -> tuple[str, int]:
    """What a user gave after `option`, checked.

    >>> host_and_port("localhost:5560", "--simulator")
    ('localhost', 5560)
    """
    parts = re.fullmatch(f"({HOST_PATTERN}):([0-9]{{1,5}})", address)
    if not parts or not 0 < int(parts[2]) < 2**16:
        raise InputError(f"{option} is {address!r}: give HOST:PORT, such as 127.0.0.1:5560.")
    return parts[1], int(parts[2])


def is_readable(socket: Socket) -> bool:
    """Like `socket.poll(0)`, at a tenth of its cost."""
    return bool(cast(int, socket.events) & zmq.POLLIN)


def monitor(socket: Socket, events: int) -> Socket:
    """A socket that receives these events of `socket`. Call `disable_monitor` before closing it."""
    # pyzmq's own address is named after a descriptor, and may outlast it in a shared context.
    address = f"inproc://monitor-{secrets.token_hex(8)}"
    socket.monitor(address, events)
    reader = socket.context.socket(zmq.PAIR)
    reader.rcvhwm = 0  # a full queue would stop ZeroMQ's thread, and all connections with it
    reader.connect(address)
    return cast(Socket, reader)


def bind(socket: Socket, host: str, port: int, failure: str, cure: str) -> None:
    """Bind the socket; or close it, and tell the user of the failure and its cure."""
    try:
        socket.bind(f"tcp://{gethostbyname(host)}:{port}")
    except (zmq.ZMQError, OSError, UnicodeError) as error:
        socket.close()
        raise InputError(f"{failure} on {host}:{port} ({error}): {cure}.") from None


def server_socket(context: Context, kind: int, secret_key: str, domain: str) -> Socket:
    """A CURVE server, not yet bound, that admits only whom the authenticator of `domain` admits."""
    socket = context.socket(kind)
    socket.curve_server = True
    socket.curve_secretkey = secret_key.encode()
    socket.zap_domain = domain.encode()
    socket.zap_enforce_domain = True  # with no authenticator, admit nobody instead of everybody
    socket.maxmsgsize = MAX_UPLINK_BYTES
    socket.sndhwm = socket.rcvhwm = QUEUE_MESSAGES
    socket.rcvbuf, socket.backlog = RECEIVE_BUFFER_BYTES, BACKLOG
    socket.handshake_ivl = HANDSHAKE_MS
    socket.tcp_keepalive = 1
    socket.tcp_keepalive_idle = KEEPALIVE_S
    socket.linger = 0
    if kind == zmq.ROUTER:
        socket.router_mandatory = True  # so that a send tells when its node has gone
    return socket


def client_socket(context: Context, kind: int, server_key: str, secret_key: str) -> Socket:
    """A CURVE client, not yet connected, that queues nothing while it has no peer."""
    socket = context.socket(kind)
    socket.curve_serverkey = server_key.encode()
    socket.curve_secretkey = secret_key.encode()
    socket.curve_publickey = public_key(secret_key).encode()
    socket.immediate = True
    socket.maxmsgsize = MAX_DOWNLINK_BYTES
    socket.sndhwm = socket.rcvhwm = QUEUE_MESSAGES
    socket.handshake_ivl = socket.connect_timeout = HANDSHAKE_MS
    socket.reconnect_ivl = RECONNECT_MS
    socket.tcp_maxrt = UNACKNOWLEDGED_MS
    socket.linger = LINGER_MS
    return socket
