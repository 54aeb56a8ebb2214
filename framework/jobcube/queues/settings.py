"""GPU types and limits that live in the store, where everyone sees them and they win over files."""

from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path

import msgspec
from msgspec.structs import replace

from jobcube.config.gpus import GpuType
from jobcube.config.model import Config
from jobcube.config.queues import QueueSettings, UserLimits
from jobcube.queues.board import Setting
from jobcube.queues.ledger import Ledger, transact
from jobcube.queues.limits import SECTIONS, Section, rule_of
from jobcube.queues.store import is_unused, open_store

VALUE_TYPES = {"gpu_types": GpuType, "queues": QueueSettings, "users": UserLimits}


def with_settings(config: Config, settings: Mapping[str, Setting]) -> Config:
    sections = {section: dict(getattr(config, section)) for section in SECTIONS}
    for section, entries in sections.items():
        for key, setting in settings.items():
            if (name := key.removeprefix(f"{section}/")) == key:
                continue
            if setting.rule is None:
                entries.pop(name, None)
            else:
                entries[name] = msgspec.json.decode(setting.value, type=VALUE_TYPES[section])
    return replace(config, **{str(section): entries for section, entries in sections.items()})


def effective_config(config: Config, home: Path) -> Config:
    """The settings from files, under the stored ones."""
    if is_unused(config, home):
        return config
    with closing(open_store(config, home)) as store:
        return with_settings(config, transact(store, lambda ledger: ledger.board.settings, write=False))


def store_setting(
    config: Config, home: Path, section: Section, name: str, value: GpuType | UserLimits | None
) -> None:
    """Replace a whole entry. None removes it, and hides one of that name in anyone's files."""

    def write(ledger: Ledger) -> None:
        settings, key = ledger.board.settings, f"{section}/{name}"
        # Runners restore whichever version is the later, so this one must be, even if the clock went back.
        at = max(ledger.now, settings[key].at + 0.001) if key in settings else ledger.now
        settings[key] = Setting(
            at, rule_of(value) if value else None, msgspec.Raw(msgspec.json.encode(value))
        )
        ledger.wake.update(ledger.board.runners)

    administer(config, home, write)


def administer(config: Config, home: Path, change: Callable[[Ledger], None]) -> None:
    """Make a change from outside any run, and admit whoever it makes room for."""

    def work(ledger: Ledger) -> None:
        change(ledger)
        ledger.admit()

    with closing(open_store(config, home)) as store:
        transact(store, work)
