"""Job templates and pipelines that run unchanged on a laptop and on a shared GPU cluster."""

from typing import TYPE_CHECKING

from jobcube.errors import InvalidInput, JobcubeError

if TYPE_CHECKING:
    from jobcube.api import Pipeline, RunReport, cancel, download, load, logs, resume, run, status

__all__ = [
    "InvalidInput",
    "JobcubeError",
    "Pipeline",
    "RunReport",
    "cancel",
    "download",
    "load",
    "logs",
    "resume",
    "run",
    "status",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        # On first use, because the command line imports this package too and must start quickly.
        if name in __all__:
            from jobcube import api

            return getattr(api, name)
        raise AttributeError(f"module 'jobcube' has no attribute '{name}'")
