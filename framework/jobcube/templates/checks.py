"""What `template check` finds without running anything."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

from jobcube.errors import InvalidInput, Problem, suggest
from jobcube.templates import arguments
from jobcube.templates.folder import settings_file
from jobcube.templates.model import Template
from jobcube.templates.readme import START, with_current_table
from jobcube.templates.validation import KEYWORDS


def find_problems(template: Template) -> list[Problem]:
    """Its template.yaml and schema.json were checked as it was loaded."""
    folder = Path(template.program.folder)
    checks = (_missing, _keywords, _syntax, _examples, _readme)
    return [problem for check in checks for problem in check(template, folder)]


def _missing(template: Template, folder: Path) -> Iterator[Problem]:
    if template.unavailable:
        yield Problem(f"it cannot run: {template.unavailable}", str(folder), warning=True)
    if template.program.launcher:
        if not (folder / "Dockerfile").is_file():
            yield Problem("there is no Dockerfile; `jobcube template new` writes one to copy", str(folder))
    # An imported template, like a service, can be nothing but an image.
    elif not (template.program.command or template.argv == "cube-studio" or template.kind == "service"):
        yield Problem(
            "there is no launcher.py or launcher.sh, and no `command` in template.yaml", str(folder)
        )


def _keywords(template: Template, folder: Path) -> Iterator[Problem]:
    """JSON Schema ignores a keyword that it does not know, so a misspelt rule would silently not hold."""
    for where, part in {"the top": template.schema, **template.properties}.items():
        for key in part:
            if key not in KEYWORDS and not key.startswith("x-"):
                message = f"{where}: '{key}' is not a keyword, and has no effect{suggest(key, KEYWORDS)}"
                yield Problem(message, str(folder / "schema.json"), warning=True)


def _syntax(template: Template, folder: Path) -> Iterator[Problem]:
    launcher = folder / (template.program.launcher or "")
    if launcher.name == "launcher.py":
        try:
            compile(launcher.read_bytes(), launcher, "exec", dont_inherit=True)
        except SyntaxError as error:
            yield Problem(error.msg, str(launcher), error.lineno)
    elif launcher.name == "launcher.sh":
        if b"\r\n" in launcher.read_bytes():
            yield Problem("has Windows line ends, which sh cannot run; save it with LF", str(launcher))
        elif (parsed := subprocess.run(["sh", "-n", launcher], capture_output=True, text=True)).returncode:
            yield Problem(
                f"is not POSIX sh: {parsed.stderr.strip().removeprefix(f'{launcher}: ')}", str(launcher)
            )


def _examples(template: Template, folder: Path) -> Iterator[Problem]:
    for number, example in enumerate(template.examples, 1):
        try:
            arguments.bind(template, example, unknown=lambda text: "{{" in text)
        except InvalidInput as error:
            for problem in error.problems:
                yield Problem(
                    f"example {number}: {problem.message}", str(settings_file(folder)), problem.line
                )


def _readme_texts(template: Template) -> tuple[Path, str, str]:
    file = Path(template.program.folder, "README.md")
    text = file.read_text("utf-8", "surrogateescape") if file.is_file() else ""
    return file, text, with_current_table(text, template)


def _readme(template: Template, folder: Path) -> Iterator[Problem]:
    file, text, current = _readme_texts(template)
    if text != current:
        message = "the table of arguments is out of date; `jobcube template check --fix` rewrites it"
        yield Problem(message, str(file), text.count("\n", 0, text.index(START)) + 1, warning=True)


def update_readme(template: Template) -> None:
    file, text, current = _readme_texts(template)
    if text != current:
        file.write_text(current, "utf-8", "surrogateescape")
