"""The last lines of a replica's log. A service has no runner to follow it."""

import re
from contextlib import suppress

from jobcube.backends.kubernetes import diagnosis
from jobcube.backends.kubernetes.api import PODS, Object
from jobcube.backends.kubernetes.client import Client
from jobcube.errors import JobcubeError

_MAX_BYTES = 8 * 1024**2
_TO_THE_RUNNER = rb"\[jobcube [\w.-]*\] "  # Begins what pod.sh says.


async def tail(client: Client, pod: Object, lines: int, *, previous: bool = False) -> bytes:
    return re.sub(rb"(?m)^%b.*\n" % _TO_THE_RUNNER, b"", await _read(client, pod, lines, previous))


async def last_words(client: Client, pod: Object, lines: int) -> bytes:
    """Of a container that ended. The kubelet may restart it at any moment."""
    restarted = "terminated" not in diagnosis.state(pod)
    log = await tail(client, pod, lines, previous=restarted)
    return log or await tail(client, pod, lines, previous=not restarted)


async def need(client: Client, pod: Object) -> str | None:
    """What pod.sh waits to be given."""
    asked = re.fullmatch(rb"%bneeds (access|files)\n" % _TO_THE_RUNNER, await _read(client, pod, 1, False))
    return asked[1].decode() if asked else None


async def _read(client: Client, pod: Object, lines: int, previous: bool) -> bytes:
    path = client.path(PODS, f"{pod['metadata']['name']}/log")
    query = {
        "container": diagnosis.own_container(pod)["name"],
        "tailLines": str(lines),
        "limitBytes": str(_MAX_BYTES),
        "previous": str(previous).lower(),
    }

    async def once() -> bytes:
        async with await client.connection.open("GET", path, query) as reply:
            return await reply.read()

    with suppress(JobcubeError):  # It has not started, or is gone.
        return await client.connection.retrying(once, client.patience)
    return b""
