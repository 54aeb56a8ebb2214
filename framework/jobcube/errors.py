"""The errors that users see. Anything else that escapes is a bug."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple


class JobcubeError(Exception):
    """Something went wrong, and the message says what in plain words."""

    exit_code = 1

    @property
    def reason(self) -> str:
        """The message on one line, for a step's record."""
        return " ".join(str(self).splitlines())


class Problem(NamedTuple):
    """One mistake in the user's input, and where it stands."""

    message: str
    file: str | None = None
    line: int | None = None
    step: str | None = None
    warning: bool = False

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.file and self.line else self.file
        parts = (place, self.warning and "warning", self.step and f"step {self.step}", self.message)
        return ": ".join(part for part in parts if part)


class InvalidInput(JobcubeError):
    """The input was refused, and nothing was started."""

    exit_code = 2

    def __init__(self, *problems: Problem | str) -> None:
        self.problems = [Problem(problem) if isinstance(problem, str) else problem for problem in problems]
        super().__init__("\n".join(map(str, self.problems)))

    @property
    def reason(self) -> str:
        return "; ".join(problem.message for problem in self.problems)


class NotFound(InvalidInput):
    """A run, step, template or other named thing does not exist."""


class Conflict(InvalidInput):
    """The request is well formed, but something else holds what it needs."""


class InUse(Conflict):
    """A run cannot be deleted, since a service uses its workspace."""


class Forbidden(InvalidInput):
    """The request is well formed, but not this user's to make."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The tail of an "unknown name" message: the nearest valid name, or else the valid ones."""
    import difflib

    names = sorted(known)
    if nearest := difflib.get_close_matches(name, names, n=1):
        return f"; did you mean '{nearest[0]}'?"
    return f"; known: {', '.join(names)}" if 0 < len(names) <= 25 else ""


def install_command(*requirements: str) -> str:
    """The command that adds packages to the environment that jobcube runs in."""
    import shlex
    from importlib.util import find_spec

    with_pip = [sys.executable, "-m", "pip", "install"]
    with_uv = ["uv", "pip", "install", "--python", sys.executable]  # Its environments have no pip.
    return shlex.join([*(with_pip if find_spec("pip") else with_uv), *requirements])


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the import of an optional part, so that its absence names the command that adds it."""
    try:
        yield
    except ModuleNotFoundError as error:
        fix = install_command(f"jobcube[{extra}]")
        raise InvalidInput(f"this needs the package '{error.name}'; install with: {fix}") from error
