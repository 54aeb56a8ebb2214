"""What scheduling knows of each backend. One with no package here runs only steps that need no slot."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Literal, Protocol

from msgspec import Struct

from jobcube.backends.base import Backend, RunInfo
from jobcube.config import Config
from jobcube.queues.model import Grant, Ticket
from jobcube.scheduling.offers import Offers, Request
from jobcube.workload import Attempt


class Place(Struct, frozen=True, omit_defaults=True):
    """Where work runs, in terms that mean the same to every runner."""

    backend: str
    system: str  # The machine, or the cluster.
    area: str  # The state folder, or the namespace.
    context: str | None = None  # The holder's own name for the cluster, worth a try.

    def __str__(self) -> str:
        return f"{self.backend}:{self.system}:{self.area}"


class Check(Struct, frozen=True):
    """One line of `jobcube doctor`."""

    name: str
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str


class Site(Protocol):
    """One run's view of the place where its steps run."""

    warnings: list[str]  # About checks that could not be made.

    async def prepare(self, request: Request) -> None:
        """Read what `offers` needs to know."""

    async def follow(self, changed: Callable[[], None], *, usage: bool) -> None:
        """Keep that knowledge fresh. With `usage`, also learn which cards others hold."""

    def offers(self, config: Config, request: Request) -> Offers: ...

    async def place(self) -> Place: ...

    async def holders(self) -> list[tuple[Ticket, Grant]]:
        """The slots of the work that is alive there, for a queue store that is new or has lost its data."""

    async def close(self) -> None: ...


class SitePackage(Protocol):
    def open_site(self, config: Config, run: RunInfo, backend: Backend) -> Site: ...

    async def has_ended(self, config: Config, place: Place, attempt: Attempt, here: Place | None) -> bool:
        """False also where this runner cannot look. `here` is where its own steps run."""

    async def diagnose(self, config: Config) -> list[Check]: ...


def package_for(backend: str) -> SitePackage | None:
    name = f"{__name__}.{backend}"
    return import_module(name) if backend.isidentifier() and find_spec(name) else None
