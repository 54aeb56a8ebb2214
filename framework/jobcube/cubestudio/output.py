"""What an import produces, and how it is written down."""

from typing import Any

import yaml
from msgspec import Struct

from jobcube.documents import Text, to_data


class Imported(Struct, kw_only=True):
    kind: str  # "template" or "pipeline".
    name: str
    path: str | None = None  # Relative to the output folder. None where a built-in stands in for it.
    built_in: str | None = None
    notes: list[str] = []  # What did not carry over exactly.
    files: dict[str, str] = {}  # By path, relative to the output folder.


class OneLineMap(dict[str, Any]):
    pass


class OneLineList(list[Any]):
    pass


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _text(dumper: Any, text: str) -> Any:
    # PyYAML follows YAML 1.1, and would leave `5e-5` bare.
    style = "|" if "\n" in text else '"' if to_data(Text(text)) != text or text.startswith("{{") else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", str(text), style=style)


_Dumper.add_representer(str, _text)
_Dumper.add_representer(
    OneLineMap, lambda dumper, data: dumper.represent_mapping("tag:yaml.org,2002:map", data, True)
)
_Dumper.add_representer(
    OneLineList, lambda dumper, data: dumper.represent_sequence("tag:yaml.org,2002:seq", data, True)
)


def without_empty(mapping: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if value}


def as_yaml(document: dict[str, Any], notes: list[str]) -> str:
    """The notes stay with the file, as its opening comment."""
    lines = [
        "Imported from cube-studio." + (" What differs:" if notes else ""),
        *(f"- {note}" for note in notes),
    ]
    comment = "".join("# " + "".join(c if c.isprintable() else " " for c in line) + "\n" for line in lines)
    return comment + yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 20)
