"""Bytes to nodes. They are built straight from the parser's events, which is what keeps large files quick."""

import re
from pathlib import Path
from typing import Any, NoReturn

from jobcube.documents.nodes import Map, Seq, Text
from jobcube.documents.scalars import is_null
from jobcube.errors import InvalidInput, Problem

MAX_BYTES = 8 * 1024 * 1024
MAX_DEPTH = 64
# These two count an alias as a copy of what it names.
MAX_VALUES = 400_000
MAX_CHARACTERS = 4 * MAX_BYTES

_STANDARD_TAG = "tag:yaml.org,2002:"
_TAGS = {
    "!",
    *(_STANDARD_TAG + name for name in ("str", "int", "float", "bool", "null", "map", "seq", "merge")),
}
_TOO_DEEP = f"nests deeper than the limit of {MAX_DEPTH}"
_QUOTE_EXPRESSION = 'a value that starts with {{ must be in quotes: "{{ ... }}"'


def read_bytes(path: str | Path) -> bytes:
    """At most one byte more than `parse` accepts, so that an endless file is refused quickly."""
    try:
        with open(path, "rb") as stream:
            return stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidInput(Problem(f"cannot be read: {error.strerror}", str(path))) from error


def read(path: str | Path, problems: list[Problem] | None = None) -> Any:
    return parse(read_bytes(path), str(path), problems)


def parse(data: bytes, file: str | None = None, problems: list[Problem] | None = None) -> Any:
    """One YAML or JSON document. Mistakes that leave it readable go to `problems` when that is given."""
    import yaml

    text = _decode(data, file)
    builder = _Builder(file)
    try:
        document = builder.build(yaml.CBaseLoader(text))
    except yaml.MarkedYAMLError as error:
        raise InvalidInput(*builder.problems, _syntax_problem(error, text, file)) from error
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise InvalidInput(Problem("has a control character; is it a text file?", file, line)) from error
    if problems is not None:
        problems += builder.problems
    elif builder.problems:
        raise InvalidInput(*builder.problems)
    return document


def _decode(data: bytes, file: str | None) -> str:
    import json

    if len(data) > MAX_BYTES:
        raise InvalidInput(Problem(f"is larger than the limit of {MAX_BYTES >> 20} MiB", file))
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidInput(Problem("is not UTF-8 text; save it as UTF-8", file, line)) from error
    named_json = bool(file and file.lower().endswith(".json"))
    if named_json and not text.strip():
        raise InvalidInput(Problem("is empty", file))
    if not named_json and not text.lstrip().startswith("{"):
        return text
    from jobcube.documents.json_text import json_as_yaml

    try:
        return json_as_yaml(text)
    except json.JSONDecodeError as error:
        if named_json:
            message = f"is not valid JSON: {error.msg.lower().removesuffix(' at')} at column {error.colno}"
            raise InvalidInput(Problem(message, file, error.lineno)) from error
        return text


def _syntax_problem(error: Any, text: str, file: str | None) -> Problem:
    mark = error.problem_mark
    lines = text.splitlines()
    line = lines[mark.line] if mark.line < len(lines) else ""
    indent = line[: len(line) - len(line.lstrip())]
    if "\t" in indent:
        message = "is indented with a tab; YAML needs spaces"
    elif indent.strip(" "):
        message = f"is indented with the character U+{ord(indent.strip(' ')[0]):04X}; YAML needs plain spaces"
    elif "nesting depth" in error.problem:  # Looking ahead, libyaml met its own limit first.
        message = _TOO_DEEP
    elif line.startswith("```"):
        message = "has a Markdown fence (```); remove that line and its closing one"
    elif lookalike := re.search(
        r"(?m)^[ -]*+[\w.-]++(?::([^\S\x00-\x7f])|(：))", "\n".join(lines[: mark.line + 1])
    ):
        character = f"U+{ord(lookalike[1] or lookalike[2]):04X}"
        number = lookalike.string.count("\n", 0, lookalike.start()) + 1
        return Problem(
            f"has the character {character} after a key; type a plain colon and space", file, number
        )
    elif re.search(r"(:|^\s*-)\s+\{\{", line):
        message = _QUOTE_EXPRESSION
    else:
        message = f"is not valid YAML: {error.problem}"
        if "mapping values are not allowed" in error.problem:
            message += "; check the indentation, and put a value that contains ': ' in quotes"
        elif error.context_mark and error.context_mark.line != mark.line:
            message += f" ({error.context} that starts on line {error.context_mark.line + 1})"
    return Problem(message, file, mark.line + 1)


