"""What makes one kind of step differ from another."""

from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from jobcube.workload import Role, Task


class Member(Struct, frozen=True):
    """One replica's view of its group.

    `index` and `rank` are text because an Indexed Job learns them only in the pod: that backend passes
    markers, and fills them in there.
    """

    role: str
    index: str
    rank: str
    peers: Mapping[str, Sequence[tuple[str, int]]]  # Host and port of every replica, by role.


class Operator(Struct, frozen=True):
    """The `kubeflow.org/v1` resource that runs a kind."""

    kind: str
    plural: str
    replica_specs: str
    container: str
    port_name: str
    port: int


class Kind(Struct, frozen=True):
    roles: Callable[[Task], tuple[Role, ...]]  # Raises InvalidInput for a group that cannot work.
    environment: Callable[[Task, Member], dict[str, str]] | None = None  # None: replicas need no peers.
    operator: Operator | None = None
