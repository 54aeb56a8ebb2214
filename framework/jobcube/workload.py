"""The plain data that passes from a pipeline, through the engine, to a backend and back."""

import hashlib
import re
from enum import StrEnum
from functools import cached_property, lru_cache
from typing import Any, Literal

from msgspec import Struct

from jobcube.resources import Placement, Resources

MAX_OUTPUT_BYTES = 1024 * 1024
PLACEHOLDER = "<run-time: "  # In a preview, this begins each value that only the run will tell.


class SecretRef(Struct, frozen=True):
    """A key of a Kubernetes Secret. Locally, the variable that it is bound to is passed on instead."""

    name: str
    key: str
    optional: bool = False  # If it is absent, the variable is left unset.


class Volume(Struct, frozen=True):
    kind: Literal["pvc", "hostpath", "configmap", "secret", "memory", "nfs"]
    source: str
    path: str
    sub_path: str | None = None
    read_only: bool = False


class Program(Struct, frozen=True):
    """What a template runs: its launcher, else its command, else the entry point of its image."""

    template: str
    folder: str  # On the runner's machine. It travels with the step when there is a launcher.
    launcher: str | None = None  # "launcher.py" or "launcher.sh".
    command: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    requires_with_storage: tuple[str, ...] = ()  # Added to `requires` when the step has a bucket.


class Cache(Struct, frozen=True):
    paths: tuple[str, ...] = ()  # Relative to the workspace.
    key: str = ""
    ttl: float | None = None


class Task(Struct, frozen=True, kw_only=True):
    """One instance of a step with every expression evaluated and every argument checked."""

    kind: str = "job"
    program: Program
    args: dict[str, Any] = {}  # Typed, by name without dashes, defaults filled in.
    argv: tuple[str, ...] = ()
    env: dict[str, str] = {}  # The template's, the step's, and the values that shell commands refer to.
    secrets: dict[str, SecretRef] = {}
    image: str | None = None  # None means the configured default. Rewrites are the backend's job.
    resources: Resources = Resources()  # The step's request per replica, over the template's default.
    own_resources: Resources | None = None  # Kind `launcher` only: the size of its own container.
    workdir: str | None = None  # Absolute, or relative to the workspace.
    volumes: tuple[Volume, ...] = ()
    node_selector: dict[str, str] = {}
    image_pull_secrets: tuple[str, ...] = ()
    service_account: str | None = None
    pod: dict[str, Any] = {}
    install: bool = False
    queue: str | None = None
    priority: int = 0
    timeout: float | None = None
    retries: int = 0
    backoff: float = 1.0  # Seconds before the first retry. Each later one waits twice as long.
    cache: Cache | None = None


class Role(Struct, frozen=True):
    """Identical replicas. Roles are listed in rank order, so the first replica of the first has rank 0."""

    name: str  # Lower case: "main", "master", "worker", "ps".
    replicas: int = 1
    resources: Resources = Resources()
    decides: bool = True  # Whether the attempt must wait for these to succeed.


class Replica(Struct, frozen=True):
    role: Role
    index: int
    rank: int

    @property
    def name(self) -> str:
        return "main" if self.role.name == "main" else f"{self.role.name}-{self.index}"


@lru_cache(maxsize=1024)
def _label(step: str) -> str:
    words = re.sub("[^a-z0-9]+", "-", step.lower()).strip("-")[:18].rstrip("-") or "step"
    return f"{words}-{hashlib.sha256(step.encode()).hexdigest()[:8]}"


class Attempt(Struct, frozen=True, kw_only=True, dict=True):
    """One try at one step instance. It is stored before it starts, and is all that an adopter needs."""

    run: str
    step: str  # The instance's name, such as "train[0]".
    number: int  # From 1, and never reused within a run.
    kind: str = "job"
    roles: tuple[Role, ...] = (Role("main"),)
    timeout: float | None = None
    placement: Placement = Placement()
    service: str | None = None  # The name of the service that it deploys.
    handle: str | None = None  # Whatever the backend passed to `Observer.created`.

    @cached_property
    def name(self) -> str:
        """Unique, a DNS-1035 label, and at most 48 characters, which leaves room for replica suffixes."""
        return f"jc-{self.run}-{_label(self.step)}-{self.number}"

    @cached_property
    def replicas(self) -> list[Replica]:
        members = [(role, index) for role in self.roles for index in range(role.replicas)]
        return [Replica(role, index, rank) for rank, (role, index) in enumerate(members)]


class Workload(Struct, frozen=True, kw_only=True):
    """Everything that a backend needs to start an attempt."""

    attempt: Attempt
    task: Task
    env: dict[str, str]  # The task's env, plus the JOBCUBE_* and KFJ_* variables that all replicas share.
    step_dir: str  # Relative to the workspace.
    fresh: bool = False  # What is in `step_dir` came from other inputs: move it aside first.
    masked: tuple[str, ...] = ()  # Variables of `env` that are masked in logs, as secrets are.


class FileEntry(Struct, frozen=True):
    """One name in a folder of the workspace."""

    name: str
    kind: Literal["file", "folder", "link"]
    size: int | None = None  # Of a file, in bytes.


class Ending(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"  # Uses up a retry. Timeouts and OOM kills end this way too.
    REFUSED = "refused"  # Could not start, and would not on another try: a bad image, a missing Secret.
    DISRUPTED = "disrupted"  # Evicted, deleted or lost through no fault of the step's.
    STOPPED = "stopped"  # By `Backend.stop`.
    NEVER_STARTED = "never_started"  # An adopter found that the runner died before creating anything.


class Usage(Struct, frozen=True):
    """The largest figures of any one replica."""

    peak_memory: int | None = None  # Bytes.
    cpu_seconds: float | None = None


class Outcome(Struct, frozen=True):
    ending: Ending
    reason: str | None = None  # Plain words, for every ending but success.
    exit_code: int | None = None
    replica: str | None = None  # The one that failed first.
    outputs: bytes = b""  # The whole of rank 0's $JOBCUBE_OUTPUTS.
    usage: Usage = Usage()
    started_at: float | None = None  # Seconds since the epoch, where the backend knows better than "now".
    finished_at: float | None = None
