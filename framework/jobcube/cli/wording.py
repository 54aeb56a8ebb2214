"""How runs read in a terminal."""

import os
import re
import shlex
from collections import Counter
from datetime import UTC, datetime

import msgspec

from jobcube.store.feed import step_of
from jobcube.store.records import State
from jobcube.store.reports import RunReport, StepReport

STEP_COLUMNS = ("STEP", "STATE", "TRIES", "TIME", "DETAIL")
# As Python, sh and the usual tools say it.
_MISSING = re.compile(
    r"No module named '(?P<module>\w+)|No such file or directory: '([^']+)'"
    r"|(?<![^\s:'])([^\s:']++)'?: (?:No such file|not found)"
)


def elapsed(start: str | None, end: str | None) -> str | None:
    if not start:
        return None
    until = datetime.fromisoformat(end) if end else datetime.now(UTC)
    return span((until - datetime.fromisoformat(start)).total_seconds())


def span(seconds: float) -> str:
    if seconds < 60:
        return f"{max(seconds, 0):.1f}s"
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes}m{seconds:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def local_time(stamp: str) -> str:
    return datetime.fromisoformat(stamp).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def step_row(name: str, step: StepReport) -> tuple[object, ...]:
    outputs = " ".join(f"{key}={_short(value)}" for key, value in step.outputs.items())
    item = None if step.item is None else f"item {_short(step.item)}"
    details = (item, step.gpu_type and f"on {step.gpu_type}", step.reason, outputs)
    time = elapsed(step.started_at, step.finished_at)
    return name, step.state, step.attempts, time, "; ".join(filter(None, details))


def _short(value: object) -> str:
    text = value if isinstance(value, str) and value.isprintable() else msgspec.json.encode(value).decode()
    return text if len(text) <= 60 else f"{text[:57]}..."


def headline(run: RunReport) -> str:
    counts = Counter(step.state for step in run.steps.values())
    steps = ", ".join(f"{count} {state}" for state, count in counts.items())
    joint = "in" if run.state.finished else "for"
    time = elapsed(run.created_at, run.finished_at)
    return f"run {run.id} ({run.pipeline}) {run.state} {joint} {time}: {steps}"


def notes(run: RunReport) -> list[str]:
    """One line for each note, however many instances of a step share it."""
    shared = {(step_of(name), note): None for name, step in run.steps.items() for note in step.notes}
    return [f"note: {name}: {note}" for name, note in shared]


def failed_steps(run: RunReport) -> list[str]:
    return [name for name, step in run.steps.items() if step.state is State.FAILED]


def left_behind(log: list[str], workspace: str | None) -> str | None:
    """Advice, if the log ends by missing something that the current folder has and the workspace may not."""
    for found in _MISSING.finditer("\n".join(log)):
        name = os.path.normpath(next(filter(None, found.groups())))
        for path in (name, f"{name}.py") if found["module"] else (name,):
            if path.startswith(("/", "..")) or (workspace and os.path.exists(os.path.join(workspace, path))):
                continue
            if os.path.exists(path):
                return (
                    f"{path} is in this folder, but a step starts in its run's workspace: "
                    f"name it under `files`, or with `template run --file {shlex.quote(path)}`"
                )
    return None
