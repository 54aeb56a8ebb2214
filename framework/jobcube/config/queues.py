"""Entries of `queues` and `users`."""

from msgspec import Struct


class UserLimits(Struct, frozen=True, kw_only=True, omit_defaults=True):
    max_concurrent: int | None = None  # Steps.
    max_gpus: int | None = None  # Cards.


class QueueSettings(UserLimits, frozen=True, kw_only=True, omit_defaults=True):
    redis_key: str | None = None
