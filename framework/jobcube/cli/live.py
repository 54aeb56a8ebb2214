"""A run's progress on a terminal: logs scroll above a live table of steps."""

import time
from collections import Counter

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from jobcube.cli.wording import span
from jobcube.store.feed import LogText, step_of
from jobcube.store.records import Event, State
from jobcube.store.reports import RunReport

# In the order in which they earn a row when not all fit.
STYLES = {
    State.RUNNING: "cyan",
    State.FAILED: "red",
    State.PENDING: "yellow",
    State.QUEUED: "yellow",
    State.WAITING: "dim",
    State.SUCCEEDED: "green",
    State.CANCELLED: "magenta",
    State.UPSTREAM_FAILED: "dim red",
    State.SKIPPED: "dim",
}


class LiveView:
    backlog: int | None = 16 * 1024  # More than this between two frames cannot be read anyway.

    def __init__(self, run: RunReport, *, stderr: bool) -> None:
        self._console = Console(stderr=stderr, highlight=False)
        self._steps = {name: (step.state, step.reason, time.time()) for name, step in run.steps.items()}
        self._position = {step_of(name): place for place, name in enumerate(run.steps)}
        self._lines: list[Text] = []
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._live.start()

    def show(self, item: Event | LogText | None) -> None:
        if item is None:
            self._draw()
        elif isinstance(item, LogText):
            for line in item.text.decode(errors="replace").rstrip("\r\n").split("\n"):
                self._lines.append(
                    Text.assemble((f"{item.source} | ", "dim"), Text.from_ansi(line.rstrip("\r")))
                )
        elif item.step:
            if step_of(item.step) != item.step:  # Its instances take the step's place.
                self._steps.pop(step_of(item.step), None)
            self._steps[item.step] = (State(item.state), item.reason, item.at)
        elif item.state == State.RUNNING and item.reason:
            self._lines.append(Text(f"run: {item.reason}", "yellow"))

    def say(self, line: str) -> None:
        self._lines.append(Text(line))
        self._draw()

    def close(self) -> None:
        self._draw()
        self._live.stop()

    def _draw(self) -> None:
        self._live.update(self._table())
        if self._lines:
            self._console.print(Text("\n").join(self._lines), soft_wrap=True)
            self._lines.clear()
        else:
            self._live.refresh()

    def _table(self) -> RenderableType:
        counts = Counter(state for state, _, _ in self._steps.values())
        done = sum(count for state, count in counts.items() if state.finished)
        rank = {state: place for place, state in enumerate(STYLES)}
        shown = sorted(self._steps, key=lambda name: rank[self._steps[name][0]])[: self._console.height // 2]
        table = Table.grid(padding=(0, 2))
        for name in sorted(shown, key=self._order):
            state, reason, since = self._steps[name]
            table.add_row(
                Text(name),
                Text(state, STYLES[state]),
                "" if state.finished or state is State.WAITING else span(time.time() - since),
                Text(reason or "", "dim"),
            )
        total = Table.grid(padding=(0, 2))
        summary = ", ".join(f"{counts[state]} {state}" for state in STYLES if counts[state])
        total.add_row(ProgressBar(len(self._steps), done, width=24), f"{done}/{len(self._steps)}", summary)
        return Group("", table, total)

    def _order(self, name: str) -> tuple[int, int, str]:
        return self._position.get(step_of(name), 0), len(name), name
