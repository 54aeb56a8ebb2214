"""TensorFlow: workers, and optionally a chief, parameter servers and an evaluator."""

import json

from msgspec.structs import replace

from jobcube import units
from jobcube.errors import InvalidInput
from jobcube.kinds.base import Kind, Member, Operator, argument, count
from jobcube.resources import GpuRequest, Resources
from jobcube.workload import Role, Task


def roles(task: Task) -> tuple[Role, ...]:
    chiefs, evaluators = (int(argument(task, name, False) is True) for name in ("chief", "evaluator"))
    servers = count(task, "num_ps", default=0, least=0)
    without_gpus = replace(task.resources, gpu=GpuRequest())
    # Under a chief and parameter servers, workers only serve the chief's requests, and never end.
    group = (
        Role("chief", chiefs, _size(task, "chief", task.resources)),
        Role("worker", count(task, "num_worker", default=1), task.resources, not (chiefs and servers)),
        Role("ps", servers, _size(task, "ps", without_gpus), decides=False),
        Role("evaluator", evaluators, _size(task, "evaluator", task.resources), decides=False),
    )
    return tuple(role for role in group if role.replicas)


def _size(task: Task, role: str, default: Resources) -> Resources:
    written = argument(task, f"{role}_resources", {})
    try:
        return replace(
            default,
            **{key: parse(written[key]) for key, parse in units.SIZE_PARSERS.items() if key in written},
        )
    except ValueError as error:
        raise InvalidInput(f"argument '{role}_resources': {error}") from None


def environment(task: Task, member: Member) -> dict[str, str]:
    """As with the Training Operator, a lone replica gets no TF_CONFIG."""
    if sum(map(len, member.peers.values())) == 1:
        return {}
    cluster = {role: [f"{host}:{port}" for host, port in peers] for role, peers in member.peers.items()}
    addresses = json.dumps(cluster, separators=(",", ":"), sort_keys=True)
    own = f'{{"type":"{member.role}","index":{member.index}}}'  # The index may be a marker, not yet JSON.
    return {"TF_CONFIG": f'{{"cluster":{addresses},"task":{own},"environment":"cloud"}}'}


KIND = Kind(
    roles,
    environment,
    Operator(
        kind="TFJob",
        plural="tfjobs",
        replica_specs="tfReplicaSpecs",
        replica_types={"chief": "Chief", "worker": "Worker", "ps": "PS", "evaluator": "Evaluator"},
        container="tensorflow",
        port_name="tfjob-port",
        port=2222,
        spec=lambda task: {"successPolicy": "AllWorkers"},
    ),
)
