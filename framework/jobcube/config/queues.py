"""Entries of `queues` and `users`."""

from typing import Annotated

from msgspec import Meta, Struct

from jobcube.documents import about


class UserLimits(Struct, frozen=True, kw_only=True, omit_defaults=True):
    max_concurrent: Annotated[int, about("The most steps that run at once.", ge=0)] | None = None
    max_gpus: Annotated[int, about("The most cards in use at once.", ge=0)] | None = None


class QueueSettings(UserLimits, frozen=True, kw_only=True, omit_defaults=True):
    redis_key: Annotated[str, Meta(min_length=1, description="The list that shows who waits.")] | None = None
