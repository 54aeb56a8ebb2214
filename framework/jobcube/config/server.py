"""The `serve` section: how `jobcube serve` behaves. Runs never store it."""

from typing import Annotated

from msgspec import Meta, Struct

from jobcube.config.fields import Duration, Memory, Url
from jobcube.documents import Parse, about
from jobcube.units import parse_cpu

Cores = Annotated[float, Parse(parse_cpu, {"type": ["string", "number"]})]
Names = Annotated[tuple[str, ...], about("Those allowed. {user} stands for the run's user.")]


class Policy(Struct, frozen=True, kw_only=True):
    """What submitted steps may use. The ceilings on size are for one pod."""

    registries: Annotated[tuple[str, ...], about("Hosts, or hosts with a path.")] = ("docker.io",)
    secrets: Names = ()
    config_maps: Names = ()
    claims: Names = ()
    service_accounts: Names = ()
    queues: Names = ()
    capabilities: Names = ()
    default_cpu: Cores = 1.0
    default_memory: Memory = 2 * 1024**3
    max_cpu: Cores = 32.0
    max_memory: Memory = 256 * 1024**3
    max_gpus: Annotated[int, Meta(ge=0)] = 8
    max_replicas: Annotated[int, Meta(ge=1)] = 64
    max_priority: int = 0


class ServeSettings(Struct, frozen=True, kw_only=True):
    host: Annotated[str, about("The address to listen on.")] = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8000
    url: Annotated[Url | None, about("Where pods reach the server, for callbacks.")] = None
    max_upload: Annotated[Memory, about("Of one submission, packed or unpacked.")] = 256 * 1024**2
    retention: Annotated[Duration | None, about("How long finished runs are kept.")] = None
    webhook: Annotated[Url | None, about("Each finished run is posted here.")] = None
    allowed_hosts: Annotated[
        tuple[str, ...],
        about("HOST or HOST:PORT, for the callbacks and webhooks that users name."),
    ] = ()
    policy: Policy = Policy()
