"""How sizes, durations, GPUs and volumes are written.

Each parser takes text or a native value, and raises ValueError with a message for the user.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from jobcube.errors import suggest
from jobcube.resources import GpuRequest
from jobcube.workload import Volume

MIB = 2**20
MAX_GPUS = 1024  # Per replica.
VARIABLE_NAME = re.compile("[A-Za-z_][A-Za-z0-9_]*")

_NUMBER = r"(?:\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})"
_BYTES = {"Ti": 2**40, "T": 10**12, "Gi": 2**30, "G": 10**9, "Mi": MIB, "M": 10**6, "Ki": 2**10, "k": 10**3}
_BYTES_ANY_CASE = {unit.lower(): size for unit, size in _BYTES.items()}
_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_VENDORS = ("gpu", "nvidia", "amd", "npu", "dcu", "mlu", "xpu", "tpu")
_GPU_KEYS = ("count", "types", "min_memory", "memory", "memory_percent", "cores")
_VOLUME_KINDS: dict[str, Any] = {
    kind: kind for kind in ("pvc", "hostpath", "configmap", "secret", "memory", "nfs")
}
_CUBE_STUDIO_KINDS = {**_VOLUME_KINDS, "pvc-share": "pvc", "storage": "pvc"}


def _text(value: object, what: str) -> str:
    """Full-width brackets, commas and digits become their ASCII twins."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f"expected {what}")
    return unicodedata.normalize("NFKC", str(value)).strip()


def _upper_bound(text: str) -> str:
    """cube-studio writes `request~limit`, and uses the limit for both."""
    found = re.fullmatch(rf"{_NUMBER}\s*[A-Za-z]*\s*~\s*(.+)", text)
    return found[1] if found else text


def parse_cpu(value: object) -> float:
    """Cores, from `2`, `0.5` or `500m`."""
    text = _text(value, "a number of cores, such as 2 or 500m")
    found = re.fullmatch(rf"({_NUMBER})\s*(m?)", _upper_bound(text))
    if not found:
        raise ValueError(f"'{text}' is not a number of cores; write it like 2, 0.5 or 500m")
    cores = Decimal(found[1]) / (1000 if found[2] else 1)
    if cores < Decimal("0.001"):
        raise ValueError(f"a cpu of '{text}' is too small; the least is 1m, a thousandth of a core")
    return math.ceil(cores * 1000) / 1000


def parse_memory(value: object) -> int:
    """Bytes. As in Kubernetes, `4G` (or `4GB`) is decimal and `4Gi` is binary."""
    text = _text(value, "a size, such as 4G or 512Mi")
    found = re.fullmatch(rf"({_NUMBER})\s*([A-Za-z]*)", _upper_bound(text))
    if not found:
        raise ValueError(f"'{text}' is not a size; write it like 4G, 4Gi or 512Mi")
    number, unit = found.groups()
    if unit == "m":
        raise ValueError(
            f"a memory of '{text}' means thousandths of a byte to Kubernetes; write {number}M or {number}Mi"
        )
    if not unit and Decimal(number) < 4 * MIB:  # Anything larger can only be meant as bytes.
        raise ValueError(
            f"a memory of '{text}' has no unit, and would mean bytes; write {number}G or {number}M"
        )
    name = unit.lower().removesuffix("b")
    if name and name not in _BYTES_ANY_CASE:
        raise ValueError(f"'{text}' has the unknown unit '{unit}'; use M, Mi, G, Gi, T or Ti")
    size = math.ceil(Decimal(number) * _BYTES_ANY_CASE.get(name, 1))
    if not 0 < size < 2**62:
        raise ValueError(f"a memory of '{text}' is {'too large' if size else 'nothing'}; write it like 4G")
    return size


def parse_duration(value: object) -> float:
    """Seconds, from `90`, `500ms`, `2h` or `1h30m`."""
    text = _text(value, "a duration, such as 90s or 2h")
    part = rf"({_NUMBER})\s*(ms|[wdhms])\s*"
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not re.fullmatch(f"(?:{part})+", text):
        raise ValueError(f"'{text}' is not a duration; write it like 90s, 15m, 1h30m or 7d")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, text))


