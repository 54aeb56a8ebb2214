"""Moments that the random trials hit only now and then, held still."""

import os
import signal
import subprocess
from pathlib import Path

from tests.kubernetes.steps import GATE, open_gate, pod_of
from tests.support import wait_for, write


def step(then="true", **keys):
    return {"run": f'echo "$JOBCUBE_STEP" >>{Path.cwd()}/ledger; {then}', **keys}


def until(name):
    return f"until [ -e {Path.cwd()}/{name} ]; do sleep 0.05; done"


def ledger():
    return Path("ledger").read_text().split() if Path("ledger").exists() else []


def kill(*processes):
    for process in processes:
        process.kill()
        process.wait()


def test_a_resume_after_a_killed_cancel_does_not_blame_the_steps(jobcube):
    linger = f"trap 'touch {Path.cwd()}/stopping; {until('go')}; exit' TERM"
    runner = jobcube.start(
        "run", write("p.yaml", {"steps": {"a": step(f"{linger}; echo up; {until('go')}")}})
    )
    wait_for(lambda: "up" in jobcube("logs", "last", code=None).stdout, "the step")
    cancel = jobcube.start("cancel", "last")
    wait_for(Path("stopping").exists, "the TERM")
    kill(cancel, runner)
    Path("go").touch()

    assert jobcube.json("resume", "last")["steps"]["a"]["attempts"] == 2


def test_a_second_cancel_adopts_a_finally_step_and_says_what_it_waits_for(jobcube):
    steps = {"a": step(until("go")), "b": step()}
    pipeline = {"parallelism": 1, "steps": steps, "finally": {"last": step(until("go"))}}
    runner = jobcube.start("run", write("p.yaml", pipeline))
    wait_for(ledger, "the first step")
    runner.send_signal(signal.SIGINT)
    wait_for(lambda: "last" in ledger(), "the finally step")
    kill(runner)

    cancel = jobcube.start("cancel", "last")
    assert cancel.stdout.readline() == "waiting for last: running\n"
    Path("go").touch()
    assert cancel.wait() == 0
    assert ledger() == ["a", "last"]


def test_cancel_keeps_the_result_of_a_pod_that_went_unseen(namespace, jobcube):
    runner = jobcube.start("run", write("p.yaml", {"steps": {"a": {"run": f"{GATE}; echo done"}}}))
    jobcube.wait_for("running", step="a")
    kill(runner)
    open_gate(namespace)
    wait_for(lambda: pod_of(namespace, "a")["status"]["phase"] == "Succeeded", "the step to finish")
    namespace.kubectl("delete", "jobs", "--all", "--cascade=foreground")  # As a killed `cancel` would.

    assert jobcube.json("cancel", "last")["steps"]["a"]["state"] == "succeeded"
    assert jobcube("logs", "last", "a").stdout == "done\n"


def test_a_signal_cancels_a_run_whose_output_nobody_reads(jobcube):
    runner = jobcube.start("run", write("p.yaml", {"steps": {"a": {"run": "seq 200000; sleep 600"}}}))
    wait_for(lambda: "pipe_write" in Path(f"/proc/{runner.pid}/wchan").read_text(), "a full pipe")
    runner.terminate()
    jobcube.wait_for("cancelled")
    runner.communicate()
    assert runner.returncode == 143


def test_clean_finds_what_a_killed_submission_or_cache_save_left(jobcube, home):
    """Each is killed in the middle of copying many files."""
    Path("data").mkdir()
    subprocess.run("seq 8000 | xargs touch", shell=True, cwd="data", check=True)
    submit = jobcube.start("run", write("p.yaml", {"files": ["data"], "steps": {"a": step()}}))
    wait_for(lambda: next(home.glob("runs/*/inputs-1/files/data"), None), "the copy", interval=0.001)
    kill(submit)
    cached = step(f"mv {Path.cwd()}/data .", cache={"paths": ["data"]})
    runner = jobcube.start("run", write("p.yaml", {"steps": {"a": cached}}))
    wait_for(lambda: next(home.glob("cache/*"), None), "the copy", interval=0.001)
    kill(runner)

    assert jobcube.json("resume", "last")["steps"]["a"]["attempts"] == 1
    assert len(jobcube.json("clean")["deleted"]) == 1
    assert jobcube.json("clean", "--cache") == {"deleted": 0}
    assert os.listdir(home / "runs") + os.listdir(home / "cache") == []


def test_a_full_disk_stops_the_runner_and_loses_no_result(disk, jobcube):
    first = step(f'echo "n=1" >>$JOBCUBE_OUTPUTS; touch {Path.cwd()}/up; {until("go")}')
    pipeline = write("p.yaml", {"steps": {"a": first, "b": step(needs=["a"])}})
    runner = jobcube.start("run", pipeline)
    wait_for(Path("up").exists, "the step")
    disk.fill()
    Path("go").touch()

    assert "disk is full" in runner.communicate()[0]
    assert "has no runner" in jobcube.json("status", "last")["reason"]
    disk.free()
    assert jobcube.json("resume", "last")["steps"]["a"]["outputs"] == {"n": "1"}
    assert ledger() == ["a", "b"]


def test_a_run_that_filled_the_disk_can_be_cancelled_and_cleaned(disk, jobcube):
    flood = f"{until('go')}; yes >flood || touch {Path.cwd()}/full; sleep 600"
    pipeline = write("p.yaml", {"steps": {"a": step(flood)}})
    runner = jobcube.start("run", pipeline)
    wait_for(ledger, "the step")
    kill(runner)
    jobcube("status", "last")  # The last to close the database deletes its working files.
    Path("go").touch()
    wait_for(Path("full").exists, "a full disk")

    assert jobcube.json("cancel", "last")["state"] == "cancelled"
    jobcube("clean")
    jobcube("run", write("p.yaml", {"steps": {"a": {"run": "head -c 20000000 /dev/zero >file"}}}))


def test_twenty_commands_share_a_new_state_folder(jobcube):
    write("jobcube.yaml", {"queues": {"one": {"max_concurrent": 1}}})
    alone = f"mkdir {Path.cwd()}/held && sleep 0.02 && rmdir {Path.cwd()}/held"
    shared = step("echo same >file", cache={"paths": ["file"]})
    pipeline = write(
        "p.yaml", {"steps": {"a": shared, "b": step(f"cat file; {alone}", needs=["a"], queue="one")}}
    )
    others = [("runs",), ("queue",), ("clean", "--cache"), ("clean", "--older-than", "1h")]
    commands = [*[("run", pipeline)] * 16, *others]

    for process in [jobcube.start(*command) for command in commands]:
        output = process.communicate()[0]
        assert process.returncode == 0, output
        assert process.args[1] != "run" or "b | same" in output
    assert [run["state"] for run in jobcube.json("runs")] == ["succeeded"] * 16
    assert ledger().count("b") == 16
