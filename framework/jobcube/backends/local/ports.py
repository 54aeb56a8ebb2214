"""Ports for replicas to meet on."""

import errno
import random
import socket
from contextlib import ExitStack

# Below the range from which systems pick ports for outgoing connections.
_PORTS = range(20000, 30000)


def reserve_port(leases: ExitStack) -> int:
    """A free TCP port that no jobcube on this machine hands out again until `leases` closes.

    A trainer may take a minute to bind its port. Meanwhile the UDP port of the same number marks it as taken.
    """
    for port in random.sample(_PORTS, 200):
        with ExitStack() as attempt, socket.socket() as probe:
            lease = attempt.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            try:
                lease.bind(("127.0.0.1", port))
                probe.bind(("", port))
            except OSError:
                continue
            leases.push(attempt.pop_all())
            return port
    raise OSError(errno.EADDRINUSE, f"no free port from {_PORTS.start} to {_PORTS.stop - 1}")
