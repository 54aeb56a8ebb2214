"""The steps of one run that ask for the same thing. They share their offers, and a lane in the queues."""

from msgspec.structs import replace

from jobcube.errors import JobcubeError
from jobcube.queues.model import Grant, Option
from jobcube.resources import Placement
from jobcube.scheduling.judge import Judge
from jobcube.scheduling.offers import CPU_QUEUE, Offer, Offers, Request, cpu_offer
from jobcube.scheduling.slots import Slot
from jobcube.workload import Attempt


class Group:
    def __init__(self, request: Request, judge: Judge) -> None:
        self.waiting = 0
        self._request, self._judge = request, judge
        self._offers = Offers()
        self._queue = CPU_QUEUE
        # Every offer ever made, since a grant may be for one that has just been withdrawn.
        self._made: dict[tuple[str | None, str | None], Offer] = {}

    @property
    def has_a_choice(self) -> bool:
        return len(self._offers.acceptable) > 1

    @property
    def options(self) -> list[Option]:
        options = [offer.option for offer in self._offers.acceptable]
        return options or [Option(queue=self._queue, blocked="; ".join(self._offers.refused))]

    def renew(self) -> None:
        request, offers = self._request, self._judge.offers
        try:
            self._offers = offers(request) if request.gpus else Offers([cpu_offer(request.task)])
            # With nothing acceptable just now, a step waits where it will run once that has passed.
            hoped_for = self._offers.acceptable or offers(replace(request, hopeful=True)).acceptable
        except JobcubeError as error:  # Such as a new type's overlay that the policy refuses.
            self._offers, hoped_for = Offers(refused=[error.reason]), []
        if hoped_for:
            self._queue = hoped_for[0].option.queue
        self._made.update({_key(offer.option): offer for offer in self._offers.acceptable})

    def explained(self, reason: str) -> str:
        """The queues' reason for a wait, and why the choices that they were not given are none."""
        return "; ".join([reason, *self._offers.refused]) if self._offers.acceptable else reason

    def placement(self, attempt: Attempt, grant: Grant, store: str) -> Placement:
        offer = self._made[_key(grant)]
        free = [*(offer.lasting.cards if offer.lasting else ()), *grant.cards]
        cards = {
            replica.name: tuple(free.pop(0) for _ in range(replica.role.resources.gpu.count))
            for replica in (attempt.replicas if free else ())
        }
        lasting = offer.lasting and replace(offer.lasting, cards=sum(cards.values(), ()))
        return replace(
            offer.placement,
            note="; ".join(filter(None, [grant.note, *self._untried(grant), *self._offers.refused])) or None,
            cards=cards,
            slot=str(Slot(store, replace(grant, note=None), lasting)),
        )

    def _untried(self, grant: Grant) -> list[str]:
        """Why each type lost that comes after the granted one."""
        keys = [_key(offer.option) for offer in self._offers.acceptable]
        later = keys[keys.index(_key(grant)) + 1 :] if _key(grant) in keys else []
        why = "not needed, since the smallest sufficient type with room goes first"
        if self._request.names_types:
            why = "a later choice"
        return list(dict.fromkeys(f"{name}: {why}" for name, _ in later if name != grant.gpu_type))


def _key(chosen: Option | Grant) -> tuple[str | None, str | None]:
    return chosen.gpu_type, chosen.pool
