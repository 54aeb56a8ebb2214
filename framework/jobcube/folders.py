"""Every path under a state folder."""

import os
from pathlib import Path


class RunFolder:
    """The files of one run on the runner's machine."""

    def __init__(self, home: Path, run: str) -> None:
        self.root = home / "runs" / run
        self.workspace = self.root / "workspace"  # Local runs only.
        self.private_workspaces = self.root / "private"  # Local runs with `workspace: none` only.
        self.attempts = self.root / "attempts"  # Logs, and whatever else a backend keeps per attempt.
        self.owner_lock = self.root / "owner.lock"
        self.wake = self.root / "wake"
        self.runner_log = self.root / "runner.log"

    def inputs(self, version: int) -> Path:
        """The pipeline, `files/` and `job-template/` as submitted (version 1) or refreshed."""
        return self.root / f"inputs-{version}"

    def log(self, attempt: str, replica: str) -> Path:
        return self.attempts / f"{attempt}.{replica}.log"


def cache_folder(home: Path) -> Path:
    return home / "cache"


def state_home() -> Path:
    if home := os.environ.get("JOBCUBE_HOME"):
        return Path(home).expanduser().absolute()
    import platformdirs

    return platformdirs.user_data_path("jobcube")
