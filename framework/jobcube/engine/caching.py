"""Saving a step's result for later runs, and putting it back."""

import os
import time
from contextlib import suppress

from jobcube.engine.fingerprints import digest, moved
from jobcube.engine.journal import Journal
from jobcube.engine.plan import Plan, step_dir
from jobcube.errors import JobcubeError
from jobcube.store.records import CacheRecord, StepRecord
from jobcube.workload import Cache


class StepCache:
    """One instance's place in the cache."""

    def __init__(self, plan: Plan, journal: Journal, record: StepRecord, wanted: Cache) -> None:
        self._plan, self._journal, self._record, self._wanted = plan, journal, record, wanted
        self._spec = journal.run.spec
        self._paths = [*wanted.paths, step_dir(record.step, record.index)]
        cluster = plan.config.kubernetes
        where = (
            (cluster.context, cluster.namespace, cluster.workspace) if plan.config.backend != "local" else ()
        )
        self._key = digest(
            where, plan.info.private_workspaces, plan.info.user, record.name, record.fingerprint
        )

    async def restore(self) -> bool:
        """On a hit, the record gets the outputs, and the workspace gets the files."""
        record, ttl = self._record, self._wanted.ttl
        hit = self._spec.use_cache and not record.forced and self._journal.store.cached(self._key)
        if not hit or (ttl is not None and time.time() - hit.created_at > ttl):
            return False
        files = self._plan.backend.files
        try:
            if not await files.restore_cache(hit.entry, self._paths, self._spec.helper_image):
                return False
        except JobcubeError as error:
            record.notes += (f"the cached result could not be restored: {error}",)
            return False
        record.outputs = moved(hit.outputs, hit.workspace, self._plan.workspace)
        record.result_id, record.fresh = hit.entry, False
        record.reason = f"cached from run {hit.run}"
        return True

    async def save(self) -> None:
        """A step that succeeded stays so, even if its result cannot be saved."""
        record, backend, store = self._record, self._plan.backend, self._journal.store
        saved = CacheRecord(
            entry=f"{self._key}-{os.urandom(4).hex()}",
            run=self._plan.info.id,
            user=self._plan.info.user,
            workspace=self._plan.workspace,
            outputs=record.outputs,
            created_at=time.time(),
            settings=self._spec.settings,
            helper_image=self._spec.helper_image,
        )
        try:
            store.set_cached(saved.entry, saved)  # Loose, so that `clean` finds a copy that is cut short.
            await backend.files.save_cache(saved.entry, self._paths, self._spec.helper_image)
            replaced = store.set_cached(self._key, saved)
        except JobcubeError as error:
            record.notes += (f"not cached: {error}",)
        else:
            record.result_id = saved.entry
            if replaced:
                with suppress(JobcubeError):
                    await backend.files.drop_cache([replaced.entry], self._spec.helper_image)
                    store.forget_loose([replaced.entry])
        self._journal.save(record)
