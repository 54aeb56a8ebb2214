"""What is stored. Every later release must read these, so a new field needs a default."""

from enum import StrEnum
from typing import Any

from msgspec import Struct

from jobcube.workload import Attempt, Ending, Usage


class State(StrEnum):
    WAITING = "waiting"
    QUEUED = "queued"
    PENDING = "pending"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    UPSTREAM_FAILED = "upstream_failed"
    SKIPPED = "skipped"
    CANCELLED = "cancelled"

    @property
    def finished(self) -> bool:
        return self not in _UNFINISHED


_UNFINISHED = {State.WAITING, State.QUEUED, State.PENDING, State.RUNNING}

# The levels of a request to cancel.
CANCEL_STEPS = 1
CANCEL_FINALLY = 2


class Inputs(Struct, frozen=True, kw_only=True):
    """One frozen copy of what was submitted, and where it came from."""

    version: int
    file: str | None  # Absolute. None for a pipeline that was a dict.
    base: str
    files_digest: str
    template_digests: dict[str, str]


class RunSpec(Struct, frozen=True, kw_only=True):
    inputs: Inputs
    given_params: dict[str, Any]
    params: dict[str, Any]
    settings: dict[str, Any]  # The pinned Config, less its passwords.
    needs: dict[str, tuple[str, ...]]  # The graph, for those who draw it.
    final_steps: tuple[str, ...] = ()
    workspace: str  # As steps see it.
    private_workspaces: bool = False
    helper_image: str | None = None
    parallelism: int | None = None
    use_cache: bool = True
    use_gpus: bool = True
    scheduled_at: str | None = None
    seeded: str | None = None  # The digest of the files that the workspace has been given.


class RunHead(Struct, kw_only=True):
    """All that a list shows. A spec can be as large as its pipeline."""

    id: str
    pipeline: str
    user: str
    backend: str
    state: State = State.RUNNING
    reason: str | None = None
    created_at: float
    finished_at: float | None = None


class RunRecord(RunHead, kw_only=True):
    spec: RunSpec


class StepRecord(Struct, kw_only=True, omit_defaults=True):
    """One instance of a step, or the whole step until it has instances."""

    step: str
    index: int | None = None
    item: Any = None
    state: State = State.WAITING
    reason: str | None = None
    attempts: int = 0
    outputs: dict[str, Any] = {}
    gpu_type: str | None = None
    queue: str | None = None
    notes: tuple[str, ...] = ()
    queued_at: float | None = None
    started_at: float | None = None
    finished_at: float | None = None
    # What the engine needs to carry on after a restart.
    fingerprint: str = ""  # Of the inputs that it last ran with.
    result_id: str = ""  # Changes whenever it runs again, which is how dependants know to.
    failures: int = 0
    disruptions: int = 0
    fresh: bool = False  # Its folder holds the work of other inputs.
    forced: bool = False  # Named by `resume --from`: no cache.
    kept: bool = False  # Named by `resume --keep`: its result stands whatever changed.

    @property
    def name(self) -> str:
        return self.step if self.index is None else f"{self.step}[{self.index}]"

    def forget_result(self) -> None:
        self.fresh |= self.state is State.SUCCEEDED and bool(self.result_id)
        self.outputs, self.notes, self.result_id, self.kept = {}, (), "", False
        self.gpu_type = self.queue = self.queued_at = self.started_at = self.finished_at = None
        self.failures = self.disruptions = 0


class AttemptRecord(Struct, kw_only=True, omit_defaults=True):
    attempt: Attempt
    queued_at: float
    admitted_at: float
    started_at: float | None = None
    finished_at: float | None = None
    ending: Ending | None = None  # None while its work may be alive.
    reason: str | None = None
    exit_code: int | None = None
    replica: str | None = None  # The one that failed first.
    usage: Usage = Usage()
    stopping: bool = False  # A runner began to stop it, so a failure is not its own.
    released: bool = False  # Its objects are deleted and its slot is returned.


class Event(Struct, frozen=True):
    id: int
    step: str | None  # None for the run itself.
    state: str
    reason: str | None
    attempt: int  # The number of the step's latest attempt, or 0.
    at: float


class CacheRecord(Struct, frozen=True, kw_only=True):
    entry: str
    run: str
    user: str
    workspace: str
    outputs: dict[str, Any]
    created_at: float
    settings: dict[str, Any]  # Enough to reach the entry's files after its run has been cleaned.
    helper_image: str | None = None
