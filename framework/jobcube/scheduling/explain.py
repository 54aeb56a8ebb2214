"""Why won't this schedule? The verdict on a manifest file, from a snapshot or the live cluster."""

import re
import sys
from pathlib import Path

from msgspec.structs import replace

from jobcube import documents
from jobcube.config import Config
from jobcube.errors import InvalidInput, Problem
from jobcube.placement import checks, fit
from jobcube.placement.inventory import Cluster, read_snapshot
from jobcube.placement.manifests import KINDS, Pods, pods_of

MAX_SNAPSHOT_BYTES = 2**30


def read_manifest(path: str) -> list[object]:
    """Every document of a file, or of standard input for `-`."""
    data = (
        sys.stdin.buffer.read(documents.reader.MAX_BYTES + 1) if path == "-" else documents.read_bytes(path)
    )
    parts = re.split(rb"(?m)^(?=---\s)", data) if len(data) <= documents.reader.MAX_BYTES else [data]
    found, line = [], 0
    for part in parts:
        try:
            found.append(documents.to_data(documents.parse(part, path)))
        except InvalidInput as error:
            moved = (each._replace(line=each.line and each.line + line) for each in error.problems)
            raise InvalidInput(*moved) from error
        line += part.count(b"\n")
    return [document for document in found if document]


def _pods(path: str, manifests: list[object], namespace: str) -> list[Pods]:
    try:
        if pods := pods_of(manifests, namespace):
            return pods
    except InvalidInput as error:
        raise InvalidInput(Problem(str(error), path)) from error
    raise InvalidInput(Problem(f"creates no pod; expected a {KINDS}", path))


def load_snapshot(path: str) -> Cluster:
    try:
        if Path(path).stat().st_size > MAX_SNAPSHOT_BYTES:
            raise InvalidInput(Problem("is larger than the limit of 1 GiB", path))
        return read_snapshot(Path(path).read_bytes())
    except OSError as error:
        raise InvalidInput(Problem(f"cannot be read: {error.strerror}", path)) from error
    except ValueError as error:
        expected = "the output of `kubectl get nodes,pods -A -o json`, in UTF-8"
        raise InvalidInput(Problem(f"is not {expected}: {error}", path)) from error


def explain_snapshot(path: str, snapshot: str, namespace: str | None = None) -> fit.Verdict:
    pods = _pods(path, read_manifest(path), namespace or "default")
    try:
        return fit.explain(pods, load_snapshot(snapshot))
    except ValueError as error:  # Pods' quantities are read only where they matter.
        raise InvalidInput(Problem(str(error), snapshot)) from error


async def explain_live(path: str, config: Config) -> fit.Verdict:
    from jobcube.backends.kubernetes.client import Client
    from jobcube.scheduling.sites.kubernetes import view

    manifests = read_manifest(path)
    client = Client(config.kubernetes, patience=10)
    try:
        pods = _pods(path, manifests, client.namespace)
        namespace = pods[0].metadata.namespace
        cluster = await view.read_cluster(client, namespace)
        notes = []
        if not await view.read_pods(client, cluster, namespace):
            notes.append(f"note: only pods in {namespace} were counted, since you may not list the others")
        if cluster.has_hami and any(map(checks.wants_hami, pods)):
            cluster.webhook_works = await view.webhook_works(client, namespace)
            if cluster.webhook_works is None:
                notes.append(f"note: HAMi's webhook was not tried, since {namespace} refused a trial pod")
    finally:
        await client.close()
    verdict = fit.explain(pods, cluster)
    if cluster.nodes is None and verdict.verdict == "fits":
        raise InvalidInput(
            "the manifest has no mistake, but you may not list nodes; pass a --snapshot of them"
        )
    return replace(verdict, reasons=verdict.reasons + notes)


async def live_cluster(config: Config) -> Cluster:
    from jobcube.backends.kubernetes.client import Client
    from jobcube.scheduling.sites.kubernetes.view import read_cluster

    client = Client(config.kubernetes, patience=10)
    try:
        return await read_cluster(client)
    finally:
        await client.close()
