"""`files`: what the workspace starts with."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from jobcube.documents import Decoder
from jobcube.errors import suggest
from jobcube.pipelines.keys import STEP_FOLDERS


def find_files(nodes: Iterable[Any], base: Path, decoder: Decoder) -> tuple[str, ...]:
    found: list[str] = []
    for node in nodes:
        try:
            found += _matches(node, base)
        except ValueError as error:
            decoder.report(node, str(error), "files")
    return tuple(dict.fromkeys(found))


def _matches(node: Any, base: Path) -> list[str]:
    if not isinstance(node, str) or not node or "\0" in node:
        raise ValueError("expected the name of a file or folder, or a glob such as src/*.py")
    if "{{" in node:
        raise ValueError(f"'{node}' holds an expression, but files are copied before any is evaluated")
    path = PurePosixPath(os.path.normpath(node))
    if path.is_absolute() or path.parts[:1] in (("..",), ("~",)):
        raise ValueError(
            f"'{node}' is not a relative path inside the pipeline's folder; move the pipeline up to a folder "
            "that holds it, put a link to it beside the pipeline, or mount it with `volumes`"
        )
    names = (
        [str(path)] if os.path.lexists(base / path) else glob.glob(str(path), root_dir=base, recursive=True)
    )
    if not names:
        raise ValueError(
            f"'{node}' {'matches no file' if '*' in node else 'does not exist'}{_near(path, base)}"
        )
    names = sorted(map(os.path.normpath, names))
    for name in names:
        if name.partition("/")[0] == STEP_FOLDERS or (name == "." and (base / STEP_FOLDERS).exists()):
            raise ValueError(f"{STEP_FOLDERS}/ is reserved for the steps' own folders; rename it")
        if not (os.path.isfile(base / name) or os.path.isdir(base / name)):
            raise ValueError(f"'{name}' is a broken link, or neither a file nor a folder")
        if not os.access(base / name, os.R_OK):
            raise ValueError(f"'{name}' cannot be read")
    return names


def _near(path: PurePosixPath, base: Path) -> str:
    if "\\" in str(path):
        return "; separate folders with /"
    beside = glob.glob(f"{glob.escape(str(path.parent))}/*", root_dir=base)
    return suggest(str(path), map(os.path.normpath, beside[:1000]))
