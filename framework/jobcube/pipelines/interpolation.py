"""Values with `{{ }}` in them: found once when the pipeline loads, and filled in once for each instance."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from jobcube.documents import Map, Seq, Text, leaves, line_of
from jobcube.pipelines.cost import TooCostly
from jobcube.pipelines.expressions import STRING, Expression, Lookup, parse_expression
from jobcube.pipelines.limits import MAX_EXPRESSION_LENGTH, MAX_VALUE_BYTES
from jobcube.pipelines.values import NotKnownYet, Written, as_text, placeholder, plain

_ESCAPE_HINT = "; for two literal braces, write {{ '{{' }}"
_INSIDE = re.compile(rf"{STRING}|[{{}}]", re.DOTALL)


class Mistake(ValueError):
    """A value that cannot be used, and its line."""

    def __init__(self, message: str, line: int | None, costly: bool = False) -> None:
        super().__init__(message)
        self.line = line
        self.costly = costly


class Field:
    """One expression, and where it stands."""

    __slots__ = ("expression", "line")

    def __init__(self, expression: Expression, line: int | None) -> None:
        self.expression = expression
        self.line = line

    @property
    def is_constant(self) -> bool:
        return not self.expression.references

    def value(self, lookup: Lookup, convert: Callable[[Any], Any]) -> Any:
        try:
            return convert(self.expression.evaluate(lookup))
        except NotKnownYet:
            return placeholder(self.expression.source)
        except ValueError as error:
            message = f"{_quote(self.expression.source)}: {error}"
            raise Mistake(message, self.line, isinstance(error, TooCostly)) from None


class Interpolated:
    """A scalar: literal pieces with a field between each two."""

    __slots__ = ("fields", "line", "pieces")

    def __init__(self, text: str, report: Callable[[Mistake], None]) -> None:
        self.line = line = line_of(text)
        self.pieces = [""]
        self.fields: list[Field] = []
        lines_are_kept = isinstance(text, Text) and text.block
        if line and lines_are_kept:
            line += 1
        at = counted = 0
        while (start := text.find("{{", at)) >= 0:
            if line and lines_are_kept:
                line, counted = line + text.count("\n", counted, start), start
            self.pieces[-1] += text[at:start]
            end = _end_of_expression(text, start + 2)
            if end is None:
                too_long = len(text) - start > MAX_EXPRESSION_LENGTH
                hint = (
                    f" within the limit of {MAX_EXPRESSION_LENGTH:,} characters" if too_long else _ESCAPE_HINT
                )
                report(Mistake(f"{text[start : start + 40]!r} has no closing }}}}{hint}", line))
                self.pieces[-1] += placeholder("?")
                return
            source, at = text[start + 2 : end].strip(), end + 2
            if source in ("'{{'", '"{{"'):
                self.pieces[-1] += "{{"
                continue
            try:
                self.fields.append(Field(parse_expression(source), line))
                self.pieces.append("")
            except ValueError as error:
                report(Mistake(f"{_quote(source)}: {error}{_ESCAPE_HINT * source.startswith('.')}", line))
                self.pieces[-1] += placeholder("?")  # So that nothing else complains about this value.
        self.pieces[-1] += text[at:]

    @property
    def lone(self) -> Field | None:
        """Its one expression, if there is nothing else. A block scalar's last newline does not count."""
        return self.fields[0] if self.pieces in (["", ""], ["", "\n"]) else None

    def render(self, lookup: Lookup) -> Any:
        if field := self.lone:
            return field.value(lookup, self._as_node)
        parts, size = [], 0
        for piece, field in zip(self.pieces, self.fields, strict=False):
            parts += [piece, field.value(lookup, as_text)]
            size += len(parts[-1])
            if size > MAX_VALUE_BYTES:
                message = f"the value is over the limit of {MAX_VALUE_BYTES // 1024} KiB; pass a file instead"
                raise Mistake(message, field.line)
        return self.text("".join((*parts, self.pieces[-1])))

    def _as_node(self, value: Any) -> Any:
        if isinstance(value, Written):
            return self.text(value.text, quoted=False)
        if isinstance(value, list | tuple):
            return [self._as_node(item) for item in value]
        if isinstance(value, Mapping):
            return {as_text(key): self._as_node(item) for key, item in value.items()}
        return self.text(value) if isinstance(value, str) else plain(value)

    def text(self, content: str, quoted: bool = True) -> Text:
        node = Text(content)
        node.line, node.quoted = self.line, quoted
        return node


def _quote(source: str) -> str:
    return f"{{{{ {source if len(source) <= 80 else source[:77] + '...'} }}}}"


def _end_of_expression(text: str, start: int) -> int | None:
    depth = 0
    for match in _INSIDE.finditer(text, start, start + MAX_EXPRESSION_LENGTH + 2):
        if match[0] == "}" and depth <= 0 and text.startswith("}}", match.start()):
            return match.start()
        depth += (match[0] == "{") - (match[0] == "}")
    return None


def compile_tree(node: Any, report: Callable[[Mistake], None]) -> Any:
    """The node with an `Interpolated` for each scalar that needs one. If none does, the node itself."""
    if isinstance(node, str):
        return Interpolated(node, report) if "{{" in node else node
    return _rebuild(node, lambda child: compile_tree(child, report))


def render_tree(tree: Any, lookup: Lookup, report: Callable[[Mistake], None]) -> Any:
    """A value that cannot be evaluated is reported, and stands as a placeholder."""
    if not isinstance(tree, Interpolated):
        return _rebuild(tree, lambda child: render_tree(child, lookup, report))
    try:
        return tree.render(lookup)
    except Mistake as mistake:
        report(mistake)
        return placeholder("?")


def _rebuild(node: Any, change: Callable[[Any], Any]) -> Any:
    copy: Map | Seq
    if isinstance(node, dict):
        children = [change(child) for child in node.values()]
        if all(new is old for new, old in zip(children, node.values(), strict=True)):
            return node
        copy = Map(zip(node, children, strict=True))
    elif isinstance(node, list):
        copy = Seq(map(change, node))
        if all(new is old for new, old in zip(copy, node, strict=True)):
            return node
    else:
        return node
    copy.line = line_of(node)
    return copy


def fields_in(tree: Any) -> list[Field]:
    return [field for leaf in leaves(tree) if isinstance(leaf, Interpolated) for field in leaf.fields]
