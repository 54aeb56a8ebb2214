"""The settings that a run keeps, so that it can be resumed, cancelled or cleaned from any folder."""

from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import asdict, replace

from jobcube.config import Config


def to_stored(config: Config) -> dict[str, Any]:
    config = replace(config, server=None, token=None, serve=Config().serve)
    if config.redis:
        url = urlsplit(config.redis)
        options = "&".join(pair for pair in url.query.split("&") if not pair.startswith("password="))
        address = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
        config = replace(config, redis=f"{address}?{options}" if options else address)
    return _chosen(msgspec.to_builtins(config), msgspec.to_builtins(Config()))


def from_stored(stored: dict[str, Any], current: Config) -> Config:
    """What is set now wins over what was set then, except for where the run's work lives."""
    then = msgspec.convert(stored, Config)
    cluster = replace(
        _overlay(then.kubernetes, current.kubernetes),
        context=then.kubernetes.context,
        namespace=then.kubernetes.namespace,
        workspace=then.kubernetes.workspace,
    )
    return replace(_overlay(then, current), backend=then.backend, kubernetes=cluster)


def _overlay[Section: msgspec.Struct](then: Section, now: Section) -> Section:
    return replace(then, **_chosen(asdict(now), asdict(type(now)())))


def _chosen(values: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value != defaults.get(key)}