def parse_gpu(value: object) -> GpuRequest:
    """From a count, a cube-studio string (`1(V100)`, `0.5`, `10G,0.5`) or a mapping."""
    if isinstance(value, Mapping):
        return _gpu_from_mapping(value)
    text = _text(value, "a count of GPUs, a string such as 1(V100), or a mapping with count and types")
    found = re.fullmatch(rf"(?:([^,()]+),)?\s*(-?{_NUMBER})\s*(?:\(([^()]*)\))?", text)
    if not found:
        raise ValueError(f"'{text}' is not a GPU request; write it like 2, 1(V100), 0.5 or 10G,0.5")
    amount = Decimal(found[2])
    if amount < 0:
        raise ValueError(
            f"a gpu of '{text}' would use cards without reserving them; ask for a count or a share"
        )
    types = _names(found[3] or "")
    vendor = types[0].lower() if types and types[0].lower() in _VENDORS else None
    wanted: dict[str, Any] = {
        "types": types[1:] if vendor else types,
        "vendor": None if vendor in ("gpu", "nvidia") else vendor,
    }
    percent = math.ceil(amount * 100)
    if found[1]:
        if amount > 1:
            raise ValueError(f"in '{text}', the share of compute after the comma must be between 0 and 1")
        return GpuRequest(count=1, memory=parse_memory(found[1]), cores=percent, **wanted)
    if 0 < amount < 1:
        return GpuRequest(count=1, memory_percent=percent, cores=percent, **wanted)
    if amount != int(amount):
        raise ValueError(f"a gpu of '{text}' is neither whole cards nor a share (below 1) of one card")
    return GpuRequest(count=_whole(int(amount), "count", 0, MAX_GPUS), **wanted) if amount else GpuRequest()


SIZE_PARSERS: dict[str, Callable[[object], Any]] = {
    "cpu": parse_cpu,
    "memory": parse_memory,
    "gpu": parse_gpu,
}
SIZE_VARIABLES = {f"TASK_RESOURCE_{what.upper()}": what for what in SIZE_PARSERS}


def _names(value: object) -> tuple[str, ...]:
    listed = value if isinstance(value, list | tuple) else _text(value, "a list of GPU types").split(",")
    return tuple(dict.fromkeys(filter(None, (_text(name, "the name of a GPU type") for name in listed))))


def _whole(value: object, key: str, least: int, most: int) -> int:
    text = _text(value, f"a whole number for the gpu's {key}")
    found = re.fullmatch(r"(\d{1,9})(?:\.0*)?" + ("" if key == "count" else "%?"), text)
    if not found or not least <= int(found[1]) <= most:
        raise ValueError(f"the gpu's {key} must be a whole number from {least} to {most}, not '{text}'")
    return int(found[1])


def _gpu_from_mapping(written: Mapping[str, object]) -> GpuRequest:
    for key in written:
        if key not in _GPU_KEYS:
            raise ValueError(f"unknown key '{key}' in gpu{suggest(str(key), _GPU_KEYS)}")
    given = {key: value for key, value in written.items() if value is not None}
    if "memory" in given and "memory_percent" in given:
        raise ValueError(
            "gpu has both memory and memory_percent, and HAMi would silently ignore the second; keep one"
        )
    request = GpuRequest(
        count=_whole(given.get("count", 1), "count", 0, MAX_GPUS),
        types=_names(given.get("types", ())),
        min_memory=parse_memory(given["min_memory"]) if "min_memory" in given else None,
        memory=parse_memory(given["memory"]) if "memory" in given else None,
        memory_percent=_whole(given["memory_percent"], "memory_percent", 1, 100)
        if "memory_percent" in given
        else None,
        cores=_whole(given["cores"], "cores", 0, 100) if "cores" in given else None,
    )
    return request if request.count else GpuRequest()


def parse_volumes(value: object) -> tuple[Volume, ...]:
    """From one volume, a list of them, or cube-studio's string of several."""
    volumes: dict[str, Volume] = {}
    for entry in value if isinstance(value, list | tuple) else [value]:
        for part in filter(str.strip, re.split("[,;\n]", entry)) if isinstance(entry, str) else [entry]:
            volume = parse_volume(part)
            if volumes.setdefault(volume.path, volume) != volume:
                raise ValueError(f"two volumes are mounted at {volume.path}")
    return tuple(volumes.values())


def parse_volume(value: object, path: str | None = None) -> Volume:
    """From `data(pvc):/data` or `{pvc: data, path: /data}`. With `path` given, `data(pvc)` will do."""
    if isinstance(value, Mapping):
        return _volume_from_mapping(value)
    found = isinstance(value, str) and re.fullmatch(
        r"(.+?)[(\uff08]([\w-]+)[)\uff09](?:[:\uff1a](.+))?", value.strip()
    )
    if not found or not (found[3] or path):
        raise ValueError(f"'{value}' is not a volume; write it like data(pvc){'' if path else ':/data'}")
    source, kind = found[1].strip(), found[2].lower()
    if kind not in _CUBE_STUDIO_KINDS:
        raise ValueError(f"unknown kind of volume '{kind}'{suggest(kind, _CUBE_STUDIO_KINDS)}")
    if kind == "memory" and source.endswith(("G", "M")):
        source += "i"  # Only here does cube-studio count in powers of two.
    return _volume_from_mapping({_CUBE_STUDIO_KINDS[kind]: source, "path": found[3] or path})


