"""`schedule`: when a server starts the pipeline."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from msgspec import Struct

from jobcube.config.fields import Url
from jobcube.documents import Parse, about

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def _cron(node: Any) -> str:
    from cronsim import CronSim, CronSimError

    cron = _NICKNAMES.get(str(node), str(node))
    try:
        next(CronSim(cron, datetime.now(UTC)))
    except (CronSimError, ValueError) as error:
        raise ValueError(f"'{node}' is not a cron expression like '30 2 * * 1-5': {error}") from None
    except StopIteration:
        raise ValueError(f"'{node}' never comes round") from None
    return cron


def _zone(node: Any) -> str:
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(str(node)).key
    except KeyError, ValueError, OSError:
        raise ValueError(f"'{node}' is not a time zone like Asia/Taipei or UTC") from None


Cron = Annotated[str, Parse(_cron, {"type": "string", "examples": ["30 2 * * 1-5", "@daily"]})]


class Schedule(Struct, frozen=True, kw_only=True):
    cron: Cron
    timezone: Annotated[str, Parse(_zone, {"type": "string"})] = "UTC"
    overlap: Annotated[
        Literal["queue", "skip", "allow", "replace"], about("If the last run is still going")
    ] = "queue"
    catch_up: Annotated[bool, about("Run every missed tick, not just the latest")] = True
    depends_on_past: Annotated[bool, about("Wait until the last run has succeeded")] = False
    webhook: Annotated[Url | None, about("Each finished run is posted here")] = None

    def ticks(self, after: float) -> Iterator[int]:
        """Seconds since the epoch, strictly rising. Summer time is treated as Debian's cron treats it."""
        from zoneinfo import ZoneInfo

        from cronsim import CronSim

        for moment in CronSim(self.cron, datetime.fromtimestamp(after, ZoneInfo(self.timezone))):
            if (tick := int(moment.timestamp())) > after:
                after = tick
                yield tick
