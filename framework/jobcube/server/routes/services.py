"""The services that steps have deployed, for their owners and for administrators."""

import asyncio
from typing import Annotated

from fastapi import Depends, Query, Request, Response
from msgspec.structs import replace

from jobcube.backend_names import BackendName
from jobcube.config import Config
from jobcube.engine import services
from jobcube.engine.services import ServiceReport
from jobcube.errors import NotFound
from jobcube.server.replies import Routes
from jobcube.server.routes.common import Deleted, Server, User, slowly

route = Routes("services")


async def _place(server: Server, backend: BackendName | None = None) -> Config:
    return replace(server.config, backend=backend or server.config.backend)


Place = Annotated[Config, Depends(_place)]


@route("GET", "/services")
async def list_services(request: Request, server: Server, caller: User, config: Place) -> list[ServiceReport]:
    found = await slowly(request, lambda: asyncio.run(services.list_services(config, server.home)))
    return [each for each in found if caller.scope in (None, each.owner)]


async def _require_own(request: Request, server: Server, caller: User, config: Place, name: str) -> None:
    if all(each.name != name for each in await list_services(request, server, caller, config)):
        raise NotFound(f"you have no service '{name}'")


@route("DELETE", "/services/{name}")
async def delete_service(request: Request, server: Server, caller: User, config: Place, name: str) -> Deleted:
    """Returns when its replicas are gone and its GPUs are free."""
    await _require_own(request, server, caller, config, name)
    arguments = config, server.home, name, caller.user, caller.admin
    await slowly(request, lambda: asyncio.run(services.delete_service(*arguments)))
    return Deleted(1)


@route("GET", "/services/{name}/log", media="text/plain")
async def read_service_log(
    request: Request,
    server: Server,
    caller: User,
    config: Place,
    name: str,
    lines: Annotated[int, Query(ge=1, le=10_000)] = 200,
) -> Response:
    """The last lines of each replica."""
    await _require_own(request, server, caller, config, name)
    arguments = config, server.home, name, caller.user, caller.admin, lines
    text = await slowly(request, lambda: asyncio.run(services.service_log(*arguments)))
    return Response(text, media_type="text/plain")
