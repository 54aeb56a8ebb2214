"""What a run will do: a pipeline with its params and settings, and the workloads that follow from them."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from jobcube import pipelines, storage
from jobcube.backends import open_backend
from jobcube.backends.base import Backend, Manifest, RunInfo
from jobcube.config import Config
from jobcube.engine.inputs import FILES, TEMPLATES
from jobcube.engine.variables import Variables
from jobcube.errors import InvalidInput, Problem
from jobcube.kinds import kind_named, service
from jobcube.pipelines.keys import STEP_FOLDERS
from jobcube.pipelines.model import Pipeline, Scope, Step
from jobcube.resources import GpuRequest, Resources
from jobcube.scheduling import Scheduler
from jobcube.store.records import StepRecord
from jobcube.store.reports import timestamp
from jobcube.workload import Attempt, Task, Workload

if TYPE_CHECKING:
    from jobcube.engine.rollouts import Rollouts


class Hooks(msgspec.Struct, frozen=True):
    """How a server takes part in the runs that it carries."""

    vet: Callable[[Task], Task] | None = None  # Sees each task first, and raises InvalidInput to refuse it.
    policy: Callable[[Manifest], None] | None = None
    attempt_env: Callable[[Attempt, Task], dict[str, str]] | None = None  # The same on every call.
    masked: tuple[str, ...] = ()  # The variables of `attempt_env` whose values must reach no log.
    admin: bool = False  # The run may update the services of others.


def step_dir(step: str, index: int | None = None) -> str:
    return f"{STEP_FOLDERS}/{step}" if index is None else f"{STEP_FOLDERS}/{step}/{index}"


class Plan:
    """Building one does no I/O. `inputs` is the folder of frozen inputs, once there is one."""

    def __init__(
        self,
        pipeline: Pipeline,
        params: Mapping[str, Any],
        config: Config,
        *,
        run: str,
        user: str,
        home: Path,
        submitted_at: float,
        scheduled_at: str | None = None,
        inputs: Path | None = None,
        use_gpus: bool = True,
        hooks: Hooks | None = None,
    ) -> None:
        self.pipeline, self.params, self.config = pipeline, params, config
        self._use_gpus, self._hooks = use_gpus, hooks or Hooks()
        self.info = RunInfo(
            id=run,
            pipeline=pipeline.name,
            secret_names=frozenset(name for step in pipeline.steps.values() for name in step.secret_names),
            user=user,
            home=home,
            files=inputs and inputs / FILES,
            private_workspaces=pipeline.private_workspaces,
            policy=self._hooks.policy,
        )
        self.backend = open_backend(config, self.info)
        self.scheduler = Scheduler(config, self.info, self.backend)
        self.workspace = self.backend.workspace
        self.run_values = {
            "id": run,
            "user": user,
            "workspace": self.workspace,
            "scheduled_at": scheduled_at or timestamp(submitted_at),
        }
        self._variables = Variables(pipeline, self.info, config, self.workspace, submitted_at)
        self._frozen_folders = {
            name: str(inputs / TEMPLATES / name)
            for name in {step.template.name for step in pipeline.steps.values()}
            if inputs
        }

    @cached_property
    def rollouts(self) -> Rollouts:
        from jobcube.engine.rollouts import Rollouts

        return Rollouts(self.config, self.info, self.backend, self.scheduler, self._hooks.admin)

    def driver(self, attempt: Attempt) -> Backend | Rollouts:
        """What runs, adopts and stops this attempt."""
        return self.rollouts if attempt.service else self.backend

    async def close(self) -> None:
        await self.scheduler.close()
        await self.backend.close()

    def task(self, step: Step, scope: Scope) -> Task:
        return self._adjusted(step, pipelines.evaluate(self.pipeline, step, scope))

    def _adjusted(self, step: Step, task: Task) -> Task:
        if folder := self._frozen_folders.get(step.template.name):
            task = replace(task, program=replace(task.program, folder=folder))
        if not self._use_gpus:
            task = replace(task, resources=_without_gpus(task.resources))
        if task.kind == "service":
            task = service.prepared(task, self.config.backend)
        if self._hooks.vet:
            task = self._hooks.vet(task)
        return storage.connect(task, self.config)

    def attempt(self, name: str, number: int, task: Task) -> Attempt:
        roles = kind_named(task.kind).roles(task)
        if not self._use_gpus:
            roles = tuple(replace(role, resources=_without_gpus(role.resources)) for role in roles)
        return Attempt(
            run=self.info.id,
            step=name,
            number=number,
            kind=task.kind,
            roles=roles,
            timeout=task.timeout,
            service=service.serving(task).name if task.kind == "service" else None,
        )

    def workload(self, record: StepRecord, attempt: Attempt, task: Task) -> Workload:
        folder = step_dir(record.step, record.index)
        env = self._variables.of(record.step, attempt, task, folder)
        if self._hooks.attempt_env:
            env |= self._hooks.attempt_env(attempt, task)
        masked = tuple(name for name in self._hooks.masked if name in env)
        return Workload(
            attempt=attempt, task=task, env=env, step_dir=folder, fresh=record.fresh, masked=masked
        )

    def previews(self) -> list[Workload]:
        """The first attempt of each instance, with placeholders for what only the run will tell."""
        workloads, problems = [], []
        for step, index, task in pipelines.preview(
            self.pipeline, Scope(params=self.params, run=self.run_values)
        ):
            record = StepRecord(step=step.name, index=index)
            try:
                task = self._adjusted(step, task)
                workloads.append(self.workload(record, self.attempt(record.name, 1, task), task))
            except InvalidInput as error:
                problems += [self.problem(step.name, problem.message) for problem in error.problems]
        if problems:
            raise InvalidInput(*dict.fromkeys(problems))
        return workloads

    def manifests(self) -> Iterator[Manifest]:
        for workload in self.previews():
            try:
                placement = self.scheduler.preview(workload.attempt, workload.task)
                attempt = replace(workload.attempt, placement=placement)
                yield from self.backend.render(replace(workload, attempt=attempt))
            except InvalidInput as error:
                name = workload.attempt.step
                raise InvalidInput(*(self.problem(name, each.message) for each in error.problems)) from error

    def problem(self, instance: str | None, message: str, warning: bool = False) -> Problem:
        """Placed at its step, so that a fan-out's instances share one."""
        step = self.pipeline.steps.get((instance or "").partition("[")[0])
        line, name = (step.line, step.name) if step else (None, None)
        return Problem(message, self.pipeline.file, line, name, warning)


def _without_gpus(resources: Resources) -> Resources:
    return replace(resources, gpu=GpuRequest())
