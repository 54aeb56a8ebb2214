"""Becoming the owner of a stored run: to carry on as it was, or to run parts of it again."""

import shutil
import time
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack

from msgspec.structs import replace

from jobcube import pipelines
from jobcube.config import Config
from jobcube.engine import settings
from jobcube.engine.inputs import freeze, load_current, load_frozen
from jobcube.engine.plan import Hooks, Plan
from jobcube.engine.requests import Changes
from jobcube.engine.runner import Runner
from jobcube.engine.submission import check, graph_fields
from jobcube.errors import InvalidInput, Problem, suggest
from jobcube.pipelines.model import Pipeline
from jobcube.store.ownership import Ownership
from jobcube.store.records import RunRecord, State, StepRecord
from jobcube.store.store import Store


def adopt(
    store: Store, run_id: str, current: Config, hooks: Hooks | None = None, ownership: Ownership | None = None
) -> Runner:
    """Carry on where the last runner stopped. Nothing that has finished runs again."""
    ownership = ownership or Ownership.take(store.folder(run_id))
    try:
        run = store.find_run(run_id)
        config = settings.from_stored(run.spec.settings, current)
        pipeline = load_frozen(store.folder(run.id), run.spec.inputs, config)
        return Runner(store, run, _plan(store, run, pipeline, config, hooks), ownership)
    except BaseException:
        ownership.close()
        raise


async def resume(
    store: Store,
    run_id: str,
    current: Config,
    changes: Changes,
    hooks: Hooks | None = None,
    load_refreshed: Callable[[Config], Pipeline] | None = None,
) -> tuple[Runner, list[Problem]]:
    """`load_refreshed` supplies the newer pipeline when it is not where it was submitted from."""
    folder = store.folder(run_id)
    async with AsyncExitStack() as on_refusal:
        ownership = on_refusal.enter_context(Ownership.take(folder))
        run = store.find_run(run_id)
        before = run.spec
        config = settings.from_stored(before.settings, current)
        inputs = before.inputs
        if changes.refresh:
            pipeline = load_refreshed(config) if load_refreshed else load_current(folder, inputs, config)
            if pipeline.private_workspaces != before.private_workspaces:
                raise InvalidInput("`workspace` cannot change within a run; start a new one")
            on_refusal.callback(shutil.rmtree, folder.inputs(inputs.version + 1), ignore_errors=True)
            inputs = freeze(pipeline, folder, inputs.version + 1, store.home)
        else:
            pipeline = load_frozen(folder, inputs, config)
        given = {name: value for name, value in before.given_params.items() if name in pipeline.params}
        given |= changes.params
        params = pipelines.bind_params(pipeline, given)
        run.spec = replace(
            before,
            inputs=inputs,
            params=params,
            given_params={name: params[name] for name in given},
            settings=settings.to_stored(config),
            parallelism=changes.parallelism or before.parallelism,
            use_cache=changes.use_cache and before.use_cache,
            **graph_fields(pipeline),
        )
        plan = _plan(store, run, pipeline, config, hooks)
        on_refusal.push_async_callback(plan.close)
        steps = store.steps(run_id)
        _mark(steps, pipeline, changes)
        warnings = []
        # Adopting live work must not depend on what a new step would need today.
        if changes != Changes() or run.state in (State.FAILED, State.CANCELLED):
            checked = await check(plan)
            warnings = checked.warnings
            run.spec = replace(run.spec, helper_image=checked.helper_image)
        run.state, run.reason, run.finished_at = State.RUNNING, None, None
        store.request_cancel(run_id, 0)
        store.write(run_id, run=run, steps=steps, events=[(None, run.state, None, 0, time.time())])
        on_refusal.pop_all()
    return Runner(store, run, plan, ownership), warnings


def _plan(store: Store, run: RunRecord, pipeline: Pipeline, config: Config, hooks: Hooks | None) -> Plan:
    return Plan(
        replace(pipeline, name=run.pipeline),  # One with no `name` is called after its file.
        run.spec.params,
        config,
        run=run.id,
        user=run.user,
        home=store.home,
        submitted_at=run.created_at,
        scheduled_at=run.spec.scheduled_at,
        inputs=store.folder(run.id).inputs(run.spec.inputs.version),
        use_gpus=run.spec.use_gpus,
        hooks=hooks,
    )


def _mark(records: list[StepRecord], pipeline: Pipeline, changes: Changes) -> None:
    """Forget the results that are not to stand. The graph works out the rest."""
    names = {*pipeline.steps, *(record.name for record in records)}
    for option, asked, known in (("--from", changes.rerun, names), ("--keep", changes.keep, pipeline.steps)):
        if unknown := next((name for name in asked if name not in known), None):
            raise InvalidInput(f"{option}: there is no step '{unknown}'{suggest(unknown, known)}")
    kept = _with_upstream(changes.keep, pipeline)
    for record in records:
        forced = record.step in changes.rerun or record.name in changes.rerun
        if forced and record.step in kept:
            raise InvalidInput(f"{record.name} cannot run again, since --keep holds its result")
        if forced or record.state in (State.FAILED, State.CANCELLED):
            record.forget_result()
            record.state, record.reason = State.WAITING, "the run is resuming"
        if forced:
            record.fingerprint, record.forced = "", True
        record.kept = record.step in kept and record.state is State.SUCCEEDED


def _with_upstream(names: Iterable[str], pipeline: Pipeline) -> set[str]:
    found, unvisited = set(), list(names)
    while unvisited:
        if (name := unvisited.pop()) not in found:
            found.add(name)
            unvisited += pipeline.steps[name].needs
    return found
