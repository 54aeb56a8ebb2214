"""Runs a command in a container, as `kubectl exec` does."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import IO, TYPE_CHECKING

import msgspec

from jobcube.backends.kubernetes import diagnosis
from jobcube.backends.kubernetes.api import PODS, ApiError, Cut, Object
from jobcube.backends.kubernetes.client import Client
from jobcube.errors import JobcubeError

if TYPE_CHECKING:
    import aiohttp

Sink = Callable[[bytes], object]
_STDIN, _STDOUT, _STDERR, _STATUS = b"\0", b"\1", b"\2", b"\3"


class CommandFailed(JobcubeError):
    def __init__(self, message: str, code: int | None) -> None:
        super().__init__(message)
        self.code = code


async def execute(
    client: Client,
    pod: Object,
    command: list[str],
    stdout: Sink | None = None,
    stdin: IO[bytes] | None = None,
) -> None:
    """One try. Raises Cut, CommandFailed, or ApiError when exec is forbidden."""
    import aiohttp

    path = client.path(PODS, f"{pod['metadata']['name']}/exec")
    query = [("container", diagnosis.own_container(pod)["name"]), *(("command", word) for word in command)]
    query += [(stream, "true") for stream in ("stdout", "stderr", *(["stdin"] if stdin else []))]
    try:
        socket = await client.connection.socket(path, query)
    except ApiError as error:
        if error.status == 403:
            raise ApiError(
                403, "this needs the rights to get and create pods/exec in the namespace"
            ) from error
        raise Cut(str(error)) from error
    except (aiohttp.ClientError, OSError) as error:
        raise Cut(f"the pod {pod['metadata']['name']} cannot be reached: {error}") from error
    sender = asyncio.create_task(_send(socket, stdin)) if stdin else None
    errors = status = b""
    try:
        async for message in socket:
            if message.type is not aiohttp.WSMsgType.BINARY:
                break
            channel, data = message.data[:1], message.data[1:]
            if channel == _STDOUT and stdout:
                stdout(data)
            elif channel == _STDERR:
                errors = (errors + data)[-1000:]
            elif channel == _STATUS:
                status += data
    finally:
        if sender:
            sender.cancel()
        await socket.close()
    if not status:
        raise Cut(f"the connection to the pod {pod['metadata']['name']} was cut")
    result = msgspec.json.decode(status)
    if result["status"] != "Success":
        causes = (result.get("details") or {}).get("causes") or ()
        code = next((int(cause["message"]) for cause in causes if cause.get("reason") == "ExitCode"), None)
        raise CommandFailed(errors.decode(errors="replace").strip() or result.get("message", ""), code)


async def _send(socket: aiohttp.ClientWebSocketResponse, source: IO[bytes]) -> None:
    with suppress(ConnectionError):  # The reader notices too, and knows whether the command had ended.
        while chunk := source.read(256 * 1024):
            await socket.send_bytes(_STDIN + chunk)
            await asyncio.sleep(0)
