"""Several hosts on one machine: network namespaces on a switch of their own, with no way out.

Loss and partitions are real, by nftables. For delay, run `sonomesh relay` on a host: many
kernels, such as those of containers, lack netem.
"""

import os
import secrets
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass

import pytest
from support.processes import running

SUBNET = "192.0.2"  # reserved for examples


@dataclass(frozen=True)
class Host:
    namespace: str
    address: str

    @property
    def prefix(self):
        """Put this before a command to run it here."""
        return "ip", "netns", "exec", self.namespace

    def call(self, *command):
        subprocess.run([*self.prefix, *command], check=True, capture_output=True)

    def running(self, folder, *arguments, **options):
        return running(folder, *arguments, prefix=self.prefix, **options)


class Hosts(ExitStack):
    """Its namespaces, and whatever else it has entered, end with it."""

    def __enter__(self):
        self._name, self._count = f"sonomesh-{secrets.token_hex(4)}", 0
        try:
            self._switch = self._namespace()
            self._switch.call("ip", "link", "add", "name", "switch", "up", "type", "bridge")
            self._switch.call("nft", "add table ip probe")
        except (OSError, subprocess.CalledProcessError) as error:
            self.close()
            reason = f"network namespaces need root, iproute2 and nftables: {error}"
            # A CI that is not root cannot mend this by installing a package.
            (pytest.fail if os.environ.get("CI") and os.geteuid() == 0 else pytest.skip)(reason)
        return self

    def add(self):
        host, port = self._namespace(), f"port{self._count}"
        peer = "peer", "name", "eth0", "netns", host.namespace
        self._switch.call("ip", "link", "add", "name", port, "type", "veth", *peer)
        self._switch.call("ip", "link", "set", port, "master", "switch", "up")
        host.call("ip", "address", "add", f"{host.address}/24", "dev", "eth0")
        for device in ("lo", "eth0"):
            host.call("ip", "link", "set", device, "up")
        return host

    def lose(self, one, others, percent):
        """From now on, drop this share of what passes between these. 100 is a partition."""
        for other in others:
            for receiver, sender in [(one, other), (other, one)]:
                chain = f"ip faults from_{sender.address}"
                chance = "" if percent == 100 else f"numgen random mod 100 < {percent}"
                receiver.call(
                    "nft",
                    f"add table ip faults; add chain {chain} "
                    "{ type filter hook input priority 0; }; "
                    f"flush chain {chain}; "
                    f"add rule {chain} ip saddr {sender.address} {chance} drop",
                )

    def _namespace(self):
        self._count += 1
        host = Host(f"{self._name}-{self._count}", f"{SUBNET}.{self._count}")
        subprocess.run(["ip", "netns", "add", host.namespace], check=True, capture_output=True)
        self.callback(subprocess.run, ["ip", "netns", "delete", host.namespace], check=True)
        return host
