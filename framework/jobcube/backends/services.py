"""What the engine asks of the place where services live. Their records live there too, not in a run."""

from importlib import import_module
from importlib.util import find_spec
from typing import Literal, Protocol

from msgspec import Struct
from msgspec.structs import replace

from jobcube.backends.base import Backend, Observer, RunInfo
from jobcube.config import Config
from jobcube.errors import InvalidInput
from jobcube.units import format_duration
from jobcube.workload import Attempt, Ending, Outcome, Workload

ANSWER_SECONDS = 600.0  # From a replica's start to its first answer, unless the step has a timeout.
DELETED = Outcome(Ending.FAILED, "the service was deleted during its rollout")


class Version(Struct, frozen=True, kw_only=True):
    """What one attempt deployed."""

    attempt: Attempt
    since: float
    port: int
    health_path: str | None = None


class Service(Struct, frozen=True, kw_only=True):
    name: str
    owner: str
    knative: bool = False
    serving: Version | None = None
    arriving: Version | None = None  # A rollout that is not settled. It keeps other rollouts out.

    @property
    def versions(self) -> list[Version]:
        return [version for version in (self.serving, self.arriving) if version]

    def awaits(self, attempt: Attempt) -> bool:
        return self.arriving is not None and self.arriving.attempt.name == attempt.name

    def has(self, attempt: Attempt) -> bool:
        return any(version.attempt.name == attempt.name for version in self.versions)

    def settled(self, keep: bool) -> Service:
        return replace(self, serving=self.arriving if keep else self.serving, arriving=None)


class Health(Struct, frozen=True):
    state: Literal["serving", "idle", "unready", "stopped"]
    ready: int
    url: str | None
    reason: str | None = None


class Services(Protocol):
    """A rollout is `begin`, `follow`, `settle`, `finish`. All but the first can be repeated."""

    async def find(self, name: str, *, patient: bool = False) -> Service | None:
        """Raises Conflict if the name is taken by something else. `patient` waits out any outage."""

    async def survey(self) -> list[tuple[Service, Health]]: ...

    async def has_ended(self, attempt: Attempt) -> bool:
        """Whether nothing of this version is alive, and nothing will start it again."""

    async def begin(self, workload: Workload, before: Service | None, after: Service) -> bool:
        """Record `after`, and start its arriving version. False if the record is no longer `before`."""

    async def follow(self, service: Service, observer: Observer) -> Outcome:
        """Wait until the arriving version answers, or will not."""

    async def settle(self, service: Service, keep: bool) -> None:
        """End the previous version, or else the arriving one, and wait until it is gone."""

    async def finish(self, service: Service, keep: bool) -> None:
        """Let other rollouts in."""

    async def forget(self, attempt: Attempt) -> None:
        """Delete what is left of a version that no record names."""

    async def remove(self, service: Service) -> None:
        """Returns when its replicas are gone."""

    async def log(self, service: Service, lines: int) -> bytes: ...

    async def may_administer(self) -> bool:
        """Whether the place itself lets the caller override others."""


def open_services(config: Config, run: RunInfo, backend: Backend) -> Services:
    name = f"{__package__}.{config.backend}.services"
    if not find_spec(name):
        raise InvalidInput(f"the backend {config.backend} cannot run services")
    services: Services = import_module(name).open_services(config, run, backend)
    return services


def endless(workload: Workload) -> Workload:
    """The step's timeout is for the rollout, and a server that restarts must not move its folder aside."""
    return replace(workload, attempt=replace(workload.attempt, timeout=None), fresh=False)


def answered(url: str) -> Outcome:
    return Outcome(Ending.SUCCEEDED, outputs=f"url={url}\n".encode())


def awaited(version: Version) -> str:
    path = version.health_path
    return f"answer GET {path} on port {version.port}" if path else f"listen on port {version.port}"


def patience(version: Version) -> float:
    return version.attempt.timeout or ANSWER_SECONDS


def too_slow(version: Version, detail: str | None) -> Outcome:
    reason = f"did not {awaited(version)} within {format_duration(patience(version))}"
    return Outcome(Ending.FAILED, f"{reason} ({detail})" if detail else reason)


def ended_early(how: str, log: bytes, exit_code: int | None) -> Outcome:
    last = "".join(log.decode(errors="replace").strip().splitlines()[-1:])[:300]
    reason = f"{how} before it answered"
    return Outcome(Ending.FAILED, f"{reason}: {last}" if last else reason, exit_code)
