"""What callers ask of the engine."""

from typing import Any

from msgspec import Struct


class Options(Struct, frozen=True, kw_only=True):
    user: str | None = None  # Default: the login name.
    parallelism: int | None = None
    use_cache: bool = True
    use_gpus: bool = True
    scheduled_at: str | None = None
    run_id: str | None = None  # For a caller that must be able to tell whether it has submitted already.


class Changes(Struct, frozen=True, kw_only=True):
    """What a resume asks for. `rerun` names steps or instances, `keep` steps."""

    params: dict[str, Any] = {}
    rerun: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    refresh: bool = False
    parallelism: int | None = None
    use_cache: bool = True
