"""cube-studio's names, variables, sizes and volumes, as a pipeline or template.yaml writes them."""

import re
import unicodedata
from typing import Any

from msgspec import Struct

from jobcube import units
from jobcube.cubestudio.output import OneLineMap
from jobcube.templates import BUILT_IN
from jobcube.templates.jinja import translate

_USER = "{{ run.user }}"


def slug(name: str) -> str:
    """As upstream, `_` becomes `-`. So does whatever could not stand in a file's name."""
    return re.sub(r"[^\w-]+|_", "-", unicodedata.normalize("NFC", name))[:60].strip("-") or "unnamed"


def template_name(name: str) -> str:
    """Never that of a built-in, which the imported one would hide."""
    return f"cube-{slug(name)}" if (BUILT_IN / slug(name)).is_dir() else slug(name)


def upstream_size(what: str, text: str) -> str:
    """As we write it. Upstream reads `request~limit` as the limit, and a bare memory as gigabytes."""
    size = text.strip() if what == "gpu" else re.split("(?<=.)[~_-]", text)[-1].strip()
    if what == "memory":
        size = size + "G" if re.fullmatch(r"[\d.]+", size) else size.upper().replace("I", "i")
    units.SIZE_PARSERS[what](size)  # For its ValueError.
    return size


class Converter(Struct):
    """Converts the fields of one template, pipeline or task, and notes what changes."""

    notes: list[str]
    subject: str = ""
    variables: dict[str, str] | None = None  # What a pipeline's Jinja sees, beyond the platform's.

    def note(self, message: str) -> None:
        message = f"{self.subject}: {message}" if self.subject else message
        if message not in self.notes:
            self.notes.append(message)

    def drop(self, names: list[str]) -> None:
        if names:
            self.note(f"not carried over: {', '.join(names)}")

    def value(self, value: Any) -> Any:
        """With its Jinja rewritten, at any depth."""
        if isinstance(value, dict):
            return {key: self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if not isinstance(value, str):
            return value
        text, notes = translate(value, self.variables)
        for note in notes:
            self.note(note)
        return text

    def env(self, lines: str, cut: bool = False) -> dict[str, str]:
        """`cut`: upstream ends a template's values at a second `=`."""
        env = {}
        for line in filter(None, map(str.strip, lines.splitlines())):
            name, equals, value = map(str.strip, line.partition("="))
            if not equals or not units.VARIABLE_NAME.fullmatch(name):
                self.note(f"the env line '{name}' is not NAME=value, and is left out")
                continue
            env[name] = self.value(value)
            if cut and "=" in env[name]:
                env[name] = env[name].partition("=")[0]
                self.note(f"the value of {name} is cut at its '=', as cube-studio cuts it")
        return env

    def size(self, what: str, text: str) -> str | None:
        try:
            return upstream_size(what, text)
        except ValueError as error:
            self.note(f"the {what} '{text}' is left out ({error})")
            return None

    def resources(self, cpu: str, memory: str, gpu: str) -> OneLineMap:
        sizes = {
            "cpu": self.size("cpu", cpu),
            "memory": self.size("memory", memory),
            "gpu": self.size("gpu", gpu),
        }
        written = ((what, size) for what, size in sizes.items() if size and size != "0")
        return OneLineMap({what: int(size) if size.isdecimal() else size for what, size in written})

    def volumes(self, text: str) -> list[Any]:
        volumes: list[Any] = []
        taken: set[str] = set()
        for written in filter(None, map(str.strip, re.split("[,;\n]", text))):
            entry = self.value(written)
            try:
                volume = units.parse_volume(entry)
            except ValueError as error:
                self.note(f"the volume '{written}' is left out ({error})")
                continue
            ends = {f"from {volume.kind} {volume.source}", f"at {volume.path}"}
            if not taken.isdisjoint(ends):
                self.note(f"the volume '{written}' repeats a source or a path, and is left out, as upstream")
                continue
            taken |= ends
            if re.search(r"(?i)[(（]pvc[)）]", entry):  # Upstream gives each user a folder of such a claim.
                entry = OneLineMap(pvc=volume.source, path=f"{volume.path}/{_USER}", sub_path=_USER)
            volumes.append(entry)
        return volumes
