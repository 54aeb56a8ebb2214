"""Ports for replicas to meet on."""

import errno
import random
import socket
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from jobcube.kinds import kind_named
from jobcube.workload import Attempt

HOST = "127.0.0.1"
Peers = Mapping[str, Sequence[tuple[str, int]]]  # The address of each replica, by role.

# Below the range from which systems pick ports for outgoing connections.
_PORTS = range(20000, 30000)


def reserve_peers(attempt: Attempt, leases: ExitStack) -> Peers:
    roles = attempt.roles if kind_named(attempt.kind).environment else ()
    return {role.name: [(HOST, reserve_port(leases)) for _ in range(role.replicas)] for role in roles}


def reserve_port(leases: ExitStack) -> int:
    """A free TCP port that no jobcube on this machine hands out again until `leases` closes.

    A trainer may take a minute to bind its port. Meanwhile the UDP port of the same number marks it as taken.
    """
    for port in random.sample(_PORTS, 200):
        with ExitStack() as attempt, socket.socket() as probe:
            lease = attempt.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            try:
                lease.bind((HOST, port))
                probe.bind(("", port))
            except OSError:
                continue
            leases.push(attempt.pop_all())
            return port
    raise OSError(errno.EADDRINUSE, f"no free port from {_PORTS.start} to {_PORTS.stop - 1}")
