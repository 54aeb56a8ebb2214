"""Entries of `queues` and `users`."""

from typing import Annotated

from msgspec import Meta, Struct


class UserLimits(Struct, frozen=True, kw_only=True, omit_defaults=True):
    max_concurrent: Annotated[int, Meta(ge=0, description="The most steps that run at once.")] | None = None
    max_gpus: Annotated[int, Meta(ge=0, description="The most cards in use at once.")] | None = None


class QueueSettings(UserLimits, frozen=True, kw_only=True, omit_defaults=True):
    redis_key: Annotated[str, Meta(min_length=1, description="The list that shows who waits.")] | None = None
