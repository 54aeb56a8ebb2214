"""Patches on manifests, merged as `kubectl patch` merges them on a pod."""

from typing import Any

import msgspec
from msgspec import Struct

from jobcube.errors import InvalidInput

# Lists whose entries are matched by a key. Any other list is replaced, except that tolerations add up.
_MATCHED_BY = {
    "containers": "name",
    "initContainers": "name",
    "env": "name",
    "volumes": "name",
    "imagePullSecrets": "name",
    "resourceClaims": "name",
    "volumeMounts": "mountPath",
    "ports": "containerPort",
    "hostAliases": "ip",
}
# These hold one of several sources, so merging two entries would make an invalid one.
_REPLACED_WHOLE = ("env", "volumes", "volumeMounts")


def merged(base: Any, patch: Any, field: str = "") -> Any:
    """`base` with `patch` over it, changing neither. Null removes a key, and `$patch: delete` an entry."""
    if isinstance(patch, dict):
        result = dict(base) if isinstance(base, dict) and patch.get("$patch") != "replace" else {}
        for key, value in patch.items():
            if value is None:
                result.pop(key, None)
            elif key != "$patch":
                result[key] = merged(result.get(key), value, key)
        return result
    if not isinstance(patch, list):
        return patch
    entries = list(base) if isinstance(base, list) else []
    if field == "tolerations":
        return entries + [entry for entry in patch if entry not in entries]
    key = _MATCHED_BY.get(field)
    if not key or not all(isinstance(entry, dict) and key in entry for entry in (*entries, *patch)):
        return patch
    for entry in patch:
        at = next((at for at, old in enumerate(entries) if old[key] == entry[key]), len(entries))
        old = entries[at] if at < len(entries) and field not in _REPLACED_WHOLE else None
        entries[at : at + 1] = [] if entry.get("$patch") == "delete" else [merged(old, entry)]
    return entries


class _Named(Struct):
    name: str


class _Container(Struct):
    image: str = ""
    env: list[_Named] = []
    ports: list[dict[str, Any]] = []


class _Pod(Struct, rename="camel"):
    containers: list[_Container] = []
    init_containers: list[_Container] = []
    volumes: list[_Named] = []
    termination_grace_period_seconds: int = 0


def check_shape(spec: dict[str, Any]) -> None:
    """Of the parts of a patched pod that jobcube goes on to read. The API server judges the rest."""
    try:
        msgspec.convert(spec, _Pod)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"a pod patch is malformed: {error}") from error
