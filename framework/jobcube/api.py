"""The Python interface. It runs the same code as the command line, and shares its runs."""

import codecs
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jobcube import pipelines
from jobcube.config import load_config
from jobcube.engine.requests import Changes, Options
from jobcube.errors import InvalidInput
from jobcube.pipelines.model import Pipeline
from jobcube.remote import find_server, open_runs
from jobcube.runs import Runs, Started
from jobcube.store.feed import LogText
from jobcube.store.reports import RunReport

if TYPE_CHECKING:
    from jobcube.remote.runs import RemoteRuns

__all__ = ["Pipeline", "RunReport", "cancel", "download", "load", "logs", "resume", "run", "status"]

File = str | PathLike[str]


def _runs(config: File | None = None, backend: str | None = None) -> Runs | RemoteRuns:
    file = fspath(config) if config else None
    settings = partial(load_config, file, backend=backend)
    return open_runs(find_server(None, file, settings), settings, backend)


def load(source: File | Mapping[str, Any], *, config: File | None = None) -> Pipeline:
    """Read and check a pipeline. Raises InvalidInput, whose `problems` lists every mistake."""
    return pipelines.load(
        source if isinstance(source, Mapping) else Path(source),
        load_config(fspath(config) if config else None),
    )


def run(
    pipeline: Pipeline | File | Mapping[str, Any],
    params: Mapping[str, Any] | None = None,
    *,
    backend: str | None = None,
    config: File | None = None,
    parallelism: int | None = None,
    cache: bool = True,
    gpus: bool = True,
    detach: bool = False,
) -> RunReport:
    """Run a pipeline to its end, or with `detach` just start it. A failure is a `state`, not an error."""
    if parallelism is not None and not (isinstance(parallelism, int) and parallelism >= 1):
        raise InvalidInput(f"parallelism must be a whole number, 1 or more, not {parallelism!r}")
    runs = _runs(config, backend)
    source = pipeline if isinstance(pipeline, Pipeline | Mapping) else Path(pipeline)
    options = Options(parallelism=parallelism, use_cache=cache, use_gpus=gpus)
    return _see_through(runs, runs.submit(source, params or {}, options, detach=detach), detach)


def resume(
    run: str,
    params: Mapping[str, Any] | None = None,
    *,
    rerun: Sequence[str] = (),
    keep: Sequence[str] = (),
    refresh: bool = False,
    config: File | None = None,
    detach: bool = False,
) -> RunReport:
    runs = _runs(config)
    changes = Changes(params=dict(params or {}), rerun=tuple(rerun), keep=tuple(keep), refresh=refresh)
    return _see_through(runs, runs.resume(run, changes, detach=detach), detach)


def status(run: str, *, wait: bool = False, config: File | None = None) -> RunReport:
    runs = _runs(config)
    return runs.wait(runs.find(run)) if wait else runs.report(run)


def logs(run: str, step: str | None = None, *, config: File | None = None) -> str:
    runs = _runs(config)
    items = runs.watch(runs.find(run), step=step, follow=False)
    pieces = (item.text for item in items if isinstance(item, LogText))
    return "".join(codecs.iterdecode(pieces, "utf-8", errors="replace"))


def cancel(run: str, *, force: bool = False, config: File | None = None) -> RunReport:
    return _runs(config).cancel(run, force=force)


def download(run: str, path: str = ".", *, to: File = ".", config: File | None = None) -> Path:
    return _runs(config).download(run, path, Path(to))


def _see_through(runs: Runs | RemoteRuns, started: Started, detach: bool) -> RunReport:
    try:
        for problem in started.warnings:
            warnings.warn(str(problem), stacklevel=3)
        return runs.report(started.id) if detach else runs.wait(started.id)
    except KeyboardInterrupt:
        runs.cancel(started.id)
        raise
