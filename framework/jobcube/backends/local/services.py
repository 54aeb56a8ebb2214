"""Services on this machine: one process for each version, behind a front whose port stays the same."""

import asyncio
import fcntl
import hashlib
import os
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from jobcube.backends import services
from jobcube.backends.base import Backend, Observer, RunInfo
from jobcube.backends.local import files
from jobcube.backends.local.backend import LocalBackend
from jobcube.backends.local.children import inheritable_descriptors
from jobcube.backends.local.ports import HOST, reserve_port
from jobcube.backends.local.process import Process
from jobcube.backends.services import Health, Service, Services, Version
from jobcube.config import Config
from jobcube.errors import JobcubeError
from jobcube.folders import RunFolder
from jobcube.kinds.service import serving
from jobcube.workload import Attempt, Ending, Outcome, Workload

FRONT = Path(__file__).with_name("services_front.py")
_TAIL_BYTES = 1024 * 1024


class _Recipe(Struct, frozen=True):
    """Starts a version, also once more after a failed replacement. Secrets are in it by name only."""

    workload: Workload
    private: bool
    secret_names: frozenset[str]


class _Folder:
    def __init__(self, home: Path, name: str) -> None:
        self.root = home / "services" / name
        self.record = self.root / "record.json"
        self.address = self.root / "address"  # The front's port.
        self.target = self.root / "target"  # The port to which the front passes connections.
        # A process is known by the name of its log, so no two fronts on a machine may share one.
        self.front_log = self.root / f"front-{hashlib.sha256(bytes(self.root)).hexdigest()[:16]}.log"


class _Starter(LocalBackend):
    """Starts a version as any step is started, with its files where the end of its run does not look."""

    async def start(self, workload: Workload, process: Process) -> None:
        attempt = workload.attempt
        if self._run.private_workspaces and not self._private(attempt).exists():
            await self._fill(self._private(attempt) / "main")
        with ExitStack() as leases:
            self._start(workload, {"main": process}, leases)

    def _private(self, attempt: Attempt) -> Path:
        return _version_folder(self._run.home, attempt)