class _Builder:
    def __init__(self, file: str | None) -> None:
        self.file = file
        self.problems: list[Problem] = []

    def refuse(self, message: str, line: int | None) -> NoReturn:
        raise InvalidInput(*self.problems, Problem(message, self.file, line))

    def build(self, parser: Any) -> Any:
        import yaml

        anchors: dict[str, tuple[Any, int, int, int]] = {}  # The node, its values, characters and depth.
        enclosing: list[tuple[list[Any], Any, int, int, int]] = []
        items: list[Any] = []  # Of the collection being read; at the top, the documents.
        values = characters = deepest = 0
        node: Any
        for event in iter(parser.get_event, None):
            kind = type(event)
            if kind is yaml.ScalarEvent:
                node = Text(event.value)
                node.line = event.start_mark.line + 1
                if event.style:
                    node.quoted = True
                    node.block = event.style == "|"
                if event.tag:
                    self.check_tag(event)
                    node.quoted = event.tag in ("!", _STANDARD_TAG + "str")
                if event.anchor:
                    anchors[event.anchor] = (node, 1, len(node), 0)
                values += 1
                characters += len(node)
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                if event.tag:
                    self.check_tag(event)
                enclosing.append((items, event, values, characters, deepest))
                items = []
                values += 1
                deepest = len(enclosing)
                if deepest > MAX_DEPTH:
                    self.refuse(_TOO_DEEP, event.start_mark.line + 1)
                continue
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                node = self.mapping(items) if kind is yaml.MappingEndEvent else Seq(items)
                items, start, values_before, characters_before, deepest_before = enclosing.pop()
                node.line = start.start_mark.line + 1
                if start.anchor:
                    size = (values - values_before, characters - characters_before, deepest - len(enclosing))
                    anchors[start.anchor] = (node, *size)
                deepest = max(deepest, deepest_before)
            elif kind is yaml.AliasEvent:
                line = event.start_mark.line + 1
                if event.anchor not in anchors:
                    self.refuse(
                        f"*{event.anchor} names no anchor above it; quote text that starts with *", line
                    )
                node, more_values, more_characters, depth = anchors[event.anchor]
                values += more_values
                characters += more_characters
                deepest = max(deepest, len(enclosing) + depth)
                if deepest > MAX_DEPTH:
                    self.refuse(_TOO_DEEP, line)
                if characters > MAX_CHARACTERS:
                    self.refuse(f"aliases expand to more than the limit of {MAX_CHARACTERS >> 20} MiB", line)
            else:
                continue
            if values > MAX_VALUES:
                message = f"has more than the limit of {MAX_VALUES:,} keys and values, with aliases expanded"
                self.refuse(message, event.start_mark.line + 1)
            items.append(node)
        documents = [item for item in items if not is_null(item)]
        if len(documents) > 1:
            self.refuse("holds a second document; only one is read, so remove the '---'", documents[1].line)
        return documents[0] if documents else Map()

    def check_tag(self, event: Any) -> None:
        if event.tag not in _TAGS:
            tag = event.tag.replace(_STANDARD_TAG, "!!")
            message = f"the tag {tag} is not supported; quote text that starts with !"
            self.refuse(message, event.start_mark.line + 1)

    def mapping(self, items: list[Any]) -> Map:
        keys = items[::2]
        try:
            mapping = Map(zip(keys, items[1::2], strict=True))
        except TypeError:
            key = next(key for key in keys if not isinstance(key, Text))
            self.refuse(
                _QUOTE_EXPRESSION if isinstance(key, Map) else "a key must be text, not a list", key.line
            )
        if len(mapping) < len(keys):
            self.report_duplicates(keys)
        if "<<" in mapping:
            return self.merged(items)
        return mapping

    def report_duplicates(self, keys: list[Text]) -> None:
        first_lines: dict[str, int | None] = {}
        for key in keys:
            if key in first_lines and key != "<<":
                message = f"duplicate key '{key}'; it is already on line {first_lines[key]}"
                self.problems.append(Problem(message, self.file, key.line))
            first_lines.setdefault(key, key.line)

    def merged(self, items: list[Any]) -> Map:
        """Keys written here beat merged ones, and earlier merged mappings beat later ones."""
        own, inherited = Map(), Map()
        for key, value in zip(items[::2], items[1::2], strict=True):
            if key != "<<" or key.quoted:
                own[key] = value
                continue
            for source in value if isinstance(value, Seq) else [value]:
                if not isinstance(source, Map):
                    self.refuse("<< merges a mapping or a list of mappings", key.line)
                inherited.update({name: item for name, item in source.items() if name not in inherited})
        return Map({name: item for name, item in inherited.items() if name not in own} | own)
