"""Every path under a state folder, and where settings are."""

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
        return Path(self.log_name(attempt, replica))

    def log_name(self, attempt: str, replica: str) -> str:
        """For code that runs for every step, where building a Path shows."""
        return f"{self.attempts}/{attempt}.{replica}.log"


class ServerFolder:
    """What `jobcube serve` keeps beside the runs. It is owned and woken as a run's folder is."""

    def __init__(self, home: Path) -> None:
        self.root = home / "server"
        self.owner_lock = self.root / "owner.lock"
        self.wake = self.root / "wake"
        self.key = self.root / "key"  # Signs callback tokens.
        self.scratch = self.root / "scratch"  # Uploads and downloads on their way.
        self.schedules = self.root / "schedules"


def cache_folder(home: Path) -> Path:
    return home / "cache"


def state_home() -> Path:
    if home := os.environ.get("JOBCUBE_HOME"):
        return Path(home).expanduser().absolute()
    import platformdirs

    return platformdirs.user_data_path("jobcube")


def config_files(path: str | Path | None = None) -> list[Path]:
    """The files that apply, weakest first. One that was asked for by name is listed even if it is missing."""
    import platformdirs

    usual = (
        platformdirs.site_config_path("jobcube") / "config.yaml",
        platformdirs.user_config_path("jobcube") / "config.yaml",
        Path("jobcube.yaml"),
    )
    named = (os.environ.get("JOBCUBE_CONFIG"), path)
    files = [*filter(os.path.exists, usual), *(Path(os.path.expanduser(name)) for name in named if name)]
    return list(reversed({os.path.abspath(file): file for file in reversed(files)}.values()))
