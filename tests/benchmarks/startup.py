"""The commands that should answer at once, with one stored run and with 10,000."""

import sys
import tempfile
from pathlib import Path

from tests.benchmarks.local import peer
from tests.benchmarks.racing import Race, command
from tests.benchmarks.server import store_runs
from tests.support.cli import JOBCUBE


def completing(*words):
    typed = {"COMP_WORDS": " ".join(("jobcube", *words)), "COMP_CWORD": str(len(words) + 1)}
    return [JOBCUBE], typed | {"_JOBCUBE_COMPLETE": "bash_complete"}


COMMANDS = {
    "--help": ([JOBCUBE, "--help"], {}),
    "status": ([JOBCUBE, "status", "last"], {}),
    "runs": ([JOBCUBE, "runs"], {}),
    "Complete a command": completing(),
    "Complete a run": completing("status"),
    "Complete a step": completing("logs", "last"),
    "Complete a run to resume": completing("resume"),
    "jobcube.status in Python": ([sys.executable, "-c", "import jobcube; jobcube.status('last')"], {}),
}


def races():
    with tempfile.TemporaryDirectory() as many, tempfile.TemporaryDirectory() as one:
        store_runs(Path(many), 10_000)
        store_runs(Path(one), 0)
        for title, (words, env) in COMMANDS.items():
            runners = {
                "jobcube": command(*words, env=env | {"JOBCUBE_HOME": many}),
                "with one run": command(*words, env=env | {"JOBCUBE_HOME": one}),
                "luigi --help": peer("luigi", "luigi", "--help"),
            }
            yield Race(title, None, runners, {"luigi --help": 1})
