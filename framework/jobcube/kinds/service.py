"""A step that succeeds once it answers, and goes on serving after its run."""

import re

from msgspec import Struct
from msgspec.structs import replace

from jobcube.errors import InvalidInput
from jobcube.kinds.base import Kind, argument, count
from jobcube.workload import PLACEHOLDER, Role, Task

NAME = re.compile("[a-z]([a-z0-9-]{0,48}[a-z0-9])?")
UNNAMED = "named-at-run-time"


class Serving(Struct, frozen=True, kw_only=True):
    """The arguments that jobcube itself reads. A template of this kind may declare any of them."""

    name: str
    port: int
    health_path: str | None
    replicas: int
    max_replicas: int
    replace_in_place: bool
    knative: bool
    concurrency: int
    scale_down_delay: str


def default_name(template: str) -> str:
    return re.sub("[^a-z0-9]+", "-", template.lower()).lstrip("-0123456789")[:50].rstrip("-") or "service"


def serving(task: Task) -> Serving:
    """Raises InvalidInput for arguments that cannot work together."""
    name = str(task.args.get("name", default_name(task.program.template)))
    name = UNNAMED if PLACEHOLDER in name else name
    if not NAME.fullmatch(name):
        raise InvalidInput(f"'{name}' cannot name a service; use up to 50 lower-case letters, digits and '-'")
    port = str(argument(task, "port", 8080))
    if not re.fullmatch("[0-9]{1,5}", port) or not 0 < int(port) < 65536:
        raise InvalidInput(f"argument 'port' must be a whole number from 1 to 65535, not '{port}'")
    path = argument(task, "health_path", None)
    if path and not re.fullmatch("/[!-~]*", str(path)):
        raise InvalidInput(f"argument 'health_path' must be the path of a URL, such as /health, not '{path}'")
    knative, in_place = (argument(task, flag, False) is True for flag in ("knative", "replace_in_place"))
    decided = PLACEHOLDER not in str(task.args.get("knative"))
    replicas = count(task, "replicas", default=1, least=1 if decided and not knative else 0)
    most = count(task, "max_replicas", default=max(replicas, 1), least=max(replicas, 1))
    if decided and not knative and most != replicas:
        raise InvalidInput("only Knative scales a service: set 'knative: true', or leave out 'max_replicas'")
    if knative and in_place:
        raise InvalidInput("Knative cannot replace in place; to free its room first, delete the service")
    return Serving(
        name=name,
        port=int(port),
        health_path=path or None,
        replicas=replicas,
        max_replicas=most,
        replace_in_place=in_place,
        knative=knative,
        concurrency=count(task, "concurrency", default=40),
        scale_down_delay=str(argument(task, "scale_down_delay", "40s")),
    )


def prepared(task: Task, backend: str) -> Task:
    """The task as it runs. It is never cached, since a stored result cannot tell whether it still serves."""
    program, wanted = task.program, serving(task)
    if program.template == "deploy-service" and "command" not in task.args:
        task = replace(task, program=replace(program, launcher=None), argv=())
    elif not (program.launcher or program.command):
        task = replace(task, argv=())
    if backend == "local":
        single = {"replicas": 1, "max_replicas": 1, "knative": False}
        task = replace(task, args=task.args | {key: single[key] for key in single.keys() & task.args.keys()})
    return replace(task, cache=None, env=task.env | {"PORT": str(wanted.port)})


def _roles(task: Task) -> tuple[Role, ...]:
    most = serving(task).max_replicas
    return (Role("main" if most == 1 else "replica", most, task.resources),)


KIND = Kind(roles=_roles)
