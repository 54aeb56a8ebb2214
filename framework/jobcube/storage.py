"""How the configured storage and callback reach the steps that want them.

A template or step asks with `env: {JOBCUBE_USES: storage callback}`. It then gets the variables that the
notebook service's scripts know, unless it sets them itself, and credentials by reference only.
"""

import asyncio
import os
from typing import Any

from msgspec.structs import replace

from jobcube.config import Config
from jobcube.config.storage import StorageSettings
from jobcube.errors import needs_extra
from jobcube.workload import Ending, Outcome, SecretRef, Task, Workload

_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")


def uses(task: Task, service: str) -> bool:
    return service in task.env.get("JOBCUBE_USES", "").replace(",", " ").split()


def connect(task: Task, config: Config) -> Task:
    if "JOBCUBE_USES" not in task.env:
        return task
    local, storage, callback = config.backend == "local", config.storage, config.callback
    given = task.env.keys() | task.secrets.keys()
    env: dict[str, str] = {}
    secrets: dict[str, SecretRef] = {}
    program = task.program

    def refer(secret: str | None, key: str, optional: bool = False) -> None:
        # Locally a credential may also be in a profile. Naming its variable is what gets it masked.
        if secret or local:
            secrets[key] = SecretRef(secret or "", key, optional or local)

    if uses(task, "storage"):
        if storage:
            env["MINIO_BUCKET"] = storage.bucket
        if storage and storage.endpoint:
            env["MINIO_ENDPOINT"] = storage.endpoint
        if given.isdisjoint(_KEYS):
            for key in (*_KEYS, "AWS_SESSION_TOKEN"):
                refer(storage.secret if storage else None, key, optional=key not in _KEYS)
        if "MINIO_BUCKET" in {*env, *given}:
            program = replace(program, requires=(*program.requires, *program.requires_with_storage))
    if uses(task, "callback"):
        configured = callback if "CALLBACK_BASE_URL" not in given else None
        if configured:
            env["CALLBACK_BASE_URL"] = configured.url
        refer(configured.secret if configured else None, "CALLBACK_TOKEN")
    return replace(
        task,
        program=program,
        env={name: value for name, value in env.items() if name not in given} | task.env,
        secrets={name: secret for name, secret in secrets.items() if name not in given} | task.secrets,
    )


async def report(config: Config, workload: Workload, outcome: Outcome) -> str | None:
    """Post the attempt's result, unless the step itself did. Returns a note if the receiver never got it."""
    if not uses(workload.task, "callback") or outcome.ending is Ending.NEVER_STARTED:
        return None
    from jobcube.runtime.jobcube_launcher import Submission

    env = {**os.environ, **workload.env} if config.backend == "local" else dict(workload.env)
    # The runner reads no Secrets. Its own token goes to the configured receiver and to no other.
    if config.callback and env.get("CALLBACK_BASE_URL") == config.callback.url:
        env.setdefault("CALLBACK_TOKEN", os.environ.get("CALLBACK_TOKEN", ""))
    status = "COMPLETED" if outcome.ending is Ending.SUCCEEDED else "FAILED"
    lines = outcome.outputs.decode(errors="replace").splitlines()
    outputs = dict(line.partition("=")[::2] for line in lines)
    if outputs.get("callback") == status:
        return None
    try:
        await asyncio.to_thread(Submission(env).post, status, outputs.get("result_url"), outcome.reason)
    except OSError as error:
        return str(error)
    return None


def filesystem(settings: StorageSettings) -> Any:
    """The runner's own client, with the credentials of its environment."""
    with needs_extra("s3"):
        import s3fs

    return s3fs.S3FileSystem(endpoint_url=settings.endpoint, use_listings_cache=False)
