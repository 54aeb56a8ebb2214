"""What makes one kind of step differ from another."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from jobcube.errors import InvalidInput
from jobcube.workload import PLACEHOLDER, Role, Task

MAX_COUNT = 1024  # Replicas of a role, or processes of a replica.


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
    replica_types: dict[str, str]  # The operator's spelling of each role.
    container: str
    port_name: str
    port: int
    spec: Callable[[Task], dict[str, Any]]  # Fields that only this kind has.
    awaited_role: str | None = None  # The operator holds the other roles back until this one resolves.


class Kind(Struct, frozen=True):
    roles: Callable[[Task], tuple[Role, ...]]  # Raises InvalidInput for a group that cannot work.
    environment: Callable[[Task, Member], dict[str, str]] | None = None  # None: replicas need no peers.
    operator: Operator | None = None


def argument(task: Task, name: str, default: Any) -> Any:
    """A preview takes the default for what only the run will tell."""
    value = task.args.get(name, default)
    return default if PLACEHOLDER in str(value) else value


def count(task: Task, name: str, *, default: int, least: int = 1) -> int:
    """An argument that counts something. cube-studio's schemas type these as text."""
    value = str(argument(task, name, default))
    if not value.isdecimal() or len(value) > 9 or not least <= int(value) <= MAX_COUNT:
        raise InvalidInput(
            f"argument '{name}' must be a whole number from {least} to {MAX_COUNT}, not '{value}'"
        )
    return int(value)
