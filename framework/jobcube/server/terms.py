"""The terms on which the server runs a user's steps: where, under which policy, and with which callback."""

import asyncio
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from msgspec.structs import replace

from jobcube import backends, pipelines, storage
from jobcube.backends.base import RunInfo
from jobcube.config import Config
from jobcube.engine import settings, submission
from jobcube.engine.plan import Hooks, Plan
from jobcube.errors import Forbidden
from jobcube.folders import ServerFolder
from jobcube.pipelines.model import Pipeline
from jobcube.server import callbacks, vetting
from jobcube.server.admission import Admission
from jobcube.server.tokens import Caller, Tokens
from jobcube.store.records import RunRecord
from jobcube.store.store import Store
from jobcube.workload import Attempt, Task


def check_backend(caller: Caller, backend: str) -> None:
    if backend == "local" and not caller.admin:
        raise Forbidden(
            "only administrators may run steps on the server's own machine; "
            "ask one to set `backend: kubernetes` in the server's settings"
        )


class Terms:
    """`store` gives the calling thread's connection. `address` is where local steps reach the server."""

    def __init__(self, config: Config, store: Callable[[], Store], address: str) -> None:
        self._config, self._store, self._address = config, store, address
        self._home = store().home
        self.signer = callbacks.Signer(ServerFolder(self._home).key)

    def config_for(self, caller: Caller, backend: str | None) -> Config:
        """The server's settings on that backend, if the caller may use it."""
        config = replace(self._config, backend=backend or self._config.backend)
        check_backend(caller, config.backend)
        return config

    def hooks(self, config: Config, run: str, user: str) -> Hooks:
        serve, standing = self._config.serve, Tokens(self._store()).standing(user)
        server_url = self._address if config.backend == "local" else serve.url
        return Hooks(
            vet=lambda task: vetting.vet(task, config, serve, user),
            policy=Admission(serve.policy, config, RunInfo(id=run, pipeline="", user=user, home=self._home)),
            attempt_env=partial(self._callback_env, server_url, run),
            masked=("CALLBACK_TOKEN",),
            admin=bool(standing and standing.admin),
        )

    def hooks_of(self, run: RunRecord) -> Hooks:
        return self.hooks(settings.from_stored(run.spec.settings, self._config), run.id, run.user)

    def rehearse(self, config: Config, user: str, pipeline: Pipeline, params: Mapping[str, Any]) -> None:
        """Raise what would refuse a submission now, so that a schedule is not first refused at night."""
        config, run = backends.pin(config), submission.new_run_id()
        plan = Plan(
            pipeline,
            pipelines.bind_params(pipeline, params),
            config,
            run=run,
            user=user,
            home=self._home,
            submitted_at=time.time(),
            hooks=self.hooks(config, run, user),
        )

        async def check() -> None:
            try:
                await submission.check(plan)
            finally:
                await plan.close()

        asyncio.run(check())

    def _callback_env(self, server_url: str | None, run: str, attempt: Attempt, task: Task) -> dict[str, str]:
        has_another = "CALLBACK_BASE_URL" in task.env | task.secrets
        if not server_url or has_another or not storage.uses(task, "callback"):
            return {}
        return {
            "CALLBACK_BASE_URL": server_url.rstrip("/") + callbacks.PATH,
            "CALLBACK_TOKEN": self.signer.token(callbacks.Sender(run, attempt.step, attempt.number)),
            "SUBMISSION_ID": run,
        }
