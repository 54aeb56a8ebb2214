"""`run` and `resume`: start a run, and stay with it to its end."""

import signal
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import click

from jobcube.cli.options import (
    AnyRuns,
    backend_option,
    complete_step,
    config_option,
    current_runs,
    json_option,
    params_option,
    print_json,
    run_argument,
    server_option,
)
from jobcube.cli.plain import PlainView
from jobcube.cli.reports import print_ending, print_steps
from jobcube.engine.requests import Changes, Options
from jobcube.errors import JobcubeError
from jobcube.runs import Started
from jobcube.store.feed import LogText
from jobcube.store.records import Event, State

STEPS_LISTED = 50  # A run with more ends with its headline alone.

detach_option = click.option("--detach", is_flag=True, help="Print the run's id and leave it running.")
no_cache_option = click.option("--no-cache", is_flag=True, help="Run steps even if their results are cached.")
parallelism_option = click.option("--parallelism", type=click.IntRange(1), help="How many steps run at once.")


class View(Protocol):
    backlog: int | None

    def show(self, item: Event | LogText | None) -> None: ...

    def say(self, line: str) -> None: ...

    def close(self) -> None: ...


@click.command()
@click.argument("pipeline", type=click.Path())
@params_option
@backend_option
@parallelism_option
@no_cache_option
@click.option("--no-gpu", is_flag=True, help="Run steps that ask for GPUs without any.")
@detach_option
@json_option
@server_option
@config_option
def run(pipeline: str, **options: Any) -> None:
    """Run a pipeline. Ctrl-C cancels it; a second one also stops its `finally` steps."""
    sys.exit(run_pipeline(pipeline, None, **options))


def run_pipeline(
    source: str | Mapping[str, Any],
    base: Path | None,
    *,
    params: Mapping[str, str] | None = None,
    parallelism: int | None = None,
    no_cache: bool = False,
    no_gpu: bool = False,
    detach: bool = False,
    as_json: bool = False,
) -> int:
    """Returns the command's exit status."""
    runs = current_runs()
    options = Options(parallelism=parallelism, use_cache=not no_cache, use_gpus=not no_gpu)
    start = partial(runs.submit, source, params or {}, options, base=base, detach=detach)
    return _attend(runs, start, detach, as_json)


@click.command()
@run_argument
@click.option(
    "--from",
    "rerun",
    multiple=True,
    metavar="STEP",
    shell_complete=complete_step,
    help="Rerun this step too.",
)
@params_option
@click.option("--refresh", is_flag=True, help="Use the pipeline, files and templates as they are now.")
@click.option(
    "--keep",
    multiple=True,
    metavar="STEP",
    shell_complete=complete_step,
    help="Keep the results of this step and those before it, whatever changed.",
)
@parallelism_option
@no_cache_option
@detach_option
@json_option
@server_option
@config_option
def resume(run: str, no_cache: bool, detach: bool, as_json: bool, **asked: Any) -> None:
    """Rerun what did not succeed or has new inputs, and adopt what is still running."""
    runs, changes = current_runs(), Changes(use_cache=not no_cache, **asked)
    sys.exit(_attend(runs, partial(runs.resume, run, changes, detach=detach), detach, as_json))


def _cancel_on_signals(run: str) -> list[int]:
    """Returns the signals received so far. A thread acts on them, since this one may be stuck printing."""
    received: list[int] = []
    runs, turn = current_runs(), threading.Lock()

    def cancel() -> None:
        try:
            with turn:
                runs.request_cancel(run, force=len(received) > 1)
        except JobcubeError as error:
            click.echo(f"cannot cancel: {error}", err=True)

    def handle(number: int, frame: object) -> None:
        received.append(number)
        threading.Thread(target=cancel).start()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)
    return received


def _attend(runs: AnyRuns, start: Callable[[], Started], detach: bool, as_json: bool) -> int:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    started = start()
    signals = _cancel_on_signals(started.id)
    for warning in started.warnings:
        click.echo(str(warning), err=True)
    if detach:
        if as_json:
            print_json(runs.report(started.id))
        else:
            click.echo(started.id)
        return 0

    _follow(runs, started, signals, on_stderr=as_json)
    report = runs.wait(started.id)
    if as_json:
        print_json(report)
    elif sys.stdout.isatty() and len(report.steps) <= STEPS_LISTED:
        print_steps(report)
    print_ending(runs, report, err=as_json)
    return 128 + signals[0] if signals else int(report.state is not State.SUCCEEDED)


def _follow(runs: AnyRuns, started: Started, signals: list[int], *, on_stderr: bool) -> None:
    stream = sys.stderr if on_stderr else sys.stdout
    view: View = PlainView(stream.buffer)
    if stream.isatty():
        from jobcube.cli.live import LiveView

        view = LiveView(runs.report(started.id), stderr=on_stderr)
    announced = 0
    with closing(view):
        view.say(f"run {started.id} {'resumed' if started.after else 'started'}")
        for item in runs.watch(started.id, after=started.after, backlog=view.backlog):
            view.show(item)
            if len(signals) > announced:
                announced = len(signals)
                advice = "; Ctrl-C again also stops `finally` steps" if announced == 1 else ""
                view.say(f"cancelling{advice}")
