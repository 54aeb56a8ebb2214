"""Who may start, and who waits: one admission policy over an embedded store or Redis."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jobcube.queues.model import Grant, Holder, Load, Option, Snapshot, Ticket, Unreachable, Waiter

if TYPE_CHECKING:
    from jobcube.queues.client import Queues
    from jobcube.queues.exchange import Timing
    from jobcube.queues.limits import is_limited, refusal
    from jobcube.queues.report import check_store, free, snapshot
    from jobcube.queues.settings import effective_config, store_setting

__all__ = [
    "Grant",
    "Holder",
    "Load",
    "Option",
    "Queues",
    "Snapshot",
    "Ticket",
    "Timing",
    "Unreachable",
    "Waiter",
    "check_store",
    "effective_config",
    "free",
    "is_limited",
    "refusal",
    "snapshot",
    "store_setting",
]

# Imported on first use, since most runs never queue.
_MODULES = {
    "client": ("Queues",),
    "exchange": ("Timing",),
    "limits": ("is_limited", "refusal"),
    "report": ("check_store", "free", "snapshot"),
    "settings": ("effective_config", "store_setting"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
