"""What makes a brief step cheap must not show in its result."""

import asyncio
import os
import subprocess
import sys

import pytest
from msgspec.structs import replace

from jobcube.backends.local import log_pipe
from jobcube.backends.local.command import wrapped_command
from jobcube.workload import Ending
from tests.local.conftest import SHELL
from tests.support import REPO, wait_for, write

needs_splice = pytest.mark.skipif(not hasattr(os, "splice"), reason="only Linux has splice")


@pytest.mark.parametrize(
    ("command", "shares_the_shell"),
    [
        ('python train.py --lr "${JOBCUBE_VALUE_0}" --out $OUT/a.pt 2>&1\n', True),
        ("cd data && ./run.sh >out.txt", True),
        ("kill $$", False),
        ("kill ${$}", False),
        ("kill $PPID", False),
        ("echo $0", False),
        ("cd a && . ./env.sh", False),
        ("eval $X", False),
        ("server &", False),
        ("a\nb", False),
    ],
)
def test_only_a_command_that_cannot_tell_shares_the_wrappers_shell(local, command, shares_the_shell):
    assert (wrapped_command(local.workload(command).task)[0] == ".") is shares_the_shell


async def test_a_users_own_shell_template_keeps_its_own_shell(local):
    launcher = write("shell/launcher.sh", 'echo "$0"')
    await local.run("true", program=replace(SHELL, folder=str(launcher.parent)))
    assert local.log() == f"{launcher}\n"


@pytest.mark.parametrize("command", ["env", "ls /proc/self/fd", "grep ^Sig.[gl] /proc/self/status", "exit 4"])
async def test_a_program_starts_alike_from_either_shell(local, command):
    results = []
    for number, text in enumerate((command, f"{command};"), 1):
        outcome = await local.run(text, number=number)
        lines = [line for line in local.log(number=number).splitlines() if "JOBCUBE_" not in line]
        results.append((outcome.exit_code, sorted(lines)))
    assert results[0] == results[1] != (0, [])


@pytest.mark.parametrize("seconds", [0, 0.005, 60])
async def test_the_log_is_whole_wherever_the_relay_takes_over(local, monkeypatch, seconds):
    monkeypatch.setattr(log_pipe, "TENDING_SECONDS", seconds)
    outcome = await local.run(r"printf 'a\0\n'; seq 500000 >/dev/stderr; (sleep 0.1; echo late) &")
    assert outcome.ending is Ending.SUCCEEDED
    assert local.log() == "a\0\n" + "".join(f"{number}\n" for number in range(1, 500_001)) + "late\n"


@needs_splice
async def test_a_runner_that_gives_up_leaves_the_log_to_the_wrapper(local, monkeypatch):
    monkeypatch.setattr(log_pipe, "TENDING_SECONDS", 600)
    workload = local.workload("echo a; touch ready; until [ -e go ]; do sleep 0.01; done; echo b")
    watch = await local.start(workload)
    watch.cancel()
    await asyncio.wait([watch])
    (local.workspace / "go").touch()
    wait_for(lambda: local.log() == "a\nb\n", "the log")  # With the event loop blocked.


@needs_splice
async def test_a_runner_that_is_killed_while_copying_loses_no_byte(local):
    runner = f"""if True:
        import asyncio, os, pathlib
        from jobcube.backends.local import log_pipe
        from tests.local.conftest import Local
        log_pipe.TENDING_SECONDS = 600
        local = Local(pathlib.Path({str(local.home)!r}), {local.id!r})
        asyncio.run(local.run("seq 300000; kill -9 %d & seq 300001 600000" % os.getpid()))
    """
    assert subprocess.call([sys.executable, "-c", runner], cwd=REPO) == -9
    assert (await local.backend.adopt(local.workload("").attempt, local)).ending is Ending.SUCCEEDED
    assert local.log().split() == [str(number) for number in range(1, 600_001)]
