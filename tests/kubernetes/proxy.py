"""Stands in front of the test cluster's API server, records each request, and fails on demand."""

import asyncio
import json
import re
import ssl
import threading
from dataclasses import dataclass

import aiohttp
from aiohttp import web

EXPIRED = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old resource version"}}


@dataclass
class Fault:
    pattern: str  # Searched for in "METHOD /path?query".
    effect: int | str  # A status to answer with, or "lose" to pass the request on and drop its reply.
    times: float


class Proxy:
    def __init__(self, server, tls: ssl.SSLContext):
        self.requests = []
        self.faults = []
        self._server, self._tls = server, tls
        self._streams = {}  # Each open watch or log: its request, and what is to happen to it.
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.url = self._call(self._start())

    def fail(self, pattern, effect, times=1):
        self.faults.append(fault := Fault(pattern, effect, times))
        return fault

    def upset(self, effect, pattern="watch=true"):
        """Make the open streams "stall", be "cut", "garble" or "expire". Returns how many there were."""
        return self._call(self._upset(effect, pattern))

    def count(self, pattern):
        return sum(bool(re.search(pattern, line)) for line in self.requests)

    def close(self):
        self._call(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _call(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(30)

    async def _start(self):
        connector, timeout = aiohttp.TCPConnector(ssl=self._tls, limit=0), aiohttp.ClientTimeout()
        self._session = aiohttp.ClientSession(connector=connector, timeout=timeout)
        server = web.Server(self._handle, handler_cancellation=True, max_line_size=1 << 20)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _stop(self):
        await self._runner.cleanup()
        await self._session.close()

    async def _upset(self, effect, pattern):
        streams = [
            (reply, stream) for reply, stream in self._streams.items() if re.search(pattern, stream["line"])
        ]
        for reply, stream in streams:
            stream["stalled"] = True
            if effect == "expire":
                await reply.write(json.dumps(EXPIRED).encode() + b"\n")
            elif effect == "garble":
                await reply.write(b"\n<html>\n")
            elif effect == "cut":
                stream["transport"].abort()
        return len(streams)

    async def _handle(self, request):
        self.requests.append(line := f"{request.method} {request.raw_path}")
        fault = next((fault for fault in self.faults if fault.times and re.search(fault.pattern, line)), None)
        if fault:
            fault.times -= 1
            if fault.effect != "lose":
                return web.json_response({"message": "injected"}, status=fault.effect)
        url = self._server + request.raw_path
        headers = {
            name: request.headers[name]
            for name in ("Authorization", "Content-Type")
            if name in request.headers
        }
        if "Upgrade" in request.headers:
            return await self._bridge(request, url, headers)
        body = await request.content.read()
        async with self._session.request(request.method, url, headers=headers, data=body or None) as upstream:
            if fault:
                request.transport.abort()
                return web.Response()
            reply = web.StreamResponse(status=upstream.status)
            await reply.prepare(request)
            self._streams[reply] = stream = {"line": line, "transport": request.transport, "stalled": False}
            try:
                async for chunk in upstream.content.iter_any():
                    if not stream["stalled"]:
                        await reply.write(chunk)
                if stream["stalled"]:
                    await asyncio.Event().wait()
            finally:
                del self._streams[reply]
            return reply

    async def _bridge(self, request, url, headers):
        protocols = [request.headers["Sec-WebSocket-Protocol"]]
        async with self._session.ws_connect(url, headers=headers, protocols=protocols) as upstream:
            downstream = web.WebSocketResponse(protocols=protocols)
            await downstream.prepare(request)

            async def pump(source, target):
                async for message in source:
                    await target.send_bytes(message.data)

            sending = asyncio.create_task(pump(downstream, upstream))
            await pump(upstream, downstream)
            sending.cancel()
            await downstream.close()
            return downstream
