"""What is counted, and how far each count may go."""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

from msgspec import Struct

from jobcube.config.gpus import GpuType
from jobcube.config.model import Config
from jobcube.config.queues import UserLimits
from jobcube.queues.model import Grant, Option

Section = Literal["queues", "gpu_types", "users"]
SECTIONS: tuple[Section, ...] = ("queues", "gpu_types", "users")
SUBJECTS: dict[str, Literal["queue", "type", "user"]] = {
    "queues": "queue",
    "gpu_types": "type",
    "users": "user",
}


class Rule(Struct, frozen=True, omit_defaults=True):
    """The part of a queue's, type's or user's settings that admission needs."""

    max_concurrent: int | None = None
    max_gpus: int | None = None
    closed: str | None = None  # "is disabled".
    redis_key: str | None = None


Rules = Mapping[str, Rule]  # By "section/name".
NO_RULE = Rule()


class Claim(NamedTuple):
    """What an option would add to one limited count."""

    section: str  # Of the settings, or "pool".
    name: str
    unit: str  # "steps" or "GPUs".
    amount: float
    limit: float
    meter: str

    @property
    def subject(self) -> str:
        return f"{SUBJECTS[self.section]} {self.name}" if self.section in SUBJECTS else self.name


def rule_of(settings: GpuType | UserLimits) -> Rule:
    closed = "is disabled" if isinstance(settings, GpuType) and not settings.enabled else None
    return Rule(settings.max_concurrent, settings.max_gpus, closed, getattr(settings, "redis_key", None))


def rules_of(config: Config) -> dict[str, Rule]:
    return {
        f"{section}/{name}": rule_of(settings)
        for section in SECTIONS
        for name, settings in getattr(config, section).items()
    }


def rule_for(rules: Rules, section: str, name: str | None) -> Rule:
    rule = rules.get(f"{section}/{name}", NO_RULE) if name else NO_RULE
    if section != "users":
        return rule
    default = rules.get("users/default", NO_RULE)
    return Rule(
        default.max_concurrent if rule.max_concurrent is None else rule.max_concurrent,
        default.max_gpus if rule.max_gpus is None else rule.max_gpus,
    )


def list_key(rules: Rules, queue: str) -> str:
    """The Redis list that shows a queue's waiting steps."""
    short = queue.removeprefix("gpu-queue-").removesuffix("-queue")
    return rule_for(rules, "queues", queue).redis_key or f"task_queue_{short}"


def meter(section: str, name: str, unit: str) -> str:
    return f"{unit}/{section}/{name}"


def card_meter(pool: str | None, card: str) -> str:
    return meter("card", f"{pool}/{card}", "GPUs")


def scopes(user: str, choice: Option | Grant) -> list[tuple[str, str]]:
    named = (("gpu_types", choice.gpu_type), ("queues", choice.queue), ("users", user))
    return [(section, name) for section, name in named if name]


def charges(user: str, grant: Grant) -> dict[str, float]:
    """Everything that a holder counts against, limited or not: a limit may be set while it runs."""
    amounts: dict[str, float] = {card_meter(grant.pool, card): 1 for card in grant.cards}
    for section, name in scopes(user, grant):
        amounts[meter(section, name, "steps")] = int(not grant.adds)
        amounts[meter(section, name, "GPUs")] = grant.gpus
    if grant.pool:
        amounts[meter("pool", grant.pool, "GPUs")] = grant.gpus
    return amounts


def claims(rules: Rules, user: str, option: Option) -> list[Claim]:
    found = []
    for section, name in scopes(user, option):
        rule = rule_for(rules, section, name)
        steps = ("steps", int(not option.adds), rule.max_concurrent)
        for unit, amount, limit in (steps, ("GPUs", option.gpus, rule.max_gpus)):
            if amount and limit is not None:
                found.append(Claim(section, name, unit, amount, limit, meter(section, name, unit)))
    if option.pool and option.gpus:
        # A pool of unknown size still gets a claim, so that it can be kept for a step that needs it drained.
        size = math.inf if option.capacity is None else option.capacity
        name = option.gpu_type or option.pool
        found.append(Claim("pool", name, "GPUs", option.gpus, size, meter("pool", option.pool, "GPUs")))
    return found


def impossible(
    rules: Rules, option: Option, wanted: list[Claim], permanent: Mapping[str, float]
) -> str | None:
    """Why the option would not fit even if every step ended."""
    if closed := rule_for(rules, "gpu_types", option.gpu_type).closed:
        return f"type {option.gpu_type} {closed}"
    for claim in wanted:
        held = permanent.get(claim.meter, 0)
        if exceeds(held + claim.amount, claim.limit):
            verb = "has" if claim.section == "pool" else "is limited to"
            services = f", of which services hold {held:g}" if held else ""
            limit = count(claim.limit, claim.unit)
            return f"{claim.subject} {verb} {limit}{services}, and the step needs {claim.amount:g}"
    lasting = sum(card_meter(option.pool, card) not in permanent for card in option.cards)
    if option.cards and lasting < option.gpus:
        return f"the step needs {count(option.gpus, 'cards')}, and only {lasting} can be had"
    return None


def exceeds(amount: float, limit: float) -> bool:
    return amount > limit + 1e-3  # Shares such as thirds do not add up exactly.


def count(amount: float, unit: str) -> str:
    return f"{amount:g} {unit.removesuffix('s') if amount == 1 else unit}"


def refusal(config: Config, user: str, option: Option) -> str | None:
    """Why these settings can never admit the option."""
    rules = rules_of(config)
    return impossible(rules, option, claims(rules, user, option), {})


def is_limited(config: Config, user: str, option: Option) -> bool:
    return bool(option.cards or claims(rules_of(config), user, option))
