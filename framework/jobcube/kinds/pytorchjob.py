"""PyTorch: a master and workers, each a node of one process group."""

from jobcube.kinds.base import Kind, Member, Operator, count
from jobcube.workload import Role, Task


def roles(task: Task) -> tuple[Role, ...]:
    nodes = count(task, "num_worker", default=1)
    master = Role("master", resources=task.resources)
    return (master, Role("worker", nodes - 1, task.resources)) if nodes > 1 else (master,)


def processes_per_node(task: Task) -> int:
    return count(task, "nproc_per_node", default=max(task.resources.gpu.count, 1))


def environment(task: Task, member: Member) -> dict[str, str]:
    """As with the Training Operator, RANK counts nodes while WORLD_SIZE counts processes."""
    host, port = member.peers["master"][0]
    nodes, processes = sum(map(len, member.peers.values())), processes_per_node(task)
    return {
        "PYTHONUNBUFFERED": "1",
        "MASTER_ADDR": host,
        "MASTER_PORT": str(port),
        "RANK": member.rank,
        "WORLD_SIZE": str(nodes * processes),
        "PET_MASTER_ADDR": host,
        "PET_MASTER_PORT": str(port),
        "PET_NODE_RANK": member.rank,
        "PET_NNODES": str(nodes),
        "PET_NPROC_PER_NODE": str(processes),
    }


KIND = Kind(
    roles,
    environment,
    Operator(
        kind="PyTorchJob",
        plural="pytorchjobs",
        replica_specs="pytorchReplicaSpecs",
        replica_types={"master": "Master", "worker": "Worker"},
        container="pytorch",
        port_name="pytorchjob-port",
        port=23456,
        spec=lambda task: {"nprocPerNode": str(processes_per_node(task))},
        awaited_role="master",
    ),
)
