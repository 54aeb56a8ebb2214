"""Brief steps take shortcuts on both backends. A runner that is killed among them still loses nothing."""

import random
import signal
import subprocess
from contextlib import suppress

import pytest

from tests.support import wait_for, write

STEP = 'echo "$JOBCUBE_STEP" >>ledger && echo "of $JOBCUBE_STEP"'


@pytest.mark.parametrize("kills", [2, pytest.param(25, marks=pytest.mark.soak)])
def test_each_runs_once_and_keeps_its_log(jobcube, backend, kills):
    # Enough steps that most kills strike while there are some left.
    count, longest_life = (3 * kills, 2) if backend else (150 * kills, 0.5)
    names = [f"s{number}" for number in range(count)]
    steps = {name: {"run": STEP, "needs": names[max(0, at - 1) : at]} for at, name in enumerate(names)}
    runner = jobcube.start("run", write("p.yaml", {"name": "p", "steps": steps}))
    wait_for(lambda: runner.stdout.readline().endswith("started\n"), "the run to be stored")
    for _ in range(kills):
        with suppress(subprocess.TimeoutExpired):
            runner.communicate(timeout=random.uniform(0, longest_life))
        runner.send_signal(signal.SIGKILL)
        runner.wait()
        runner = jobcube.start("resume", "last")
    runner.communicate()

    assert runner.returncode == 0
    assert jobcube("logs", "last").stdout.splitlines() == [f"{name} | of {name}" for name in names]
    jobcube("download", "last", "ledger")
    with open("ledger") as ledger:
        assert ledger.read().split() == names
