"""Is everything in place that runs depend on? Each check says what it found, or what to fix."""

import asyncio
import os
from pathlib import Path

from jobcube import queues
from jobcube.config import Config
from jobcube.errors import JobcubeError
from jobcube.scheduling.sites import Check, package_for

_S3_SECONDS = 10


def diagnose(config: Config, home: Path) -> list[Check]:
    """Nothing is created in the cluster or the bucket."""
    checks = [_state_folder(home)]
    name = "redis" if config.redis else "queues"
    try:
        address, warnings = queues.check_store(config, home)
        config = queues.effective_config(config, home)
        checks += [Check(name, "ok", address), *(Check(name, "warning", warning) for warning in warnings)]
    except JobcubeError as error:
        checks.append(Check(name, "failed", error.reason))
    checks.append(_bucket(config))
    if package := package_for(config.backend):
        checks += asyncio.run(package.diagnose(config))
    return checks


def _state_folder(home: Path) -> Check:
    existing = next(folder for folder in (home, *home.parents) if os.path.exists(folder))
    if existing.is_dir() and os.access(existing, os.W_OK | os.X_OK):
        return Check("state", "ok", str(home))
    return Check("state", "failed", f"{existing} is not a folder that you can write to; set JOBCUBE_HOME")


def _bucket(config: Config) -> Check:
    if (settings := config.storage) is None:
        return Check("storage", "skipped", "no S3 bucket is configured")
    from jobcube.storage import filesystem

    place = f"the bucket {settings.bucket} at {settings.endpoint or 'AWS'}"
    try:
        bucket = filesystem(settings)
        bucket.call_s3("list_objects_v2", Bucket=settings.bucket, MaxKeys=1, timeout=_S3_SECONDS)
    except Exception as error:  # s3fs, botocore and aiohttp share no narrower base.
        return Check("storage", "failed", f"cannot list {place}: {str(error) or 'it does not answer'}")
    return Check("storage", "ok", place)
