"""Which steps a resume runs again."""

from pathlib import Path

import pytest

import jobcube
from tests.support import write


def states(run):
    return {name: step.state for name, step in run.steps.items()}


def test_only_failed_instances_and_their_dependants_run_again(ledger, tmp_path):
    run = jobcube.run(
        {
            "name": "p",
            "steps": {
                "fan": ledger.step(f"test {{{{ item }}}} != b || test -e {tmp_path}/ok", for_each=["a", "b"]),
                "after": ledger.step(needs=["fan"]),
                "beside": ledger.step(),
            },
            "finally": {"last": ledger.step()},
        }
    )
    assert (run.state, ledger.take()) == ("failed", ["beside", "fan[0]", "fan[1]", "last"])
    write("ok", "")
    run = jobcube.resume(run.id)
    assert (run.state, ledger.take()) == ("succeeded", ["after", "fan[1]", "last"])
    assert (run.steps["fan[0]"].attempts, run.steps["fan[1]"].attempts) == (1, 2)
    assert (jobcube.resume(run.id).state, ledger.take()) == ("succeeded", [])


def test_a_new_param_reruns_its_readers_and_resizes_a_fan_out(ledger):
    steps = {
        "fixed": ledger.step(),
        "fan": ledger.step("echo {{ item }}", for_each="{{ params.sizes }}"),
        "join": ledger.step("echo n={{ steps.fan.results | length }} >> $JOBCUBE_OUTPUTS"),
    }
    run = jobcube.run({"name": "p", "params": {"sizes": [1, 2, 3]}, "steps": steps})
    ledger.take()
    run = jobcube.resume(run.id, {"sizes": [1, 5]})
    assert ledger.take() == ["fan[1]", "join"]
    assert list(run.steps) == ["fixed", "fan[0]", "fan[1]", "join"]
    assert run.steps["join"].outputs == {"n": "2"}
    assert jobcube.resume(run.id).params == {"sizes": [1, 5]}


def test_a_result_does_not_outlive_the_one_it_came_from(ledger, tmp_path):
    steps = {
        "first": ledger.step(f"test ! -e {tmp_path}/broken"),
        "second": ledger.step("echo x=1 >> $JOBCUBE_OUTPUTS", needs=["first"]),
    }
    run = jobcube.run({"name": "p", "steps": steps})
    write("broken", "")
    run = jobcube.resume(run.id, rerun=["first"])
    assert states(run) == {"first": "failed", "second": "upstream_failed"}
    assert run.steps["second"].outputs == {}


def test_a_checkpoint_survives_a_mend_but_not_new_arguments():
    script = (
        'echo x >> "$JOBCUBE_STEP_DIR/checkpoint"; echo "lines=$(wc -l < "$JOBCUBE_STEP_DIR/checkpoint")" '
    )
    script += '>> "$JOBCUBE_OUTPUTS"; '
    write("train.sh", script + "exit 1")
    steps = {"train": {"run": "sh train.sh {{ params.rate }}", "outputs": {"lines": "integer"}}}
    run = jobcube.run(
        write("p.yaml", {"name": "p", "params": {"rate": 1}, "files": ["train.sh"], "steps": steps})
    )
    write("train.sh", script)
    assert jobcube.resume(run.id).state == "failed"  # As submitted.
    assert jobcube.resume(run.id, refresh=True).steps["train"].outputs == {"lines": 3}
    assert jobcube.resume(run.id, {"rate": 2}).steps["train"].outputs == {"lines": 1}
    assert jobcube.resume(run.id, rerun=["train"]).steps["train"].outputs == {"lines": 1}


def test_an_edited_file_reruns_everything_that_is_not_kept(ledger):
    write("code.txt", "one")
    steps = {"a": ledger.step(), "b": ledger.step(needs=["a"]), "c": ledger.step("cat code.txt", needs=["b"])}
    run = jobcube.run(write("p.yaml", {"name": "p", "files": ["code.txt"], "steps": steps}))
    ledger.take()
    jobcube.resume(run.id, refresh=True)
    assert ledger.take() == []
    write("code.txt", "two")
    jobcube.resume(run.id, refresh=True, keep=["b"])
    assert (ledger.take(), jobcube.logs(run.id, "c")) == (["c"], "onetwo")
    jobcube.resume(run.id)
    assert ledger.take() == []
    write("code.txt", "three")
    jobcube.resume(run.id, refresh=True)
    assert ledger.take() == ["a", "b", "c"]


def test_a_refresh_adds_and_removes_steps(ledger):
    run = jobcube.run(
        write("p.yaml", {"name": "p", "steps": {"a": ledger.step(), "b": ledger.step("false")}})
    )
    ledger.take()
    write("p.yaml", {"name": "p", "steps": {"a": ledger.step(timeout="1h"), "c": ledger.step(needs=["a"])}})
    run = jobcube.resume(run.id, refresh=True)
    assert (states(run), ledger.take()) == ({"a": "succeeded", "c": "succeeded"}, ["c"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rerun": ["tain"]}, "did you mean 'train'"),
        ({"params": {"rate": "fast"}}, "rate"),
        ({"rerun": ["train"], "keep": ["train"]}, "--keep holds its result"),
        ({"refresh": True}, "p.yaml"),
    ],
)
def test_a_refused_resume_changes_nothing(changes, message):
    file = write("p.yaml", {"name": "p", "params": {"rate": 1}, "steps": {"train": {"run": "false"}}})
    run = jobcube.run(file)
    Path(file).unlink()
    with pytest.raises(jobcube.InvalidInput, match=message):
        jobcube.resume(run.id, **changes)
    assert jobcube.status(run.id) == run
    assert jobcube.resume(run.id).steps["train"].attempts == 2
