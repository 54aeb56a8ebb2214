"""HTTP to the API server: credentials that renew themselves, and retries through an outage."""

import asyncio
import random
import time
from asyncio.sslproto import SSLProtocol
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import msgspec

from jobcube.backends.kubernetes import credentials
from jobcube.backends.kubernetes.api import ApiError, Cut, Unreachable
from jobcube.errors import InvalidInput, needs_extra

if TYPE_CHECKING:
    import aiohttp


CONNECT_SECONDS = 5.0
REPLY_SECONDS = 35.0  # An admission webhook may take 30.
FIRST_CONTACT_SECONDS = 3.0  # A cluster that has never answered is more likely misconfigured than restarting.
CREDENTIAL_SECONDS = 600.0
REQUESTS_AT_ONCE = 16  # Streams apart. Each connection takes a handshake.

# Each running pod's log holds a connection, and asyncio has no other setting for the 256 KiB that it gives
# each. A TLS record is at most 16 KiB.
SSLProtocol.max_size = 32 * 1024


class Connection:
    def __init__(self, context: str | None) -> None:
        self.outage: str | None = None  # Why requests are failing just now.
        self.on_outage: Callable[[], None] = lambda: None  # Called whenever `outage` changes.
        self.turns = asyncio.Semaphore(REQUESTS_AT_ONCE)
        self._context = context
        self._credentials: credentials.Credentials | None = None
        self._renew_at = 0.0
        self._renewing = asyncio.Lock()
        self._session: aiohttp.ClientSession | None = None
        self._answered = False

    async def retrying[T](self, action: Callable[[], Awaitable[T]], patience: float) -> T:
        """Repeat `action` while it fails in a way that may pass, for up to `patience` seconds."""
        with needs_extra("kubernetes"):
            import aiohttp

        if not self._answered and patience != float("inf"):
            patience = min(patience, FIRST_CONTACT_SECONDS)
        deadline, delay = None, 0.1
        while True:
            try:
                return await action()
            except ApiError as error:
                if not _may_pass(error):
                    raise
                cause = f"answers {error.status}: {error}"
                delay = max(delay, error.retry_after)
            except (aiohttp.ClientError, OSError) as error:
                # The text of a timeout names the request, and a step's reason must not change with each one.
                cause = f"does not answer: {'timed out' if isinstance(error, TimeoutError) else error}"
            except msgspec.DecodeError as error:
                cause = f"answers with something other than JSON: {error}"
            except Cut as error:
                cause = f"lost a connection: {error}"
            except InvalidInput as error:
                if self._credentials is None:
                    raise
                cause = f"needs new credentials: {error}"
            assert self._credentials
            reason = f"the API server at {self._credentials.server} {cause}"
            deadline = deadline or time.monotonic() + patience  # A slow exec plugin uses up none of it.
            if time.monotonic() + delay > deadline:
                raise Unreachable(reason)
            self.report(reason)
            await asyncio.sleep(delay * random.uniform(1, 1.3))
            delay = min(delay * 2, 4)

    async def open(
        self, method: str, path: str, query: dict[str, str], *, silence: float | None = None, **options: Any
    ) -> aiohttp.ClientResponse:
        """One try. The reply may be silent for `silence` seconds at a time, and the caller releases it."""
        import aiohttp

        session, url, common = await self._prepare(path)
        common["headers"] |= options.pop("headers", {})
        timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=silence or REPLY_SECONDS)
        response = await session.request(method, url, params=query, timeout=timeout, **common, **options)
        refusal = None if response.status < 300 else await _refusal(response)
        if not refusal or not _may_pass(refusal):
            self._answered = True
            self.report(None)
        if not refusal:
            return response
        if refusal.status == 401:
            self._renew_at = 0
        raise refusal

    async def socket(self, path: str, query: list[tuple[str, str]]) -> aiohttp.ClientWebSocketResponse:
        """The channels of a command that runs in a container."""
        import aiohttp

        session, url, common = await self._prepare(path)
        try:
            socket: aiohttp.ClientWebSocketResponse = await session.ws_connect(
                url, params=query, protocols=["v4.channel.k8s.io"], heartbeat=30, **common
            )
        except aiohttp.WSServerHandshakeError as error:
            if error.status == 401:
                self._renew_at = 0
            raise ApiError(error.status, f"the cluster answers {error.status} to {path}") from error
        return socket

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    async def _prepare(self, path: str) -> tuple[aiohttp.ClientSession, str, dict[str, Any]]:
        import aiohttp

        async with self._renewing:
            if self._credentials is None or time.monotonic() >= self._renew_at:
                self._credentials = await asyncio.to_thread(credentials.load, self._context)
                self._renew_at = time.monotonic() + CREDENTIAL_SECONDS
        # Every followed log holds a connection, so a limit on them would starve the other requests.
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), headers={"User-Agent": "jobcube"}
        )
        found = self._credentials
        common = {"headers": dict(found.headers), "ssl": found.tls, "proxy": found.proxy}
        return self._session, found.server + path, common | {"server_hostname": found.server_name}

    def report(self, outage: str | None) -> None:
        if outage != self.outage:
            self.outage = outage
            self.on_outage()


class _Status(msgspec.Struct):
    message: str
    reason: str = ""


def _may_pass(error: ApiError) -> bool:
    passing = error.status in (401, 408, 429) or error.status >= 500
    return passing and "denied the request" not in str(error)  # A webhook may give its verdict any status.


async def _refusal(response: aiohttp.ClientResponse) -> ApiError:
    async with response:
        body = await response.read()
    try:
        status = msgspec.json.decode(body, type=_Status)
    except msgspec.DecodeError:  # From a proxy or load balancer on the way.
        status = _Status(body[:200].decode(errors="replace").strip() or response.reason or "")
    wait = response.headers.get("Retry-After", "")
    # When an exec plugin fails, the official loader only logs that, and hands over no credentials at all.
    code = 401 if '"system:anonymous"' in status.message else response.status
    return ApiError(code, status.message, status.reason, int(wait) if wait.isdigit() else 0)
