"""Templates, GPU types and queues."""

import asyncio
from typing import Annotated, Any, Literal

from fastapi import Path, Request
from msgspec import Struct
from msgspec.structs import asdict, replace
from pydantic import BaseModel, ConfigDict

from jobcube import queues
from jobcube.documents import to_data
from jobcube.errors import InvalidInput
from jobcube.queues import Snapshot, Ticket
from jobcube.scheduling import catalogue, explain
from jobcube.scheduling.catalogue import Discovery, NamedType, TypeReport
from jobcube.server.carrier import Carrier
from jobcube.server.hardware import Hardware
from jobcube.server.replies import Routes
from jobcube.server.routes.common import Administrator, Server, User
from jobcube.server.uploads import template_paths
from jobcube.templates import Catalogue, Template

route = Routes("catalogue")
TypeName = Annotated[str, Path(alias="type")]


class GpuEntry(TypeReport, frozen=True, kw_only=True):
    type: str  # The same as `name`.
    cards: int | None = None  # In the cluster, where that is known.
    free: int | None = None


class GpuChange(BaseModel):
    """Adds the type, or changes these fields of it. The others are those of `gpu_types` in the settings."""

    model_config = ConfigDict(
        extra="allow", json_schema_extra={"examples": [{"type": "A40", "enabled": True}]}
    )

    type: str
    enabled: bool = True


class TemplateList(Struct):
    templates: list[Template]
    broken: dict[str, str]  # Why each other one cannot be read.


def _public(template: Template) -> Template:
    return replace(
        template,
        program=replace(template.program, folder=""),
        examples=tuple(map(to_data, template.examples)),
    )


@route("GET", "/templates")
def list_templates(server: Server) -> TemplateList:
    """The server's own. A pipeline may bring more."""
    found, listing = Catalogue(template_paths(server.config)), TemplateList([], {})
    for name in found.names():
        try:
            listing.templates.append(_public(found.get(name)))
        except InvalidInput as error:
            listing.broken[name] = error.reason
    return listing


@route("GET", "/templates/{name}")
def get_template(server: Server, name: str) -> Template:
    """Its `schema` is JSON Schema. Descriptions are the author's text, and may look like HTML."""
    return _public(Catalogue(template_paths(server.config)).get(name))


@route("GET", "/gpus")
def list_gpus(request: Request, server: Server, caller: User) -> list[GpuEntry]:
    """The types, with their use and limits. Only administrators see overlays."""
    hardware: Hardware = request.app.state.hardware
    return [
        GpuEntry(
            type=each.name,
            **asdict(each if caller.admin else replace(each, overlay={})),
            **asdict(hardware.count(each.name, each)),
        )
        for each in catalogue.list_types(server.config, server.home)
    ]


@route("GET", "/admin/gpus")
def list_gpus_to_manage(request: Request, server: Server, caller: Administrator) -> list[GpuEntry]:
    return list_gpus(request, server, caller)


@route("POST", "/admin/gpus")
def put_gpu(server: Server, _: Administrator, change: GpuChange) -> GpuEntry:
    fields: dict[str, Any] = change.model_dump(exclude={"type"}, exclude_unset=True)
    return _entry(server, catalogue.put_type(server.config, server.home, change.type, fields))


@route("POST", "/admin/gpus/{type}/{action}")
def switch_gpu(
    server: Server, _: Administrator, name: TypeName, action: Literal["enable", "disable"]
) -> GpuEntry:
    """Unlike a POST of the whole type, this never adds one."""
    return _entry(server, catalogue.set_enabled(server.config, server.home, name, action == "enable"))


@route("POST", "/admin/gpu-discovery")
def discover_gpus(server: Server, _: Administrator, dry_run: bool = False) -> list[Discovery]:
    """Add a type for each model of card in the cluster."""
    cluster = asyncio.run(explain.live_cluster(server.config))
    return catalogue.discover_types(server.config, server.home, cluster, store=not dry_run)


@route("DELETE", "/admin/gpus/{type}")
def delete_gpu(server: Server, _: Administrator, name: TypeName) -> GpuEntry:
    """Steps that hold it run on."""
    return _entry(server, catalogue.remove_type(server.config, server.home, name))


def _entry(server: Carrier, changed: NamedType) -> GpuEntry:
    listed = (each for each in catalogue.list_types(server.config, server.home) if each.name == changed.name)
    report = next(listed, None) or TypeReport(**asdict(changed), steps=0, gpus=0, waiting=0)
    return GpuEntry(type=report.name, **asdict(report))


@route("GET", "/queues")
def get_queues(server: Server, caller: User) -> Snapshot:
    """Who holds and who waits. Of other people's steps, a user sees only whose they are."""

    def shown(ticket: Ticket) -> Ticket:
        if caller.scope in (None, ticket.user):
            return replace(ticket, where="", group="")
        return Ticket(id="", user=ticket.user, run="", step="", priority=ticket.priority)

    snapshot = queues.snapshot(server.config, server.home)
    return replace(
        snapshot,
        store=snapshot.store if caller.admin else "the server",
        holders=[replace(each, ticket=shown(each.ticket)) for each in snapshot.holders],
        waiting=[replace(each, ticket=shown(each.ticket)) for each in snapshot.waiting],
    )


@route("DELETE", "/admin/slots/{slot:path}")
def free_slot(server: Server, caller: Administrator, slot: str) -> Snapshot:
    """Free a slot that has no runner."""
    queues.free(server.config, server.home, slot)
    return get_queues(server, caller)
