"""Finding a port for a server, and asking whether it answers there."""

import asyncio
import socket
from contextlib import ExitStack, closing, suppress

from jobcube.backends.local.ports import HOST, reserve_port

_ANSWER_SECONDS = 3


def claim(wanted: int | None, leases: ExitStack) -> int:
    """That port if it is free, else another. See `reserve_port` for the lease."""
    if wanted:
        with suppress(OSError), ExitStack() as lease:
            lease.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind((HOST, wanted))
            socket.create_server((HOST, wanted)).close()
            leases.push(lease.pop_all())
            return wanted
    return reserve_port(leases)


async def trouble(port: int, path: str | None = None) -> str | None:
    """Why it is not ready, judged as a kubelet would."""
    request = f"GET {path} HTTP/1.1\r\nHost: {HOST}:{port}\r\nConnection: close\r\n\r\n"
    try:
        async with asyncio.timeout(_ANSWER_SECONDS):
            reader, writer = await asyncio.open_connection(HOST, port)
            with closing(writer):
                if not path:
                    return None
                writer.write(request.encode())
                reply = (await reader.read(65536)).decode(errors="replace")
    except TimeoutError:
        return "it gives no answer"
    except OSError:
        return "nothing listens there"
    status = reply.partition("\r")[0][len("HTTP/1.1 ") : 80]
    return None if status.startswith(("2", "3")) else f"it answers {status or 'with no HTTP'}"
