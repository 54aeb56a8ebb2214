"""Steps as Jobs on a Kubernetes cluster. Importing this package loads none of its parts."""

from pathlib import Path

from msgspec.structs import replace

from jobcube.backends.base import Backend, RunInfo
from jobcube.config import Config
from jobcube.workload import Attempt


def pin(config: Config) -> Config:
    from jobcube.backends.kubernetes.credentials import locate

    context, namespace = locate(config.kubernetes.context)
    settings = replace(config.kubernetes, context=context, namespace=config.kubernetes.namespace or namespace)
    return replace(config, kubernetes=settings)


def open_backend(config: Config, run: RunInfo) -> Backend:
    from jobcube.backends.kubernetes.backend import KubernetesBackend

    return KubernetesBackend(config, run)


async def has_ended(config: Config, home: Path, attempt: Attempt) -> bool:
    """Whether no pod of the attempt is alive, and none is still to come."""
    from jobcube.backends.kubernetes import cleanup, diagnosis, labels
    from jobcube.backends.kubernetes.api import JOBS, PODS
    from jobcube.backends.kubernetes.client import Client

    client, selector = Client(config.kubernetes), f"{labels.ATTEMPT}={attempt.name}"
    try:
        if attempt.kind == "service":
            from jobcube.backends.kubernetes import services

            return await services.has_ended(client, attempt)
        # Owners first: one that has finished by now has made every pod that it ever will.
        owners = await cleanup.find(
            client, filter(None, (JOBS, cleanup.operator_resource(attempt.kind))), selector
        )
        pods = await client.list(PODS, labels=selector)
    finally:
        await client.close()
    return all(map(diagnosis.has_ended, pods)) and all(
        diagnosis.owner_has_finished(owner) for _, owner in owners
    )
