"""Services on this machine: one server for each version, behind a front whose port stays the same."""

import asyncio
from contextlib import ExitStack, suppress

from msgspec.structs import replace

from jobcube.backends import services
from jobcube.backends.base import Backend, Observer, RunInfo
from jobcube.backends.local.services import ports
from jobcube.backends.local.services.front import Front
from jobcube.backends.local.services.records import Records
from jobcube.backends.local.services.server import Server
from jobcube.backends.services import Health, Service, Services
from jobcube.config import Config
from jobcube.errors import JobcubeError
from jobcube.kinds.service import serving
from jobcube.workload import Attempt, Outcome, Workload


class LocalServices:
    def __init__(self, config: Config, run: RunInfo) -> None:
        self._config, self._run = config, run
        self._records = Records(run.home)
        self._leases: dict[str, ExitStack] = {}  # On each attempt's port, until it listens there.

    async def find(self, name: str, *, patient: bool = False) -> Service | None:
        return self._records.read(name)

    async def survey(self) -> list[tuple[Service, Health]]:
        return [(service, await self._health(service)) for service in self._records.all()]

    async def has_ended(self, attempt: Attempt) -> bool:
        unsettled = any(service.arriving and service.has(attempt) for service in self._records.all())
        return not unsettled and not self._server(attempt).is_alive()

    async def begin(self, workload: Workload, before: Service | None, after: Service) -> bool:
        if after.serving and not self._server(after.serving.attempt).is_alive():
            after = replace(after, serving=None)  # Its GPUs may be another's by now, so it stays stopped.
        assert after.arriving
        if not self._records.swap(before, after):
            return False
        if after.serving and serving(workload.task).replace_in_place:
            await self._server(after.serving.attempt).end()
        leases = self._leases[workload.attempt.name] = ExitStack()
        port = ports.claim(after.arriving.port, leases)
        self._records.swap(after, replace(after, arriving=replace(after.arriving, port=port)))
        server = self._server(workload.attempt)
        server.prepare(workload, port)
        await server.start()
        return True

    async def follow(self, service: Service, observer: Observer) -> Outcome:
        assert service.arriving
        version, front = service.arriving, self._front(service)
        observer.running(f"waiting for it to {services.awaited(version)}")
        with self._leases.pop(version.attempt.name, ExitStack()):
            if failure := await self._server(version.attempt).until_it_answers(version):
                return failure if self._records.read(service.name) else services.DELETED
        try:
            front.point_to(version.port)
            return services.answered(await front.open())
        except FileNotFoundError:
            return services.DELETED

    async def settle(self, service: Service, keep: bool) -> None:
        assert service.arriving
        previous = service.serving
        if previous and not keep:
            with suppress(FileNotFoundError):
                self._front(service).point_to(previous.port)
        if loser := previous if keep else service.arriving:
            await self._server(loser.attempt).end()
        if previous and not keep and not (server := self._server(previous.attempt)).is_alive():
            with suppress(JobcubeError):  # `service list` then shows it as stopped.
                await server.start()
                await server.until_it_answers(previous)

    async def finish(self, service: Service, keep: bool) -> None:
        if (settled := service.settled(keep)).serving:
            self._records.swap(service, settled)
        elif self._records.read(service.name) == service:
            await self.remove(service)

    async def forget(self, attempt: Attempt) -> None:
        self._leases.pop(attempt.name, ExitStack()).close()
        await self._server(attempt).delete()

    async def remove(self, service: Service) -> None:
        await self._front(service).end()
        await asyncio.gather(*(self.forget(version.attempt) for version in service.versions))
        self._records.delete(service)
        if changed := self._records.read(service.name):
            await self.remove(changed)

    async def log(self, service: Service, lines: int) -> bytes:
        tail = self._server(service.versions[-1].attempt).tail()
        return b"".join(tail.splitlines(keepends=True)[-lines:])

    async def may_administer(self) -> bool:
        """Whoever can read a state folder can also end its processes."""
        return True

    async def _health(self, service: Service) -> Health:
        version, front = service.versions[0], self._front(service)
        url = front.url()
        if not self._server(version.attempt).is_alive() or (url and not front.is_alive()):
            return Health("stopped", 0, url, "its process has ended; deploy it again, or delete it")
        if trouble := await ports.trouble(version.port, version.health_path):
            return Health("unready", 0, url, trouble)
        return Health("serving", 1, url)

    def _server(self, attempt: Attempt) -> Server:
        return Server(self._config, self._run, attempt)

    def _front(self, service: Service) -> Front:
        return Front(self._records.folder(service.name), self._config.stop_grace)


def open_services(config: Config, run: RunInfo, backend: Backend) -> Services:
    return LocalServices(config, run)
