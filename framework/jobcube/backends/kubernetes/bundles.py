"""The files that travel to pods: in ConfigMaps where they fit, which costs no time at a pod's start."""

import base64
import gzip
import hashlib
import io
import re
import tarfile
from functools import cached_property
from pathlib import Path
from typing import IO

from msgspec import Struct

from jobcube import runtime
from jobcube.backends.base import RunInfo
from jobcube.backends.kubernetes.api import Object
from jobcube.errors import InvalidInput
from jobcube.units import describe_memory
from jobcube.workload import Program

WORKSPACE_SCRIPT = Path(__file__).with_name("workspace.sh")
_SCRIPTS = (*map(WORKSPACE_SCRIPT.with_name, ("pod.sh", "pod_storage.py")), WORKSPACE_SCRIPT, runtime.WRAPPER)
CONFIG_MAP_BYTES = 1000 * 1000  # The API server allows 1 MiB, names included.
MAX_FILES_BYTES = 1024**3
_WORTH_COMPRESSING = 8 * CONFIG_MAP_BYTES


class Bundle(Struct, frozen=True):
    """One ConfigMap, named after its content so that every runner of the run agrees on it."""

    name: str
    content: Object  # Its `data` and `binaryData`.
    source: Object  # Its entry in a projected volume.


class Bundles:
    def __init__(self, run: RunInfo) -> None:
        self._run = run
        self._programs: dict[str | None, Bundle] = {}

    def program(self, program: Program | None) -> Bundle:
        """The scripts that run a step, and the folder of its template if that has a launcher."""
        folder = program.folder if program and program.launcher else None
        if folder not in self._programs:
            paths = {script.name: script for script in _SCRIPTS}
            paths[f"lib/{runtime.LAUNCHER_LIBRARY.name}"] = runtime.LAUNCHER_LIBRARY
            for path in sorted(Path(folder).rglob("*")) if folder else ():
                relative = path.relative_to(folder or "")
                if path.is_file() and not {"__pycache__", ".git"} & set(relative.parts):
                    paths[f"template/{relative}"] = path
            if program and (size := sum(path.stat().st_size for path in paths.values())) > CONFIG_MAP_BYTES:
                raise InvalidInput(
                    f"the folder of the template '{program.template}' is too large to travel with the step "
                    f"({describe_memory(size)}, where {describe_memory(CONFIG_MAP_BYTES)} fit); "
                    "move its data into the image, a volume or the pipeline's files"
                )
            self._programs[folder] = self._bundle({name: path.read_bytes() for name, path in paths.items()})
        return self._programs[folder]

    @cached_property
    def files_size(self) -> int | None:
        """About the size of the archive of `files`. None when there are none."""
        paths = list(self._run.files.rglob("*")) if self._run.files else []
        sizes = [path.lstat().st_size for path in paths if not path.is_dir()]
        return sum(sizes) if paths else None

    @cached_property
    def files(self) -> Bundle | None:
        """None when there are no `files`, or too many: the runner then sends them to the pod that asks."""
        if self.files_size is None or self.files_size > _WORTH_COMPRESSING:
            return None
        self.pack_files(archive := io.BytesIO())
        packed = gzip.compress(archive.getvalue(), 6, mtime=0)
        return self._bundle({"files.tar.gz": packed}) if len(packed) <= CONFIG_MAP_BYTES else None

    def pack_files(self, target: IO[bytes]) -> None:
        with tarfile.open(fileobj=target, mode="w", format=tarfile.GNU_FORMAT) as archive:
            for path in sorted(self._run.files.iterdir()) if self._run.files else ():
                archive.add(path, path.name, filter=_for_any_user)

    def _bundle(self, files: dict[str, bytes]) -> Bundle:
        content: Object = {}
        items, digest = [], hashlib.sha256()
        for number, (path, data) in enumerate(files.items()):
            key = f"{number}-{re.sub('[^A-Za-z0-9.]+', '-', Path(path).name)[:100]}"
            items.append({"key": key, "path": path})
            digest.update(f"{path}\0{len(data)}\0".encode() + data)
            try:
                text = data.decode()
                content.setdefault("data", {})[key] = text
            except UnicodeDecodeError:
                content.setdefault("binaryData", {})[key] = base64.b64encode(data).decode()
        name = f"jc-{self._run.id}-{digest.hexdigest()[:12]}"
        return Bundle(name, content, {"configMap": {"name": name, "items": items}})


def _for_any_user(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    """The steps of one run may use images with different users, and each must be able to write."""
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    entry.mode = 0o777 if entry.mode & 0o100 else 0o666
    return entry