class LocalServices:
    def __init__(self, config: Config, run: RunInfo) -> None:
        self._config, self._run, self._home = config, run, run.home
        self._leases: dict[str, ExitStack] = {}  # By attempt, until it listens.

    async def find(self, name: str, *, patient: bool = False) -> Service | None:
        return _read(self._home, name)

    async def survey(self) -> list[tuple[Service, Health]]:
        return [(service, await self._health(service)) for service in records(self._home)]

    async def has_ended(self, attempt: Attempt) -> bool:
        unsettled = any(service.arriving and service.has(attempt) for service in records(self._home))
        return not unsettled and not self._process(attempt).is_alive()

    async def begin(self, workload: Workload, before: Service | None, after: Service) -> bool:
        attempt, folder = workload.attempt, _Folder(self._home, after.name)
        if after.serving and not self._process(after.serving.attempt).is_alive():
            after = replace(after, serving=None)  # Its GPUs may be another's by now, so it stays stopped.
        assert after.arriving
        with self._locked():
            if _read(self._home, after.name) != before:
                return False
            folder.root.mkdir(exist_ok=True)
            _write(folder.record, msgspec.json.encode(after))
        if after.serving and serving(workload.task).replace_in_place:
            await _end(self._process(after.serving.attempt))
        leases = self._leases[attempt.name] = ExitStack()
        port = _claim(after.arriving.port, leases)
        self._update(after, replace(after, arriving=replace(after.arriving, port=port)))
        workload = replace(workload, env=workload.env | {"PORT": str(port)})
        recipe = _Recipe(workload, self._run.private_workspaces, self._run.secret_names)
        _version_folder(self._home, attempt).parent.mkdir(parents=True, exist_ok=True)
        _write(self._file(attempt, "json"), msgspec.json.encode(recipe))
        self._file(attempt, "log").symlink_to(RunFolder(self._home, attempt.run).log(attempt.name, "main"))
        await self._start(attempt)
        return True

    async def follow(self, service: Service, observer: Observer) -> Outcome:
        assert service.arriving
        version, folder = service.arriving, _Folder(self._home, service.name)
        observer.running(f"waiting for it to {services.awaited(version)}")
        with self._leases.pop(version.attempt.name, ExitStack()):
            if failure := await self._until_it_answers(version):
                return failure if _read(self._home, service.name) else services.DELETED
        with suppress(FileNotFoundError):
            _write(folder.target, b"%d" % version.port)
            return services.answered(await self._open_front(folder))
        return services.DELETED

    async def settle(self, service: Service, keep: bool) -> None:
        assert service.arriving
        previous, folder = service.serving, _Folder(self._home, service.name)
        if previous and not keep:
            with suppress(FileNotFoundError):
                _write(folder.target, b"%d" % previous.port)
        if loser := previous if keep else service.arriving:
            await _end(self._process(loser.attempt))
        if previous and not keep and not self._process(previous.attempt).is_alive():
            with suppress(JobcubeError):  # `service list` then shows it as stopped.
                await self._start(previous.attempt)
                await self._until_it_answers(previous)

    async def finish(self, service: Service, keep: bool) -> None:
        if (settled := service.settled(keep)).serving:
            self._update(service, settled)
        elif _read(self._home, service.name) == service:
            await self.remove(service)

    async def forget(self, attempt: Attempt) -> None:
        self._leases.pop(attempt.name, ExitStack()).close()
        await _end(process := self._process(attempt))
        process.delete()
        for suffix in ("log", "json"):
            self._file(attempt, suffix).unlink(missing_ok=True)
        with files.explained("delete the service's workspace"):
            await asyncio.to_thread(files.remove, _version_folder(self._home, attempt))

    async def remove(self, service: Service) -> None:
        folder = _Folder(self._home, service.name)
        await _end(self._front(folder))
        await asyncio.gather(*(self.forget(version.attempt) for version in service.versions))
        with self._locked(), files.explained("delete the service"):
            if _read(self._home, service.name) == service:
                files.remove(folder.root)
        if changed := _read(self._home, service.name):
            await self.remove(changed)

    async def log(self, service: Service, lines: int) -> bytes:
        return b"".join(self._tail(service.versions[-1].attempt).splitlines(keepends=True)[-lines:])

    async def may_administer(self) -> bool:
        """Whoever can read a state folder can also end its processes."""
        return True

    async def _start(self, attempt: Attempt) -> None:
        try:
            recipe = msgspec.json.decode(self._file(attempt, "json").read_bytes(), type=_Recipe)
            run = replace(
                self._run, id=attempt.run, private_workspaces=recipe.private, secret_names=recipe.secret_names
            )
            (process := self._process(attempt)).delete()
            await _Starter(self._config, run).start(recipe.workload, process)
        except (OSError, ValueError) as error:
            raise JobcubeError(f"could not start: {error}") from error

    async def _until_it_answers(self, version: Version) -> Outcome | None:
        """Returns why it did not. Nothing announces that a port has opened, so this keeps asking."""
        process, pause = self._process(version.attempt), 0.01
        deadline = time.monotonic() + services.patience(version)
        while process.is_alive():
            if not (trouble := await _trouble(version.port, version.health_path)):
                return None
            if time.monotonic() > deadline:
                return services.too_slow(version, f"{trouble}; it must serve on the port in $PORT")
            await asyncio.sleep(pause := min(pause * 1.3, 0.5))
        outcome = await process.wait(None)
        if outcome.ending not in (Ending.SUCCEEDED, Ending.FAILED):
            return outcome
        return services.ended_early(
            outcome.reason or "exited", self._tail(version.attempt), outcome.exit_code
        )

    async def _open_front(self, folder: _Folder) -> str:
        front = self._front(folder)
        known = int(folder.address.read_text()) if folder.address.exists() else 0
        with ExitStack() as leases:
            if front.is_alive():
                port = known
            else:
                port = _claim(known, leases) if known else reserve_port(leases)
                _write(folder.address, b"%d" % port)
                front.delete()
                command = [sys.executable, "-IS", str(FRONT), str(port), str(folder.target)]
                env = {"PATH": os.defpath, "JOBCUBE_WRAP_WORKDIR": "/"}
                front.start(command, env, inheritable_descriptors())
            while await _trouble(port, None):
                if not front.is_alive():
                    raise JobcubeError(f"cannot listen on port {port}: {folder.front_log.read_text()[-300:]}")
                await asyncio.sleep(0.01)
        return f"http://{HOST}:{port}"

    async def _health(self, service: Service) -> Health:
        folder, version = _Folder(self._home, service.name), service.versions[0]
        url = None
        with suppress(FileNotFoundError):
            url = f"http://{HOST}:{folder.address.read_text()}"
        if not self._process(version.attempt).is_alive() or (url and not self._front(folder).is_alive()):
            return Health("stopped", 0, url, "its process has ended; deploy it again, or delete it")
        trouble = await _trouble(version.port, version.health_path)
        return Health("unready" if trouble else "serving", int(not trouble), url, trouble)

    def _file(self, attempt: Attempt, suffix: str) -> Path:
        return _version_folder(self._home, attempt).with_suffix(f".{suffix}")

    def _process(self, attempt: Attempt) -> Process:
        return Process(self._file(attempt, "log"), self._config.stop_grace)

    def _front(self, folder: _Folder) -> Process:
        return Process(folder.front_log, self._config.stop_grace)

    def _tail(self, attempt: Attempt) -> bytes:
        with suppress(FileNotFoundError), self._file(attempt, "log").open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
            return log.read()
        return b""

    def _update(self, before: Service, after: Service) -> None:
        with self._locked():
            if _read(self._home, before.name) == before:
                _write(_Folder(self._home, before.name).record, msgspec.json.encode(after))

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Nothing is awaited under it, so it is held only for a moment."""
        (self._home / "services").mkdir(mode=0o700, exist_ok=True)
        with (self._home / "services" / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def open_services(config: Config, run: RunInfo, backend: Backend) -> Services:
    return LocalServices(config, run)


def records(home: Path) -> list[Service]:
    found = (_read(home, path.parent.name) for path in (home / "services").glob("*/record.json"))
    return list(filter(None, found))


def _read(home: Path, name: str) -> Service | None:
    try:
        return msgspec.json.decode(_Folder(home, name).record.read_bytes(), type=Service)
    except FileNotFoundError:
        return None


def _version_folder(home: Path, attempt: Attempt) -> Path:
    """Its private workspace, if it has one. Its other files lie beside this."""
    return RunFolder(home, attempt.run).root / "services" / attempt.name


def _write(path: Path, data: bytes) -> None:
    path.with_suffix(".new").write_bytes(data)
    path.with_suffix(".new").replace(path)


def _claim(wanted: int, leases: ExitStack) -> int:
    """That port if it is free, else another. See `reserve_port` for the lease."""
    with suppress(OSError), ExitStack() as attempt:
        attempt.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind((HOST, wanted))
        socket.create_server((HOST, wanted)).close()
        leases.push(attempt.pop_all())
        return wanted
    return reserve_port(leases)


async def _end(process: Process) -> None:
    process.stop()
    await process.wait(None)


async def _trouble(port: int, path: str | None) -> str | None:
    """Why it is not ready, judged as a kubelet would."""
    try:
        async with asyncio.timeout(3):
            reader, writer = await asyncio.open_connection(HOST, port)
            try:
                if not path:
                    return None
                writer.write(
                    f"GET {path} HTTP/1.1\r\nHost: {HOST}:{port}\r\nConnection: close\r\n\r\n".encode()
                )
                status = (await reader.read(65536)).decode(errors="replace").partition("\r")[0][9:80]
            finally:
                writer.close()
    except TimeoutError:
        return "it gives no answer"
    except OSError:
        return "nothing listens there"
    return None if status[:1] in ("2", "3") else f"it answers {status or 'with no HTTP'}"
