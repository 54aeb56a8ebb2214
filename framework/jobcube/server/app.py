"""The application, and the process that serves it."""

import asyncio
import logging
import resource
import shutil
import socket
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from types import FrameType
from typing import Any

import uvicorn
from fastapi import FastAPI

from jobcube.config import Config
from jobcube.errors import Conflict, InvalidInput
from jobcube.folders import ServerFolder
from jobcube.server import pages, replies, retention, ticker
from jobcube.server.background import THREADS
from jobcube.server.carrier import Carrier
from jobcube.server.guard import Guard
from jobcube.server.hardware import Hardware
from jobcube.server.routes import access, catalogue, files, health, runs, schedules, services, streams
from jobcube.server.tokens import Tokens
from jobcube.server.workspaces import Workspaces
from jobcube.store.ownership import Ownership
from jobcube.store.store import Store
from jobcube.templates import bounds


class _Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        document["components"]["schemas"] |= replies.SCHEMAS
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["paths"]["/healthz"]["get"]["security"] = []
        return document | {"security": [{"token": []}]}


def create_app(carrier: Carrier, wake: int) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(THREADS))
        carrier.start()
        carrier.background.spawn(ticker.keep_time(carrier, wake))
        if carrier.settings.retention:
            carrier.background.spawn(retention.expire_for_ever(carrier, carrier.settings.retention))
        try:
            yield
        finally:
            await asyncio.gather(app.state.workspaces.close(), asyncio.to_thread(carrier.stop))

    # The framework's own pages for the document come from a CDN.
    app = _Application(
        title="jobcube", version=version("jobcube"), lifespan=lifespan, docs_url=None, redoc_url=None
    )
    app.state.carrier, app.state.workspaces = carrier, Workspaces(carrier)
    app.state.hardware = Hardware(carrier.config)
    app.state.limiters, app.state.stopping = {}, False
    for module in (runs, streams, files, catalogue, schedules, services, access):
        app.include_router(module.route.router, prefix="/api/v1")
    app.include_router(health.route.router)
    app.include_router(pages.router)
    replies.handle_errors(app)
    app.add_middleware(Guard, carrier=carrier)
    return app


def serve(config: Config, home: Path, say: Callable[[str], None]) -> None:
    """Until SIGINT or SIGTERM. Steps carry on, and the next start adopts them."""
    logging.basicConfig(format="%(asctime)s %(message)s")
    folder = ServerFolder(home)
    with (
        Store(home) as store,
        _own(folder) as ownership,
        _listen(config.serve.host, config.serve.port) as door,
    ):
        shutil.rmtree(folder.scratch, ignore_errors=True)
        folder.scratch.mkdir()
        host, port = door.getsockname()[:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        app = create_app(Carrier(config, home, address), ownership.wake)
        if not any(token.admin for token in Tokens(store).all()):
            say(f"The administrator's token, shown only this once: {Tokens(store).create('admin', True)}")
        say(f"Serving on {address}")
        _allow_many_files()
        bounds.enforce()
        options = uvicorn.Config(
            app, log_level="warning", timeout_graceful_shutdown=5, server_header=False, ws="none"
        )
        _Server(options).run([door])


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        assert isinstance(self.config.app, FastAPI)
        self.config.app.state.stopping = self.should_exit = True  # Streams would otherwise be waited for.


def _own(folder: ServerFolder) -> Ownership:
    folder.root.mkdir(mode=0o700, exist_ok=True)
    try:
        return Ownership.take(folder)
    except Conflict:
        raise Conflict(f"another server is using {folder.root.parent}") from None


def _listen(host: str, port: int) -> socket.socket:
    try:
        door = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InvalidInput(f"cannot listen on {host}:{port}: {error.strerror}") from error
    door.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each reply's body waits for an ACK.
    return door


def _allow_many_files() -> None:
    """Each run holds a lock, a pipe and a connection."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))
