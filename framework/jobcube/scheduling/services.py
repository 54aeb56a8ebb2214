"""The slots of services. An update holds only what it adds, until one version's slot replaces both."""

import asyncio
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from jobcube import queues
from jobcube.config import Config
from jobcube.errors import JobcubeError
from jobcube.kinds.service import serving
from jobcube.queues.limits import charges, claims, impossible, rules_of
from jobcube.queues.model import Grant, Holder, Option
from jobcube.scheduling import holders
from jobcube.scheduling.offers import Offer, Request
from jobcube.scheduling.slots import lasting_grant


def credited(offer: Offer, request: Request) -> Offer:
    """The offer, less what the previous version holds of the same cards."""
    option, previous = offer.option, request.replaces
    held = previous and lasting_grant(previous.placement.slot)
    if not (previous and held) or _scope(held) != _scope(option):
        return offer
    wanted = serving(request.task)
    new, old = len(request.attempt.replicas), len(previous.replicas)
    # Knative may scale both revisions up while requests move over.
    at_once = new + old if wanted.knative else max(new, old) + (0 if wanted.replace_in_place else 1)
    peak = max(
        started * option.gpus / new + min(old, at_once - started) * held.gpus / old
        for started in range(new + 1)
    )
    extra = replace(
        option,
        gpus=round(max(0, peak - held.gpus), 6),
        adds=True,
        blocked=None,  # That was judged for all its replicas, beside the old ones.
        drains=False,
    )
    inherited = held.cards if wanted.replace_in_place else ()
    return replace(offer, option=extra, lasting=replace(held, gpus=option.gpus, cards=inherited))


def _scope(choice: Option | Grant) -> tuple[str | None, ...]:
    return choice.queue, choice.gpu_type, choice.pool


def crowded_out(config: Config, user: str, option: Option, services: list[Holder]) -> str | None:
    """Why the option would have no room even if every step ended."""
    held: dict[str, float] = {}
    for holder in services:
        for meter, amount in charges(holder.ticket.user, holder.grant).items():
            held[meter] = held.get(meter, 0) + amount
    rules = rules_of(config)
    return impossible(rules, option, claims(rules, user, option), held)


async def standing(config: Config, home: Path) -> list[Holder]:
    """The slots that services hold, after freeing those of services that are gone."""

    async def stands(holder: Holder) -> bool:
        with suppress(JobcubeError):  # What cannot be seen keeps its slot.
            if await holders.has_ended(config, holder.ticket):
                with suppress(JobcubeError):  # Someone else has just freed it.
                    await asyncio.to_thread(queues.free, config, home, holder.ticket.id)
                return False
        return True

    snapshot = await asyncio.to_thread(queues.snapshot, config, home)
    permanent = [holder for holder in snapshot.holders if holder.ticket.permanent]
    verdicts = await asyncio.gather(*map(stands, permanent))
    return [holder for holder, verdict in zip(permanent, verdicts, strict=True) if verdict]
