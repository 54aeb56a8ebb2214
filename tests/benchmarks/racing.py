"""Times runners on the same work, in turns, and reports their medians as ratios."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from tests.support import write
from tests.support.cli import JOBCUBE

# Folders go only when a race ends. On ext4 with no journal, making a file is slow just after many were
# deleted, and no runner should pay for the clean-up of the one before it.
_leftovers = ExitStack()


@dataclass(frozen=True)
class Work:
    shape: str  # chain, fan-out or tree.
    size: int
    at_once: int
    command: str = "true"

    def pipeline(self):
        if self.shape == "fan-out":
            steps = {"each": {"for_each": list(range(self.size)), "run": self.command}}
        else:
            steps = {f"s{step}": {"run": self.command} for step in range(self.size)}
            for step in range(1, self.size):
                steps[f"s{step}"]["needs"] = [f"s{step - 1 if self.shape == 'chain' else (step - 1) // 2}"]
        return {"name": "bench", "parallelism": self.at_once, "steps": steps}

    def env(self):
        return {f"BENCH_{name.upper()}": str(value) for name, value in vars(self).items()}


@dataclass
class Race:
    title: str
    work: Work | None
    runners: dict[str, Callable[[Work], float]]  # Each does the work and returns its seconds.
    goals: dict[str, float] = field(default_factory=dict)  # The least (runner's time / jobcube's).
    slow_runners: dict = field(default_factory=dict)  # Added by --slow.
    rehearse: Callable | None = None  # Called for each runner, before the first round.

    def run(self, rounds):
        names = list(self.runners)
        if self.rehearse:
            for name, runner in self.runners.items():
                self.rehearse(name, runner, self.work)
        times = {name: [] for name in names}
        with _leftovers:
            for turn in range(rounds):
                # Each round starts with another runner, so that none always follows the same one.
                for name in names[turn % len(names) :] + names[: turn % len(names)]:
                    times[name].append(self.runners[name](self.work))
        return times

    def report(self, times):
        ours = statistics.median(times["jobcube"])
        print(f"\n{self.title:36}{'median s':>9}{'range':>18}{'/ jobcube':>11}  goal")
        for name, seconds in times.items():
            median, spread = statistics.median(seconds), f"{min(seconds):.3f}-{max(seconds):.3f}"
            goal = self.goals.get(name)
            verdict = "" if goal is None else f"{goal:.2f} {'met' if median / ours >= goal else 'MISSED'}"
            print(f"  {name:34}{median:9.3f}{spread:>18}{median / ours:11.2f}  {verdict}", flush=True)


def timed(*command, env=None, files=None):
    """The seconds that a command takes from start to exit, in an empty folder and with no earlier state."""
    folder = _leftovers.enter_context(tempfile.TemporaryDirectory())
    with tempfile.TemporaryFile() as output:
        for name, content in (files or {}).items():
            write(Path(folder, name), content)
        env = os.environ | {"HOME": folder, "JOBCUBE_HOME": f"{folder}/state"} | (env or {})
        started = time.perf_counter()
        code = subprocess.call(command, cwd=folder, env=env, stdout=output, stderr=output)
        seconds = time.perf_counter() - started
        if code:
            output.seek(0)
            raise SystemExit(
                f"{command} exited with {code}:\n{output.read()[-3000:].decode(errors='replace')}"
            )
        return seconds


def command(*words, **options):
    """A runner that times this command."""
    return lambda _: timed(*words, **options)


def jobcube(verb, work, env=None, **keys):
    return timed(JOBCUBE, verb, "bench.yaml", env=env, files={"bench.yaml": work.pipeline() | keys})
