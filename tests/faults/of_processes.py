"""Faults of jobcube's own processes. Each takes the trial and the run that it is aimed at."""

import os
import pty
import signal
import time

import psutil

from tests.support import wait_for


def kill_runner(trial, run):
    trial.kill(run)
    status = trial.status(run)
    assert status["state"] != "running" or "has no runner" in status["reason"]


def submitting(trial):
    """Start a new run, and return its process at some moment of the submission."""
    folders = os.listdir(runs := f"{os.environ['JOBCUBE_HOME']}/runs")
    process = trial.submit()
    wait_for(lambda: len(os.listdir(runs)) > len(folders), "the run's folder", interval=0.001)
    time.sleep(trial.random.random() ** 3 * 0.3)
    return process


def kill_submit(trial, run):
    submitting(trial).kill()


def kill_resume(trial, run):
    trial.kill(run)
    trial.start(run, "resume", run["id"])
    time.sleep(trial.random.uniform(0.1, 0.6))
    trial.kill(run)


def pause_runner(trial, run):
    processes = trial.living(run)
    for process in processes:
        process.send_signal(signal.SIGSTOP)
    time.sleep(trial.random.random())
    for process in processes:
        process.send_signal(signal.SIGCONT)


def close_terminal(trial, run):
    trial.kill(run)
    window, terminal = pty.openpty()

    def take_terminal():
        os.login_tty(terminal)

    process = trial.start(run, "resume", run["id"], start_new_session=False, preexec_fn=take_terminal)
    os.close(terminal)
    os.read(window, 1)
    trial.moment()
    os.close(window)
    process.wait(30)


def resume_twice(trial, run):
    trial.kill(run)
    rivals = [trial.start(run, "resume", run["id"]) for _ in range(2)]
    for rival in rivals:
        wait_for(rival.output.read_text, "an answer")
    said = [rival.output.read_text() for rival in rivals]
    refused = sum("already has a runner" in text for text in said)
    # If little was left to do, the first may have finished before the second asked.
    assert refused == 1 or (refused == 0 and trial.status(run)["state"] == "succeeded"), said


def cancel(trial, run):
    with trial.stopping(run):
        _cancel_to_the_end(trial, run)


def cancel_without_runner(trial, run):
    trial.kill(run)
    cancel(trial, run)


def cancel_a_starting_resume(trial, run):
    trial.kill(run)
    with trial.stopping(run):
        resume = trial.start(run, "resume", run["id"])
        time.sleep(trial.random.uniform(0, 0.2))
        trial.jobcube("cancel", run["id"])
        wait_for(resume.output.read_text, "an answer")
        _cancel_to_the_end(trial, run)


def kill_cancel_and_cancel(trial, run):
    with trial.stopping(run):
        _kill_cancel(trial, run)
        _cancel_to_the_end(trial, run)


def kill_cancel_and_resume(trial, run):
    # A pod whose Job the cancel has just deleted may still start, and is only then stopped.
    with trial.stopping(run, lasts=5 if trial.namespace else 0):
        _kill_cancel(trial, run)


def kill_step(trial, run):
    """As the kernel does to a whole group that runs out of memory, or a restart of the machine to all."""
    with trial.stopping(run):
        for process in psutil.process_iter(["environ", "cmdline"]):
            if (process.info["environ"] or {}).get("JOBCUBE_RUN_ID") == run["id"]:
                try:
                    os.killpg(os.getpgid(process.pid), signal.SIGKILL)
                except ProcessLookupError:
                    continue
                return


def _kill_cancel(trial, run):
    if trial.random.random() < 0.5:
        trial.kill(run)
    trial.start(run, "cancel", run["id"])
    time.sleep(trial.random.uniform(0.1, 0.4))
    trial.moment()
    trial.kill(run)


def _cancel_to_the_end(trial, run):
    assert trial.jobcube.json("cancel", run["id"])["state"] in ("cancelled", "succeeded")
    assert not trial.ledger.alive(run["id"]), "a cancelled run still has processes"


ON_BOTH_BACKENDS = [
    kill_runner,
    kill_submit,
    kill_resume,
    pause_runner,
    close_terminal,
    resume_twice,
    cancel,
    cancel_without_runner,
    cancel_a_starting_resume,
    kill_cancel_and_cancel,
    kill_cancel_and_resume,
]
