"""A ticket says where its work runs, so that any runner can free the slot once that work has ended."""

import msgspec
from msgspec import Struct

from jobcube.config import Config
from jobcube.queues.model import Ticket
from jobcube.scheduling.sites import Place, package_for
from jobcube.workload import Attempt, Role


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
    package = package_for(work.place.backend)
    return package is not None and await package.has_ended(config, work.place, attempt, here)
