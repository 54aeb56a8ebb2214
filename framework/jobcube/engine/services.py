"""Listing and deleting services. They are found where they run, so no record of a run is needed."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from msgspec import Struct

from jobcube.backends import opened_backend, pin
from jobcube.backends.base import RunInfo
from jobcube.backends.services import Health, Service, Services, open_services
from jobcube.config import Config
from jobcube.engine.rollouts import require_owner
from jobcube.errors import InUse, NotFound, suggest
from jobcube.kinds.service import NAME
from jobcube.queues.model import Unreachable
from jobcube.scheduling.services import standing
from jobcube.scheduling.slots import lasting_grant
from jobcube.store.reports import timestamp


class ServiceReport(Struct, frozen=True, kw_only=True):
    name: str
    owner: str
    state: str  # "serving", "idle", "unready", "stopped" or "rolling_out".
    reason: str | None
    url: str | None
    ready: int
    replicas: int  # The most that it may have.
    gpus: float  # Held for all of those.
    gpu_type: str | None
    run: str
    step: str
    backend: str
    since: str | None


@asynccontextmanager
async def _opened(config: Config, home: Path) -> AsyncIterator[Services]:
    config, nobody = pin(config), RunInfo(id="", pipeline="", user="", home=home)
    async with opened_backend(config, nobody) as backend:
        yield open_services(config, nobody, backend)


async def list_services(config: Config, home: Path) -> list[ServiceReport]:
    async with _opened(config, home) as services:
        found = await services.survey()
    await _free_slots(config, home)
    return sorted((_report(*each, config.backend) for each in found), key=lambda report: report.name)


async def delete_service(config: Config, home: Path, name: str, user: str, admin: bool) -> None:
    """Returns when its replicas are gone and its slot is free."""
    async with _opened(config, home) as services:
        await services.remove(await _own(services, name, user, admin))
    await _free_slots(config, home)


async def service_log(config: Config, home: Path, name: str, user: str, admin: bool, lines: int) -> bytes:
    async with _opened(config, home) as services:
        return await services.log(await _own(services, name, user, admin), lines)


async def may_administer(config: Config, home: Path) -> bool:
    """For callers with no server to say so."""
    async with _opened(config, home) as services:
        return await services.may_administer()


async def require_unused(config: Config, home: Path, run: str) -> None:
    async with _opened(config, home) as services:
        for service, _ in await services.survey():
            if any(version.attempt.run == run for version in service.versions):
                raise InUse(
                    f"the service '{service.name}' uses its workspace; "
                    f"to stop it: jobcube service delete {service.name} --backend {config.backend}"
                )


async def _own(services: Services, name: str, user: str, admin: bool) -> Service:
    if not NAME.fullmatch(name) or not (service := await services.find(name)):
        known = [service.name for service, _ in await services.survey()]
        raise NotFound(f"there is no service '{name}'{suggest(name, known)}")
    require_owner(service, user, admin)
    return service


async def _free_slots(config: Config, home: Path) -> None:
    with suppress(Unreachable):  # The next step that waits for one frees it.
        await standing(config, home)


def _report(service: Service, health: Health, backend: str) -> ServiceReport:
    version, arriving = service.versions[0], service.arriving
    attempt, grant = version.attempt, lasting_grant(version.attempt.placement.slot)
    return ServiceReport(
        name=service.name,
        owner=service.owner,
        state="rolling_out" if arriving else health.state,
        reason=f"run {arriving.attempt.run} is deploying it" if arriving else health.reason,
        url=health.url,
        ready=health.ready,
        replicas=len(attempt.replicas),
        gpus=grant.gpus if grant and health.state != "stopped" else 0,
        gpu_type=attempt.placement.gpu_type,
        run=attempt.run,
        step=attempt.step,
        backend=backend,
        since=timestamp(version.since),
    )
