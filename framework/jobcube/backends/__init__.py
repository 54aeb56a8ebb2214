"""Where steps run. Each backend is one package that exports the two functions used here."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module
from types import ModuleType

from jobcube.backends.base import Backend, RunInfo
from jobcube.config import Config


def _package(config: Config) -> ModuleType:
    return import_module(f"{__name__}.{config.backend}")


def pin(config: Config) -> Config:
    """Write out what the environment decides, such as the current context, so that a run stays put."""
    pinned: Config = _package(config).pin(config)
    return pinned


def open_backend(config: Config, run: RunInfo) -> Backend:
    backend: Backend = _package(config).open_backend(config, run)
    return backend


@asynccontextmanager
async def opened_backend(config: Config, run: RunInfo) -> AsyncIterator[Backend]:
    backend = open_backend(config, run)
    try:
        yield backend
    finally:
        await backend.close()
