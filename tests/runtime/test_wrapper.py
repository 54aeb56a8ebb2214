"""The wrapper by itself, with no runner, in each shell that it meets."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from jobcube.backends.record import Record, parse_record
from jobcube.runtime import WRAPPER
from tests.support import program, wait_for, write


@pytest.fixture(params=["dash", "bash", "busybox sh"])
def start(request, tmp_path):
    name, *applet = request.param.split()
    started = []

    def start(script, env=None, words=(), **settings):
        number = len(started) or ""
        settings = {"status": f"status{number}", "log": f"log{number}", "pipe": f"pipe{number}"} | settings
        variables = {f"JOBCUBE_WRAP_{key.upper()}": str(value) for key, value in settings.items()}
        command = [program(name), *applet, WRAPPER, *(words or ("sh", "-c")), script]
        env = {**os.environ, **variables, **(env or {})}
        pipes = dict.fromkeys(("stdout", "stderr") if "runner" in settings else ("stdout",), subprocess.PIPE)
        started.append(subprocess.Popen(command, env=env, start_new_session=True, **pipes))
        return started[-1]

    yield start
    for wrapper in started:
        with wrapper:
            wrapper.terminate()


def log():
    return Path("log").read_bytes() if Path("log").exists() else b""


def record():
    return parse_record(Path("status").read_text())


def logged_processes_have_ended():
    def ended(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    pids = [int(word) for word in log().split()]
    return pids and wait_for(lambda: all(map(ended, pids)), "the step's processes to end", timeout=10)


def test_keeps_every_byte_and_the_exit_code(start):
    wrapper = start(
        r"printf 'a\0\377\n'; echo b >/dev/stderr; echo c >/dev/stdout; env | grep _WRAP_; exit 3", echo=1
    )
    assert wrapper.communicate()[0] == log() == b"a\0\xff\nb\nc\n"
    assert wrapper.returncode == 3
    assert record() == Record(wrapper.pid, "exit", 3)


def test_term_gives_children_their_grace_and_is_never_success(start):
    child = "trap 'sleep 0.1; echo saved; exit' TERM; echo ready; while :; do sleep 1 & wait; done"
    wrapper = start(f'trap "exit 0" TERM; setsid sh -c "{child}" >>log & wait')
    wait_for(lambda: log() == b"ready\n", "the child")
    wrapper.send_signal(signal.SIGTERM)
    assert wrapper.wait() == 143
    assert log() == b"ready\nsaved\n"
    assert record().ending == "term"


def test_what_ignores_term_is_killed_wherever_it_went(start):
    wrapper = start("trap '' TERM; (setsid sleep 600 & echo $!); echo $$; touch ready; sleep 600", grace=0.1)
    wait_for(Path("ready").exists, "the step")
    wrapper.terminate()
    assert wrapper.wait() == 143
    assert logged_processes_have_ended()


def test_a_script_can_run_in_its_shell(start):
    write("script", 'set -e; echo "$# $1"; sh -c "exit 3"; echo unreached')
    assert start("an argument", words=(".", "./script")).wait() == 3
    assert (log(), record().code) == (b"1 an argument\n", 3)


def test_a_term_that_comes_while_a_runner_tends_the_log_is_not_lost(start):
    os.mkfifo("tender")
    wrapper = start(
        "trap 'echo saved; exit' TERM; echo a; touch ready; sleep 600 & wait",
        runner="tending",
        pipe="",
        prologue="exec 1<tender",
    )
    with open("tender", "w"):
        wait_for(Path("ready").exists, "the step")
        wrapper.terminate()
        assert log() == b""
    assert wrapper.wait() == 143
    assert log() == b"a\nsaved\n"


def test_enforces_the_timeout(start):
    assert start("sleep 600", timeout=0.1, grace=1).wait() == 124
    assert record().ending == "timeout"


def test_a_daemon_that_holds_the_log_does_not_hold_the_step(start):
    assert start("setsid sleep 600 & echo $!").wait() == 0
    assert logged_processes_have_ended()


def test_masks_secrets_across_writes_and_stays_live(start):
    secrets = {
        "SHORT": "a.*[b\\n&",
        "LONG": "a.*[b\\n&tail",
        "KEY": "{\r\n  first 密碼\r\n  second line\r\n}\n",
    }
    script = r"""
        printf 'no newline a.*'; until [ -e go ]; do sleep 0.02; done
        printf '%s\n' '[b\n& x' "$LONG" "$KEY"; echo $KEY | tr -d '\r'; printf '\0\377{} a.'
    """
    wrapper = start(script, secrets, secrets="SHORT LONG KEY UNSET", echo=1)
    wait_for(lambda: log() == b"no newline ", "the start of the line")
    Path("go").touch()
    assert wrapper.communicate()[0] == log() == b"no newline *** x\n***\n***\n\n{ *** *** }\n?\xff{} a."


def test_masks_one_endless_line(start):
    code = "import sys; sys.stdout.write(('x' * 997 + 'hunter2') * 2000)"
    assert start(f'{sys.executable} -c "{code}"', {"TOKEN": "hunter2"}, secrets="TOKEN").wait() == 0
    assert log() == (b"x" * 997 + b"***") * 2000


def test_replicas_move_an_old_step_folder_aside_once(start, tmp_path):
    folder = tmp_path / "step dir"
    folder.mkdir()
    (folder / "old").touch()
    env = {"JOBCUBE_STEP_DIR": str(folder), "JOBCUBE_WORLD_SIZE": "4"}
    replicas = [start(f'touch "$JOBCUBE_STEP_DIR/{rank}"', env, aside="aside/1") for rank in range(4)]
    assert [replica.wait() for replica in replicas] == [0] * 4
    assert sorted(os.listdir(folder)) == ["0", "1", "2", "3"]
    assert os.listdir("aside/1/step dir") == ["old"]


def test_hooks_and_a_missing_working_directory(start):
    wrapper = start("touch ran", prologue="JOBCUBE_WRAP_WORKDIR=gone", epilogue='echo "$jc_exit $jc_record"')
    assert wrapper.communicate()[0] == b"125 ending=exit code=125\n"
    assert b"cannot enter the working directory gone" in log()
    assert record().setup_failed
    assert not Path("ran").exists()


@pytest.mark.parametrize("secrets", ["", "HOME"])
def test_a_log_that_cannot_be_written_is_a_failure(start, secrets):
    assert start("echo lost", log="/dev/full", secrets=secrets).wait() == 125
    assert record().log_failed


def test_leaves_no_orphan_for_the_first_process_to_reap():
    """A runner that is a container's entry point inherits orphans, as a subreaper does."""
    reaper = f"""if True:
        import ctypes, os, psutil, subprocess
        ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER
        os.environ.update(JOBCUBE_WRAP_STATUS="status", JOBCUBE_WRAP_PIPE="pipe", JOBCUBE_WRAP_TIMEOUT="600")
        for _ in range(20):
            subprocess.check_call(["sh", {str(WRAPPER)!r}, "true"], start_new_session=True)
        print(len(psutil.Process().children()))
    """
    assert subprocess.check_output([sys.executable, "-c", reaper]) == b"0\n"
