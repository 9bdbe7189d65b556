"""The process's limit of open files, of which each socket takes one."""

import sys

from protocol.errors import InputError

AMPLE = 10_240  # the most that macOS grants, and enough for 512 nodes at either end
OWN = 32  # for a process's streams, files, listeners and ZeroMQ's threads
MOST_SPARE_CONNECTIONS = 128
SPARE_SHARE = 16  # a pool of strangers' connections gets at most one part in so many


def raise_limit() -> int:
    """Raise the soft limit, often 256 or 1,024, as far as is of use, and give it."""
    if sys.platform == "win32":  # its sockets have no such limit
        return AMPLE
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = AMPLE if hard == resource.RLIM_INFINITY else min(hard, AMPLE)
    if soft != resource.RLIM_INFINITY and soft < limit:
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
    return limit


def spare_connections() -> int:
    """How many connections one port may hold for others than the site's nodes."""
    return min(raise_limit() // SPARE_SHARE, MOST_SPARE_CONNECTIONS)


def require(descriptors: int, nodes: int) -> None:
    """Raise `InputError` unless the process may open so many, beside its own."""
    if (limit := raise_limit()) < OWN + descriptors:
        raise InputError(
            f"{nodes} nodes need more open files than the {limit} that this process may have: "
            f"raise the hard limit to {AMPLE} (`ulimit -Hn`, or LimitNOFILE in a systemd unit)."
        )
