"""The imported templates that a pipeline's tasks can name: those of this import, and of earlier ones."""

from functools import cached_property
from pathlib import Path
from typing import Any

from jobcube.cubestudio.fields import slug, template_name
from jobcube.cubestudio.output import Imported
from jobcube.cubestudio.registrations import OLD_NAMES
from jobcube.documents import Decoder, parse, read_bytes, to_data
from jobcube.errors import InvalidInput
from jobcube.templates import Schema, dialect
from jobcube.templates.catalogue import FOLDER


class Library:
    def __init__(self, out: Path, templates: list[Imported]) -> None:
        self._out = out
        self._new = {path: text for template in templates for path, text in template.files.items()}
        self._names = {template.name for template in templates if template.path}
        self._names |= {file.parent.name for file in out.glob(f"{FOLDER}/*/template.yaml")}

    def find(self, written: str) -> str | None:
        name = template_name(written)
        return name if name in self._names else self._renamed.get(slug(written))

    @cached_property
    def _renamed(self) -> dict[str, str]:
        return {
            old: name for name in self._names for old in self.read(name, "template.yaml").get(OLD_NAMES, ())
        }

    def read(self, name: str, file: str) -> dict[str, Any]:
        """Empty for a file that was broken by hand, which `validate` then reports."""
        path = f"{FOLDER}/{name}/{file}"
        try:
            data = self._new[path].encode() if path in self._new else read_bytes(self._out / path)
            document = to_data(parse(data, path))
        except InvalidInput:
            return {}
        return document if isinstance(document, dict) else {}

    def schema(self, name: str) -> Schema:
        groups = self.read(name, "schema.json")
        return dialect.convert(groups if dialect.is_dialect(groups) else {}, Decoder(None))
