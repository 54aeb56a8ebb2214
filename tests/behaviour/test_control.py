"""Detaching, following, limiting and cancelling a live run."""

import signal

from tests.behaviour.reading import assert_explained, states
from tests.support import wait_for

ENDLESS = """
    parallelism: 1
    steps:
      busy:
        priority: 1
        run: setsid sleep 600 & echo working; $LAB/note; sleep 600
      next-in-line: {run: $LAB/note}
      dependant: {needs: [busy], run: $LAB/note}
    finally:
      tidy: {run: "$LAB/note 'tidy {{ run.state }}'"}
"""
CANCELLED = dict.fromkeys(["busy", "next-in-line", "dependant"], "cancelled") | {"tidy": "succeeded"}


def test_a_detached_run_is_followed_and_cancelled_from_elsewhere(lab, jobcube):
    lab.pipeline(ENDLESS)
    run_id = jobcube("run", "pipeline.yaml", "--detach").stdout.strip()
    follower = jobcube.start("logs", run_id, "busy", "-f")
    assert follower.stdout.readline() == "working\n"
    lab.wait_for_note("busy")

    live = jobcube.wait_for("running", "busy")
    assert states(live) == {
        "busy": "running",
        "next-in-line": "queued",
        "dependant": "waiting",
        "tidy": "waiting",
    }
    assert_explained(live)
    jobcube("clean")
    assert lab.namespace.objects("pods") if lab.namespace else lab.processes()

    jobcube("cancel", run_id)
    run = jobcube.json("status", run_id)
    assert (run["state"], states(run)) == ("cancelled", CANCELLED)
    assert_explained(run)
    assert lab.notes() == ["busy", "tidy cancelled"]
    assert follower.wait(30) == 0
    assert jobcube.json("cancel", run_id) == run


def test_ctrl_c_cancels_the_run(lab, jobcube):
    lab.pipeline(ENDLESS)
    runner = jobcube.start("run", "pipeline.yaml")
    lab.wait_for_note("busy")
    runner.send_signal(signal.SIGINT)

    assert runner.wait(60) == 130
    assert states(jobcube.json("status", "last")) == CANCELLED


def test_steps_fill_their_limits_and_do_not_pass_them(lab, jobcube):
    lab.pipeline("""
        parallelism: 1
        steps:
          wide: {for_each: [1, 2, 3], run: $LAB/note; $LAB/await go}
          narrow: {for_each: [1, 2], parallelism: 1, priority: 5, run: $LAB/note; $LAB/await go}
    """)
    runner = jobcube.start("run", "pipeline.yaml", "--parallelism", 3)
    wait_for(lambda: len(lab.notes()) >= 3, "three steps to start")

    queued = [name for name, state in states(jobcube.json("status", "last")).items() if state == "queued"]
    assert queued == ["wide[2]", "narrow[1]"]
    assert lab.take_notes() == ["narrow[0]", "wide[0]", "wide[1]"]
    lab.release("go")
    assert runner.wait(60) == 0
    assert lab.take_notes() == ["narrow[1]", "wide[2]"]