def _volume_from_mapping(written: Mapping[str, object]) -> Volume:
    known = [*_VOLUME_KINDS, "path", "sub_path", "read_only"]
    for key, value in written.items():
        if key not in known:
            raise ValueError(f"unknown key '{key}' in a volume{suggest(str(key), known)}")
        if not isinstance(value, str | int | float):
            raise ValueError(f"a volume's {key} must be a single value")
    given = {key: str(value).strip() for key, value in written.items()}
    kinds = [key for key in given if key in _VOLUME_KINDS]
    if len(kinds) != 1 or not given[kinds[0]]:
        raise ValueError(f"a volume names exactly one of {', '.join(_VOLUME_KINDS)}")
    kind, source, path = kinds[0], given[kinds[0]], given.get("path", "").rstrip("/")
    sub_path, read_only = given.get("sub_path") or None, given.get("read_only", "false").lower()
    if not path.startswith("/"):
        raise ValueError(f"the volume '{source}' needs an absolute path to be mounted at, such as /data")
    if sub_path and (sub_path.startswith("/") or ".." in sub_path.split("/")):
        raise ValueError(f"the sub_path '{sub_path}' must be relative, and stay inside the volume")
    if read_only not in ("true", "false", "yes", "no"):
        raise ValueError(f"a volume's read_only is true or false, not '{read_only}'")
    if kind == "hostpath" and not source.startswith("/"):
        raise ValueError(f"the hostpath '{source}' must be absolute")
    if kind == "nfs" and "/" not in source[1:]:
        raise ValueError(
            f"the nfs volume '{source}' must be a server and a path, such as files.example/export"
        )
    if kind == "nfs":
        source = source.replace(":/", "/", 1)
    if kind == "memory":
        source = format_memory(parse_memory(source))
    return Volume(_VOLUME_KINDS[kind], source, path, sub_path, read_only in ("true", "yes"))


def format_cpu(cores: float) -> str:
    """Decimal cores, which both Kubernetes and cube-studio's launchers read."""
    return f"{cores:.3f}".rstrip("0").rstrip(".")


def format_memory(size: int) -> str:
    """The exact size as a Kubernetes quantity, in the largest unit that divides it."""
    return next(
        (f"{size // unit}{name}" for name, unit in _BYTES.items() if size and not size % unit), str(size)
    )


def describe_memory(size: float) -> str:
    """A size for people to read: exact where that is short, else rounded."""
    if size == int(size) and len(exact := format_memory(int(size))) <= 5:
        return exact
    name = next((name for name in ("Ti", "Gi", "Mi") if size >= _BYTES[name]), "Ki")
    return f"{size / _BYTES[name]:.1f}".removesuffix(".0") + name


def format_gpu(request: GpuRequest) -> str:
    """The nearest cube-studio string. It has no way to write `min_memory`, or a share of several cards."""
    amount = str(request.count)
    if request.count == 1 and request.memory:
        amount = f"{format_memory(request.memory)},{(request.cores or 0) / 100:g}"
    elif request.count == 1 and request.shared:
        amount = f"{(request.memory_percent or request.cores or 100) / 100:g}"
    names = [request.vendor, *request.types] if request.vendor else request.types
    return f"{amount}({','.join(names)})" if names else amount


def format_volume(volume: Volume, user: str) -> str:
    """As cube-studio's launchers read it: to them `(pvc)` means the user's own folder of the claim."""
    source, kind, path = volume.source, str(volume.kind), volume.path
    if kind == "pvc" and volume.sub_path == user and path.endswith(f"/{user}"):
        path = path.removesuffix(f"/{user}") or "/"
    elif kind == "pvc" and not volume.sub_path:
        kind = "pvc-share"
    elif kind == "memory":
        source = source.removesuffix("i")
    return f"{source}({kind}):{path}"


def format_duration(seconds: float) -> str:
    """The two largest units, such as `1h30m`. Below a minute, to the hundredth of a second."""
    if seconds < 60:
        return f"{round(seconds, 2 if seconds < 10 else 1):g}s"
    parts, left = list[str](), round(seconds)
    for unit in "dhms":
        count, left = divmod(left, int(_SECONDS[unit]))
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2])
