"""Failures, retries, skips and timeouts."""

import re

from tests.behaviour.reading import assert_explained, outputs, reason, states
from tests.support import write


def test_a_failure_stops_only_what_depends_on_it(lab, jobcube):
    lab.pipeline("""
        steps:
          broken:
            run: echo first line; echo the disk is on fire >&2; touch $LAB/broken; exit 7
            outputs: {score: number}
          dependant: {needs: [broken], run: $LAB/note}
          further: {needs: [dependant], run: $LAB/note}
          independent: {run: $LAB/await broken; $LAB/note}
          later: {needs: [independent], run: $LAB/note}
          regardless:
            always: true
            run: $LAB/note "regardless {{ steps.broken.state }} {{ steps.broken.outputs.score is none }}"
        finally:
          alert:
            when: "{{ run.state == 'failed' }}"
            run: echo failures={{ run.failures }} >>"$JOBCUBE_OUTPUTS"
          cheer:
            when: "{{ run.state == 'succeeded' }}"
            run: $LAB/note
    """)
    printed = jobcube("run", "pipeline.yaml", code=1).output
    run = jobcube.json("status", "last")

    assert run["state"] == "failed"
    assert states(run) == {
        "broken": "failed",
        **dict.fromkeys(["dependant", "further"], "upstream_failed"),
        **dict.fromkeys(["independent", "later", "regardless", "alert"], "succeeded"),
        "cheer": "skipped",
    }
    assert_explained(run)
    assert lab.take_notes() == ["independent", "later", "regardless failed true"]
    assert "broken" in outputs(run, "alert")["failures"]
    assert run["steps"]["later"]["finished_at"] <= run["steps"]["alert"]["started_at"]

    assert "\x1b" not in printed
    ending = printed[printed.rindex("broken failed") :]
    assert re.search(rf"\b7\b.*the disk is on fire.*jobcube resume {run['id']}\n\Z", ending, re.DOTALL)


def test_allowed_failures_and_retries_leave_a_run_successful(lab, jobcube):
    lab.pipeline("""
        steps:
          flaky:
            retries: 3
            run: |
              echo try >>"$JOBCUBE_STEP_DIR/tries"
              echo "attempt $JOBCUBE_ATTEMPT"
              echo "from$JOBCUBE_ATTEMPT=yes" >>"$JOBCUBE_OUTPUTS"
              test "$(wc -l <"$JOBCUBE_STEP_DIR/tries")" -eq 2
          hopeless: {retries: 1, allow_failure: true, run: exit 3}
          sweep:
            for_each: [other=1, score=high, score=0.5]
            allow_failure: true
            run: echo {{ item }} >>"$JOBCUBE_OUTPUTS"
            outputs: {score: number}
          collect:
            needs: [hopeless]
            run: $LAB/note "{{ steps.sweep.outputs.score }} {{ steps.sweep.results[0].index }}"
    """)
    run = lab.run()

    assert states(run) == {
        **dict.fromkeys(["flaky", "sweep[2]", "collect"], "succeeded"),
        **dict.fromkeys(["hopeless", "sweep[0]", "sweep[1]"], "failed"),
    }
    assert [run["steps"][name]["attempts"] for name in ("flaky", "hopeless")] == [2, 2]
    assert outputs(run, "flaky") == {"from2": "yes"}
    assert re.findall(r"attempt \d$", jobcube("logs", "last", "flaky").stdout, re.M) == [
        "attempt 1",
        "attempt 2",
    ]
    assert "score" in reason(run, "sweep[0]")
    assert re.search("score.*high", reason(run, "sweep[1]"))
    assert lab.notes() == ["[0.5] 2"]


def test_a_timeout_ends_the_whole_tree_and_does_not_count_waiting(lab):
    lab.configure(stop_grace="1s")
    lab.pipeline("""
        parallelism: 2
        steps:
          stubborn:
            timeout: 2s
            priority: 1
            run: |
              trap '' TERM
              setsid sleep 600 &
              sleep 600
          polite:
            timeout: 2s
            priority: 1
            retries: 1
            run: |
              trap '$LAB/note "polite got TERM"; exit 0' TERM
              sleep 600 &
              wait
          patient: {timeout: 2s, run: $LAB/note}
    """)
    run = lab.run(code=1)

    assert states(run) == {"stubborn": "failed", "polite": "failed", "patient": "succeeded"}
    assert all(re.search("time.*2s", reason(run, name)) for name in ("stubborn", "polite"))
    assert lab.take_notes() == ["patient", "polite got TERM", "polite got TERM"]


def test_a_file_that_was_not_copied_is_pointed_out(jobcube):
    write("fit.py", "import helpers; open('data/rows.csv'); open('nowhere.csv')")
    write("helpers.py", "")
    write("data/rows.csv", "")

    def ending(*files, command="python fit.py"):
        return jobcube("template", "run", *files, "shell", "--command", command, code=1).output

    assert "`template run --file helpers.py`" in ending()
    assert "data/rows.csv is in this folder" in ending("--file=helpers.py")
    assert "data/rows.csv is in this folder" in ending(command="cat $(echo data)/rows.csv")
    assert "is in this folder" not in ending("--file=helpers.py", "--file=data")
