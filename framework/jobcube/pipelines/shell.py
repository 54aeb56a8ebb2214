"""Put values into a shell command without letting them become code.

The command never holds a value, only a reference to a variable that does. All that is left to get right is
the quoting around each reference, so this follows the shell's quoting as far as the last of them.
"""

import re
from contextlib import suppress
from functools import lru_cache

_HOLE = "\0"  # Stands for a value while scanning. No command can hold one.

_WORD_END = r"\s;&|<>()"
_COMMAND_TOKEN = re.compile(rf"""<<<|<<-?|[{_WORD_END}]|[^{_WORD_END}'"`$\\\0]+""", re.ASCII)
_DELIMITER = re.compile(rf"""[ \t]*((?:'[^']*'|"[^"]*"|\\.|[^{_WORD_END}'"\\])*)""", re.ASCII)
_BACKTICKS = re.compile(r"(?:\\.|[^`])*`?", re.DOTALL)
_ANSI_QUOTES = re.compile(r"(?:\\.|[^'])*'?", re.DOTALL)
_WORD_OPERATOR = re.compile(r"(?:\w+|[@*])(?:\[[@*\d]+\])?(?::?[-=+?]|[#%/])")
_ESCAPE = re.compile(r"""\\(.)|'([^']*)'|"([^"]*)\"""")
_BEFORE_A_COMMAND = {"if", "then", "elif", "else", "while", "until", "do", "!", "{", "time"}


class UnsafePlace(ValueError):
    """A value stands where the shell would not take it as plain text."""

    position = 0  # Which of the values it is.

    def __init__(self, place: str) -> None:
        super().__init__(
            f"an expression cannot stand inside {place}, where its value would not stay plain text; "
            "give the value a name under `env`, and use that variable here"
        )


@lru_cache(maxsize=256)
def refer_to_variables(pieces: tuple[str, ...], variables: tuple[str, ...]) -> str:
    """The command that has the value of one variable between each two pieces."""
    scanner = _Scanner(_HOLE.join(pieces))
    try:
        with suppress(_Finished):
            scanner.commands()
    except UnsafePlace as error:
        error.position = len(scanner.quoting)
        raise
    except RecursionError:
        raise ValueError("the command nests its quotes and brackets too deeply") from None
    command = []
    for piece, variable, (drop, before, after) in zip(pieces, variables, scanner.quoting, strict=False):
        command += [piece[: len(piece) - drop], before, "${", variable, "}", after]
    return "".join((*command, pieces[-1]))


class _Finished(Exception):
    """The last value has been placed."""


