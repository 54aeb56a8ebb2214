"""What counts as a hit."""

from pathlib import Path

import jobcube


def test_hits_follow_cached_upstreams_only(ledger):
    pipeline = {
        "name": "p",
        "steps": {
            "cached": ledger.step(cache=True),
            "after-cached": ledger.step(cache=True, needs=["cached"]),
            "plain": ledger.step(),
            "skipped": ledger.step(when=False, needs=["plain"]),
            "after-plain": ledger.step(cache=True, needs=["skipped"], always=True),
        },
    }
    jobcube.run(pipeline)
    ledger.take()
    run = jobcube.run(pipeline)
    assert ledger.take() == ["after-plain", "plain"]
    jobcube.resume(run.id, rerun=["cached"])
    assert ledger.take() == ["after-cached", "cached"]
    jobcube.run(pipeline, cache=False)
    assert len(ledger.take()) == 4


def test_paths_into_the_workspace_follow_the_hit(ledger):
    make = 'echo data > "$JOBCUBE_STEP_DIR/f"; echo "file=$JOBCUBE_STEP_DIR/f" >> "$JOBCUBE_OUTPUTS"'
    steps = {
        "make": ledger.step(make, cache=True),
        "use": ledger.step("cat {{ steps.make.outputs.file }}", cache=True),
    }
    jobcube.run({"name": "p", "steps": steps})
    ledger.take()
    run = jobcube.run({"name": "p", "steps": steps})
    file = Path(run.steps["make"].outputs["file"])
    assert (ledger.take(), file.is_relative_to(run.workspace), file.read_text()) == ([], True, "data\n")


def test_a_result_that_cannot_be_saved_still_counts(ledger):
    pipeline = {"name": "p", "steps": {"a": ledger.step(cache={"paths": ["absent"]})}}
    step = jobcube.run(pipeline).steps["a"]
    assert step.state == "succeeded"
    assert "absent" in step.notes[0]
    jobcube.run(pipeline)
    assert ledger.take() == ["a", "a"]
