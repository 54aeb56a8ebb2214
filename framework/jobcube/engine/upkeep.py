"""Reaching a run's workspace, and deleting runs and cached results."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from jobcube.backends import opened_backend
from jobcube.backends.base import RunInfo
from jobcube.config import Config
from jobcube.engine import settings
from jobcube.engine.services import require_unused
from jobcube.engine.submission import new_run_id
from jobcube.errors import Conflict, InvalidInput, NotFound
from jobcube.store.ownership import Ownership, has_owner
from jobcube.store.records import RunRecord
from jobcube.store.store import Store


def place_of(store: Store, run: RunRecord, current: Config) -> tuple[Config, RunInfo]:
    info = RunInfo(
        id=run.id,
        pipeline=run.pipeline,
        user=run.user,
        home=store.home,
        private_workspaces=run.spec.private_workspaces,
    )
    return settings.from_stored(run.spec.settings, current), info


def inside_workspace(run: RunRecord, path: str) -> str:
    inside = os.path.relpath(os.path.join(run.spec.workspace, path), run.spec.workspace)
    if inside.split(os.sep)[0] == os.pardir or "\0" in path:
        raise InvalidInput(f"'{path}' is outside the run's workspace")
    return inside


async def download(store: Store, run: RunRecord, current: Config, path: str, target: Path) -> Path:
    """Copy a path of the workspace to the same path under `target`, and return that."""
    inside = inside_workspace(run, path)
    async with opened_backend(*place_of(store, run, current)) as backend:
        await backend.files.download(inside, target, run.spec.helper_image)
    return target / inside


async def delete_run(store: Store, run_id: str, current: Config) -> None:
    """Delete a finished run's objects, workspace, logs and record, the record last."""
    folder = store.folder(run_id)
    folder.root.mkdir(mode=0o700, parents=True, exist_ok=True)  # An earlier try may have got that far.
    with Ownership.take(folder):
        run = store.find_run(run_id)
        if not run.state.finished:
            raise Conflict(f"run {run.id} has not finished; stop it with: jobcube cancel {run.id}")
        config, info = place_of(store, run, current)
        if any(record.attempt.service for record in store.attempts(run.id)):
            await require_unused(config, store.home, run.id)
        async with opened_backend(config, info) as backend:
            await backend.sweep()
            await backend.files.delete(run.spec.helper_image)
        shutil.rmtree(folder.root)
        store.delete_run(run.id)


def delete_unstored_runs(store: Store) -> None:
    """Delete the folders of submissions that were killed before they were stored."""
    stored = {run.id for run in store.runs()}
    for wake in (store.home / "runs").glob("*/wake"):  # It is there once its folder is owned.
        if (run := wake.parent.name) not in stored:
            with suppress(Conflict, FileNotFoundError), Ownership.take(store.folder(run)):
                try:
                    store.find_run(run)
                except NotFound:
                    shutil.rmtree(wake.parent)


async def delete_cache(store: Store, current: Config, older_than: float) -> int:
    """Delete the results cached before that time, and return how many there were."""
    stale = {
        key: each
        for key, each in store.cache_records().items()
        # A loose one may be on its way into the cache.
        if each.created_at < older_than and not (key == each.entry and has_owner(store.folder(each.run)))
    }
    store.loosen_cached(stale)  # First, so that no step restores half of one.
    by_place: dict[tuple[str, str, str | None], list[str]] = {}
    for key, record in stale.items():
        by_place.setdefault((repr(record.settings), record.user, record.helper_image), []).append(key)
    for (_, user, image), keys in by_place.items():
        config = settings.from_stored(stale[keys[0]].settings, current)
        info = RunInfo(id=new_run_id(), pipeline="clean", user=user, home=store.home)
        async with opened_backend(config, info) as backend:
            await backend.files.drop_cache([stale[key].entry for key in keys], image)
            await backend.sweep()
        store.forget_loose(stale[key].entry for key in keys)
    return sum(key != each.entry for key, each in stale.items())
