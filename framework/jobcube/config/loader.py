"""Find the settings files, check each by itself, and merge them."""

import os
from pathlib import Path
from typing import Any

import msgspec

from jobcube.config.model import Config
from jobcube.documents import INVALID, Decoder, Map, describe, is_null, read
from jobcube.errors import InvalidInput, Problem
from jobcube.folders import config_files


def load_config(path: str | Path | None = None, backend: str | None = None) -> Config:
    files = config_files(path)
    problems: list[Problem] = []
    settings: dict[str, Any] = {}
    for file in files:
        try:
            settings = _merge(settings, _read_settings(file))
        except InvalidInput as error:
            problems += error.problems
    if problems:
        raise InvalidInput(*problems)
    if backend:
        settings["backend"] = backend
    try:
        return msgspec.convert(settings, Config)
    except msgspec.ValidationError as error:  # Only the merged whole shows a missing key.
        message = str(error).replace("Object missing required field", "no file sets the required key")
        raise InvalidInput(Problem(message.replace("$.", ""), ", ".join(map(str, files)) or None)) from error


def _read_settings(file: Path) -> dict[str, Any]:
    decoder = Decoder(str(file), partial=True)
    document = read(file, decoder.problems)
    if isinstance(document, Map) and isinstance(types := document.get("gpu_types"), Map):
        for entry in types.values():
            if isinstance(entry, Map) and isinstance(entry.get("overlay"), str):
                entry["overlay"] = _read_overlay(entry["overlay"], file.parent, decoder)
    settings: dict[str, Any] = decoder.decode(document, Config)
    if settings is not INVALID and "template_paths" in settings:
        settings["template_paths"] = [_beside(file.parent, name) for name in settings["template_paths"]]
    decoder.finish()
    return settings


def _beside(folder: Path, name: str) -> str:
    return os.path.abspath(folder / os.path.expanduser(name))


def _read_overlay(name: str, folder: Path, decoder: Decoder) -> Map:
    if is_null(name):
        return Map()
    path = _beside(folder, name)
    try:
        if not os.path.isfile(path):
            decoder.report(name, f"there is no file {path}", "overlay")
        elif isinstance(overlay := read(path), Map):
            return overlay
        else:
            decoder.report(name, f"{path} must hold a mapping, not {describe(overlay)}", "overlay")
    except InvalidInput as error:
        decoder.problems += error.problems
    return Map()


def _merge(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """Mappings merge key by key. Anything else, a list or a null too, replaces what was there."""
    merged = dict(earlier)
    for key, value in later.items():
        both = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merge(merged[key], value) if both else value
    return merged
