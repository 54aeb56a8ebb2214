"""From a checked pipeline to a stored run with an owner. A refusal leaves nothing behind."""

import getpass
import os
import shutil
import time
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from jobcube import backends, pipelines
from jobcube.config import Config
from jobcube.engine import settings
from jobcube.engine.inputs import freeze
from jobcube.engine.plan import Hooks, Plan
from jobcube.engine.requests import Options
from jobcube.engine.runner import Runner
from jobcube.errors import InvalidInput, Problem
from jobcube.pipelines.model import Pipeline
from jobcube.store.ownership import Ownership
from jobcube.store.records import RunRecord, RunSpec, StepRecord
from jobcube.store.store import Store

_ID_ALPHABET = "abcdefghjkmnpqrstuvwxyz23456789"  # Nothing that is misread when typed from a screen.


class Checked(Struct, frozen=True):
    warnings: list[Problem]
    helper_image: str | None


def new_run_id(seed: bytes | None = None) -> str:
    """Random, since many machines share one cluster. A letter first keeps it text in any YAML."""
    first, *rest = seed[:10] if seed else os.urandom(10)
    return _ID_ALPHABET[first % 23] + "".join(_ID_ALPHABET[byte % len(_ID_ALPHABET)] for byte in rest)


def login_name() -> str:
    try:
        return getpass.getuser()
    except KeyError, OSError:  # A container's user often has no name.
        return str(os.getuid())


async def check(plan: Plan) -> Checked:
    """Raise InvalidInput with all that is known to stop this plan, on this backend, today."""
    workloads = plan.previews()
    problems = [
        plan.problem(step.name, f"template '{step.template.name}' cannot run: {step.template.unavailable}")
        for step in plan.pipeline.steps.values()
        if step.template.unavailable
    ]
    if not problems:
        problems += [plan.problem(*found) for found in await plan.backend.check(workloads)]
        # It renders pods too, and so meets again what the backend has just refused.
        with suppress(InvalidInput) if problems else nullcontext():
            problems += [plan.problem(*found) for found in await plan.scheduler.check(workloads)]
    services = [workload for workload in workloads if workload.attempt.service]
    if services and all(problem.warning for problem in problems):
        problems += [plan.problem(*found) for found in await plan.rollouts.check(services)]
    problems = list(dict.fromkeys(problems))
    if mistakes := [problem for problem in problems if not problem.warning]:
        raise InvalidInput(*mistakes)
    # An image with only an entry point may have no shell for a helper to use.
    images = (each.task.image for each in workloads if each.task.program.launcher)
    helper_image = next((image for image in images if not (image and pipelines.is_placeholder(image))), None)
    return Checked([*plan.pipeline.warnings, *problems], helper_image)


def graph_fields(pipeline: Pipeline) -> dict[str, Any]:
    return {
        "needs": {name: step.needs for name, step in pipeline.steps.items()},
        "final_steps": tuple(name for name, step in pipeline.steps.items() if step.final),
    }


async def submit(
    store: Store,
    pipeline: Pipeline,
    given_params: Mapping[str, Any],
    config: Config,
    options: Options,
    hooks: Hooks | None = None,
) -> tuple[Runner, list[Problem]]:
    params = pipelines.bind_params(pipeline, given_params)
    config = backends.pin(config)
    folder = store.folder(run_id := options.run_id or new_run_id())
    now = time.time()
    plan = Plan(
        pipeline,
        params,
        config,
        run=run_id,
        user=options.user or login_name(),
        home=store.home,
        submitted_at=now,
        scheduled_at=options.scheduled_at,
        inputs=folder.inputs(1),
        use_gpus=options.use_gpus,
        hooks=hooks,
    )
    _make_private_folder(folder.root)
    ownership = None
    try:
        ownership = Ownership.take(folder)  # First, so that `clean` can tell this from a killed submission.
        folder.attempts.mkdir()
        inputs = freeze(pipeline, folder, 1, store.home)
        checked = await check(plan)
        spec = RunSpec(
            inputs=inputs,
            given_params={name: params[name] for name in given_params},
            params=params,
            settings=settings.to_stored(config),
            workspace=plan.workspace,
            private_workspaces=pipeline.private_workspaces,
            helper_image=checked.helper_image,
            parallelism=options.parallelism,
            use_cache=options.use_cache,
            use_gpus=options.use_gpus,
            scheduled_at=options.scheduled_at,
            **graph_fields(pipeline),
        )
        run = RunRecord(
            id=run_id,
            pipeline=pipeline.name,
            user=plan.info.user,
            backend=config.backend,
            created_at=now,
            spec=spec,
        )
        store.write(
            run_id,
            run=run,
            steps=[StepRecord(step=name, reason="the run is starting") for name in pipeline.steps],
            events=[(None, run.state, None, 0, now)],
        )
    except BaseException:
        shutil.rmtree(folder.root, ignore_errors=True)
        if ownership:
            ownership.close()
        await plan.close()
        raise
    return Runner(store, run, plan, ownership), checked.warnings


def _make_private_folder(path: Path) -> None:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    path.mkdir(mode=0o700)