class _Scanner:
    """Each method reads one kind of quoting up to its end."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0
        self.last = text.rfind(_HOLE)
        self.quoting: list[tuple[int, str, str]] = []  # Characters to drop, then what goes before and after.
        self.documents: list[tuple[str, bool]] = []  # Here-documents that start on the next line.
        self.forbidden: str | None = None

    def peek(self) -> str:
        if self.at > self.last:
            raise _Finished
        return self.text[self.at]

    def take(self, prefix: str) -> bool:
        found = self.text.startswith(prefix, self.at)
        self.at += len(prefix) * found
        return found

    def place(self, before: str, after: str, drop: int = 0) -> None:
        if self.forbidden:
            raise UnsafePlace(self.forbidden)
        self.quoting.append((drop, before, after))

    def skip(self, pattern: re.Pattern[str], place: str) -> re.Match[str]:
        match = pattern.match(self.text, self.at)
        assert match is not None  # Each pattern also matches nothing.
        if _HOLE in match[0]:
            raise UnsafePlace(place)
        self.at = match.end()
        return match

    def commands(self, nested: bool = False) -> None:
        """The whole text, or with `nested` the rest of a bracket."""
        word_start = command_start = True
        open_cases = 0  # Inside `case`, a `)` ends a pattern rather than the bracket.
        while True:
            if self.peek() == "#" and word_start:
                self.comment()
                continue
            if self.take("\\\n"):
                continue
            if self.take("(("):
                self.arithmetic("(( ))", "(", ")", depth=2)
                continue
            match = _COMMAND_TOKEN.match(self.text, self.at)
            if match is None:
                self.word_part(quoted=False)
                word_start = command_start = False
                continue
            token, self.at = match[0], match.end()
            if token == ")" and nested and not open_cases:
                return
            if token == "(":
                self.commands(nested=True)
            elif token == "\n":
                self.here_documents()
            elif token in ("<<", "<<-"):
                delimiter = self.skip(_DELIMITER, "a here-document")[1]
                self.documents.append((_ESCAPE.sub(r"\1\2\3", delimiter), token == "<<-"))
            elif command_start and token in ("case", "esac") and self.peek() in " \t\n;&|)":
                open_cases = max(0, open_cases + (1 if token == "case" else -1))
            word_start = token[0] in " \t\n;&|<>()"
            if token not in " \t":
                command_start = token in "\n;&|()" or (command_start and token in _BEFORE_A_COMMAND)

    def word_part(self, quoted: bool) -> None:
        """One character, or the quoting or expansion that it opens."""
        quote = "" if quoted else '"'
        if self.take(_HOLE):
            self.place(quote, quote)
        elif self.take("\\" + _HOLE):  # It would escape our own quoting. In quotes it is a plain backslash.
            self.place("\\\\" if quoted else quote, quote, drop=1)
        elif self.take("$" + _HOLE):
            self.place("\\$" + quote, quote, drop=1)
        elif self.take("\\"):
            self.at += 1
        elif self.take("`"):
            self.skip(_BACKTICKS, "backticks")
        elif self.take("$(("):
            self.arithmetic("$(( ))", "(", ")", depth=2)
        elif self.take("$["):
            self.arithmetic("$[ ]", "[", "]", depth=1)
        elif self.take("$("):
            self.commands(nested=True)
        elif self.take("${"):
            self.parameter(quoted)
        elif not quoted and self.take("$'"):
            if "\\'" in self.skip(_ANSI_QUOTES, "$'...'")[0][:-1]:
                self.forbidden = "a command after $'...\\'...' (shells disagree on where that ends)"
        elif not quoted and self.take("'"):
            self.single_quotes()
        elif self.take('"'):
            while not self.take('"'):
                self.peek()
                self.word_part(quoted=True)
        elif not self.take("$$"):
            self.at += 1

    def single_quotes(self) -> None:
        while not self.take("'"):
            if self.peek() == _HOLE:
                self.place("'\"", "\"'")
            self.at += 1

    def comment(self) -> None:
        while self.peek() != "\n":
            if self.peek() == _HOLE:
                self.quoting.append((0, "", ""))
            self.at += 1

    def parameter(self, quoted: bool) -> None:
        """The rest of `${...}`. Only the word after an operator is text: the rest is names and arithmetic."""
        outer = self.forbidden
        if not _WORD_OPERATOR.match(self.text, self.at):
            self.forbidden = "the name, index or offset of ${...}"
        while not self.take("}"):
            if self.peek() == "'" and quoted:  # A quote after `#` or `%`, but a character after `:-`.
                self.forbidden = 'single quotes within "${...}"'
            if self.take(_HOLE):
                self.place('"', '"')  # Even within quotes, or the value would be read as a pattern.
            else:
                self.word_part(quoted)
        self.forbidden = outer

    def arithmetic(self, place: str, opening: str, closing: str, depth: int) -> None:
        while depth:
            character = self.peek()
            if character == _HOLE:
                raise UnsafePlace(place)
            depth += (character == opening) - (character == closing)
            self.at += 1

    def here_documents(self) -> None:
        for delimiter, indented in self.documents:
            indent = r"\t*" if indented else ""
            body = re.compile(rf".*?(?:^{indent}{re.escape(delimiter)}$\n?|\Z)", re.DOTALL | re.MULTILINE)
            self.skip(body, "a here-document")
        self.documents.clear()
