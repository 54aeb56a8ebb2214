"""What the engine asks of a backend. One instance serves one run."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

from msgspec import Struct

from jobcube.workload import Attempt, FileEntry, Outcome, Workload

Manifest = dict[str, Any]


class RunInfo(Struct, frozen=True, kw_only=True):
    id: str  # Ten lower-case letters and digits.
    pipeline: str
    user: str
    home: Path
    files: Path | None = None  # The frozen snapshot of the pipeline's `files`. It may be an empty folder.
    private_workspaces: bool = False  # The pipeline says `workspace: none`.
    secret_names: frozenset[str] = frozenset()  # The variables that any step of the run calls secret.
    # Sees each finished manifest of a step last, and raises InvalidInput to refuse it.
    policy: Callable[[Manifest], None] | None = None


class Observer(Protocol):
    """How a backend reports progress. Call it on the event loop's thread."""

    def created(self, handle: str) -> None:
        """Store what an adopter needs to recognise this very work, such as an object's UID."""

    def pending(self, reason: str) -> None: ...

    def running(self, reason: str | None = None) -> None:
        """A reason explains an unusual wait while running, such as a node that stopped answering."""


class Files(Protocol):
    """A run's workspace and its user's cache. `image` is one that its steps use, for any helper container."""

    async def seed(self, image: str | None) -> None:
        """Copy `files` over the workspace. Called before the first attempt and after a refresh."""

    async def save_cache(self, entry: str, paths: Sequence[str], image: str | None) -> None:
        """Copy workspace paths into a cache entry. A missing path raises JobcubeError."""

    async def restore_cache(self, entry: str, paths: Sequence[str], image: str | None) -> bool:
        """Replace the paths with copies of those saved, in order. False if the entry is gone."""

    async def drop_cache(self, entries: Sequence[str], image: str | None) -> None: ...

    async def download(self, path: str, target: Path, image: str | None) -> None:
        """Copy a workspace file or folder ("." for all) to `target / path`. No link leads outside."""

    async def list_files(self, path: str, image: str | None) -> list[FileEntry]:
        """What one folder of the workspace holds, in any order. No link leads outside."""

    async def delete(self, image: str | None) -> None: ...


class Backend(Protocol):
    """Constructing one does no I/O, so `render` works with no cluster.

    Cancelling the asyncio task in `run` or `adopt` only stops watching: the work goes on.
    """

    workspace: str  # The path at which steps see it.
    default_parallelism: int
    has_nodes: bool  # Then even a step without GPUs may fit nowhere, and its site must judge it.

    @property
    def files(self) -> Files: ...

    def render(self, workload: Workload) -> list[Manifest]:
        """The objects that `run` would create."""

    async def check(self, workloads: Sequence[Workload]) -> list[tuple[str | None, str]]:
        """(step, mistake) for all that is known to stop these previews from running. Creates nothing."""

    async def run(self, workload: Workload, observer: Observer) -> Outcome:
        """Start an attempt, and return once all its processes have ended and its logs are saved."""

    async def adopt(self, attempt: Attempt, observer: Observer) -> Outcome:
        """Like `run`, for an attempt that an earlier runner may have started. Starts nothing."""

    def stop(self, attempt: Attempt) -> None:
        """Make the `run` or `adopt` under way end the attempt (TERM, then KILL). Harmless twice."""

    async def release(self, attempt: Attempt) -> None:
        """Delete what is left of an attempt whose outcome is stored, and wait until it is gone."""

    async def sweep(self) -> None:
        """End and delete all that the run still owns, except its workspace and services."""

    async def close(self) -> None:
        """Drop connections and watches, and touch no work."""
