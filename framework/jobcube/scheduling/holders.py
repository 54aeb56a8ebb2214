"""A ticket says where its work runs, so that any runner can free the slot once that work has ended."""

import socket
from pathlib import Path

import msgspec
from msgspec import Struct

from jobcube.config import Config
from jobcube.folders import RunFolder
from jobcube.queues.model import Ticket
from jobcube.workload import Attempt, Role


class Place(Struct, frozen=True, omit_defaults=True):
    """Where work runs, in terms that mean the same to every runner."""

    backend: str
    system: str  # The machine, or the cluster.
    area: str  # The state folder, or the namespace.
    context: str | None = None  # The holder's own name for the cluster, worth a try.

    def __str__(self) -> str:
        return f"{self.backend}:{self.system}:{self.area}"


class _Work(Struct, frozen=True, array_like=True):
    place: Place
    number: int
    kind: str
    roles: dict[str, int]


def ticket_for(attempt: Attempt, user: str, place: Place, priority: int = 0, group: str = "") -> Ticket:
    work = _Work(place, attempt.number, attempt.kind, {role.name: role.replicas for role in attempt.roles})
    return Ticket(
        id=attempt.name,
        user=user,
        run=attempt.run,
        step=attempt.step,
        priority=priority,
        where=msgspec.json.encode(work).decode(),
        group=group,
    )


async def has_ended(config: Config, ticket: Ticket, *, here: Place | None = None) -> bool:
    """False also when the work runs where this runner cannot look. `here` is where its own steps run."""
    work = msgspec.json.decode(ticket.where, type=_Work)
    roles = tuple(Role(name, replicas) for name, replicas in work.roles.items())
    attempt = Attempt(run=ticket.run, step=ticket.step, number=work.number, kind=work.kind, roles=roles)
    if work.place.backend != "local":
        from jobcube.scheduling import cluster_holders

        return await cluster_holders.has_ended(config, work.place, attempt, here)
    from jobcube.backends import local

    home = Path(work.place.area)
    # Another user's state folder is private, and what cannot be read must not pass for gone.
    if work.place.system != socket.gethostname() or not _readable_or_gone(RunFolder(home, attempt.run).root):
        return False
    return await local.has_ended(config, home, attempt)


def _readable_or_gone(folder: Path) -> bool:
    try:
        next(folder.iterdir(), None)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True
