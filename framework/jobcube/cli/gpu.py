"""`jobcube gpu`: the catalogue of GPU types, and whether a manifest fits."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from jobcube.cli.options import (
    config_option,
    current_config,
    current_server,
    json_option,
    name_value_pairs,
    print_json,
    print_result,
    print_table,
    server_option,
)
from jobcube.folders import state_home
from jobcube.units import describe_memory

if TYPE_CHECKING:
    from jobcube.remote.admin import RemoteTypes
    from jobcube.scheduling.catalogue import NamedType

_HEADLINES = {
    "fits": "fits: it can start now",
    "wait": "wait: it fits once other pods have ended",
    "never": "never: it cannot run on this cluster as it is",
}

snapshot_option = click.option(
    "--snapshot",
    metavar="FILE",
    help="Use this output of `kubectl get nodes,pods -A -o json`, not the cluster.",
)


@click.group()
def gpu() -> None:
    """Manage GPU types, and explain whether a pod fits."""


def subcommand(name: str) -> Callable[[Callable[..., None]], click.Command]:
    return lambda function: gpu.command(name)(config_option(json_option(function)))


class LocalTypes:
    """What `RemoteTypes` does, on this machine."""

    def __init__(self) -> None:
        from jobcube.scheduling import catalogue

        place = current_config(), state_home()
        self.list_types = partial(catalogue.list_types, *place)
        self.put_type = partial(catalogue.put_type, *place)
        self.set_enabled = partial(catalogue.set_enabled, *place)
        self.remove_type = partial(catalogue.remove_type, *place)


def _types() -> LocalTypes | RemoteTypes:
    if server := current_server():
        from jobcube.remote.admin import RemoteTypes

        return RemoteTypes(server)
    return LocalTypes()


def _report(as_json: bool, changed: NamedType, done: str) -> None:
    print_result(as_json, changed, f"{done} {changed.name}")


def _of(used: float, limit: int | None) -> str:
    return f"{used:g}" if limit is None else f"{used:g}/{limit}"


@subcommand("list")
@server_option
def list_types(as_json: bool) -> None:
    """List the types, with their use and limits."""
    types = _types().list_types()
    if as_json:
        print_json(types)
    elif not types:
        click.echo("No GPU types are set, so steps choose among all cards. See `jobcube gpu discover`.")
    else:
        rows = [
            (
                each.name,
                ",".join(each.aliases) or None,
                each.memory and describe_memory(each.memory),
                each.queue,
                _of(each.steps, each.max_concurrent),
                _of(each.gpus, each.max_gpus),
                each.waiting,
                "enabled" if each.enabled else "disabled",
            )
            for each in types
        ]
        print_table(("TYPE", "ALIASES", "MEMORY", "QUEUE", "STEPS", "GPUS", "WAITING", "STATE"), rows)


def _toleration(text: str) -> dict[str, str]:
    """Written as `kubectl taint` writes a taint."""
    taint, _, effect = text.partition(":")
    key, _, value = taint.partition("=")
    fields = {"key": key, "operator": "Equal" if value else "Exists", "value": value, "effect": effect}
    return {name: value for name, value in fields.items() if value}


@subcommand("add")
@server_option
@click.argument("name")
@click.option("--alias", "aliases", multiple=True, help="Another name for it.")
@click.option("--memory", metavar="SIZE", help="Of one card, such as 16Gi.")
@click.option("--queue", help="Where its steps wait.")
@click.option("--max-concurrent", metavar="N", help="Steps at once, or `none`.")
@click.option("--max-gpus", metavar="N", help="Cards at once, or `none`.")
@click.option(
    "--selector",
    "--node-selector",
    "node_selector",
    multiple=True,
    metavar="KEY=VALUE",
    callback=name_value_pairs,
    help="A label of its nodes.",
)
@click.option(
    "--toleration", "tolerations", multiple=True, metavar="KEY[=VALUE][:EFFECT]", help="A taint of its nodes."
)
@click.option("--runtime-class", help="The RuntimeClass of its pods.")
@click.option("--resource-name", help="Default: nvidia.com/gpu.")
@click.option("--overlay", metavar="FILE", help="A patch on its workloads.")
@click.option("--scales-from-zero/--no-scales-from-zero", default=None, help="Its nodes appear on demand.")
def add(name: str, as_json: bool, **options: Any) -> None:
    """Add a type, or change the given settings of one."""
    from jobcube import documents

    fields = {key: value for key, value in options.items() if value not in (None, (), {})}
    fields |= {key: None for key in ("max_concurrent", "max_gpus") if fields.get(key) == "none"}
    if "tolerations" in fields:
        fields["tolerations"] = list(map(_toleration, fields["tolerations"]))
    if "overlay" in fields:
        fields["overlay"] = documents.read(fields["overlay"])
    _report(as_json, _types().put_type(name, fields), "saved")


@subcommand("remove")
@server_option
@click.argument("name")
def remove(name: str, as_json: bool) -> None:
    """Remove a type. Steps that hold it run on."""
    _report(as_json, _types().remove_type(name), "removed")


@subcommand("enable")
@server_option
@click.argument("name")
def enable(name: str, as_json: bool) -> None:
    """Let steps start on a type again."""
    _report(as_json, _types().set_enabled(name, True), "enabled")


@subcommand("disable")
@server_option
@click.argument("name")
def disable(name: str, as_json: bool) -> None:
    """Start no more steps on a type."""
    _report(as_json, _types().set_enabled(name, False), "disabled")


@subcommand("discover")
@server_option
@snapshot_option
@click.option("--dry-run", is_flag=True, help="Show what would be added.")
def discover(snapshot: str | None, dry_run: bool, as_json: bool) -> None:
    """Add a type for each model of card in the cluster."""
    import asyncio

    from jobcube.scheduling import catalogue, explain

    config, types = current_config(), _types()
    if isinstance(types, LocalTypes):
        cluster = explain.load_snapshot(snapshot) if snapshot else asyncio.run(explain.live_cluster(config))
        found = catalogue.discover_types(config, state_home(), cluster, store=not dry_run)
    elif snapshot:
        raise click.UsageError("a server looks at its own cluster, so it takes no --snapshot")
    else:
        found = types.discover_types(store=not dry_run)
    if as_json:
        print_json(found)
    elif not found:
        click.echo("No node has a GPU.")
    else:
        rows = [
            (
                each.name,
                each.cards,
                each.memory and describe_memory(each.memory),
                each.outcome,
            )
            for each in found
        ]
        print_table(("TYPE", "CARDS", "MEMORY", "OUTCOME"), rows)


@subcommand("explain")
@click.argument("manifest")
@snapshot_option
def explain_manifest(manifest: str, snapshot: str | None, as_json: bool) -> None:
    """Say whether MANIFEST (a file, or - for stdin) fits now, must wait or can never run, and why."""
    from jobcube.scheduling import explain

    config = current_config()
    if snapshot:
        verdict = explain.explain_snapshot(manifest, snapshot, config.kubernetes.namespace)
    else:
        import asyncio

        verdict = asyncio.run(explain.explain_live(manifest, config))
    if as_json:
        print_json(verdict)
        return
    from jobcube.placement.fit import name_some

    click.echo(_HEADLINES[verdict.verdict] + (f" on {name_some(verdict.nodes)}" if verdict.nodes else ""))
    for reason in verdict.reasons:
        click.echo(f"  {reason}")
