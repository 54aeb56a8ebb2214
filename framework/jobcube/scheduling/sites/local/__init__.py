"""This machine and its cards."""

import socket
from pathlib import Path

from jobcube.backends import local
from jobcube.backends.base import Backend, RunInfo
from jobcube.config import Config
from jobcube.folders import RunFolder
from jobcube.scheduling.sites import Check, Place, Site
from jobcube.scheduling.sites.local.nvml import local_cards
from jobcube.scheduling.sites.local.site import LocalSite
from jobcube.units import describe_memory
from jobcube.workload import Attempt


def open_site(config: Config, run: RunInfo, backend: Backend) -> Site:
    return LocalSite(run.home)


async def has_ended(config: Config, place: Place, attempt: Attempt, here: Place | None) -> bool:
    home = Path(place.area)
    # Another user's state folder is private, and what cannot be read must not pass for gone.
    if place.system != socket.gethostname() or not _readable_or_gone(RunFolder(home, attempt.run).root):
        return False
    return await local.has_ended(config, home, attempt)


async def diagnose(config: Config) -> list[Check]:
    cards = [f"{card.model} ({describe_memory(card.memory)})" for card in local_cards()]
    return [
        Check("gpus", "ok", ", ".join(cards) or "NVML finds none, so GPU steps need --no-gpu"),
        Check("cluster", "skipped", "the backend is local; check a cluster with --backend kubernetes"),
    ]


def _readable_or_gone(folder: Path) -> bool:
    try:
        next(folder.iterdir(), None)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True
