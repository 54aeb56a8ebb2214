"""The order and number of steps that run at once, and the Python interface around them."""

import asyncio

import pytest

import jobcube


def most_at_once(steps):
    return max(
        sum(other.started_at <= step.started_at < other.finished_at for other in steps) for step in steps
    )


def test_higher_priority_starts_first():
    steps = {
        name: {"run": "true", "priority": priority} for name, priority in {"a": 0, "b": 5, "c": 0}.items()
    }
    run = jobcube.run({"name": "p", "steps": steps}, parallelism=1)
    assert sorted(run.steps, key=lambda name: run.steps[name].started_at) == ["b", "a", "c"]


def test_a_step_at_its_own_limit_lets_others_pass():
    steps = {
        "narrow": {
            "run": "until test -e go; do sleep 0.01; done",
            "for_each": [1, 2, 3, 4],
            "parallelism": 2,
        },
        "other": {"run": "touch go"},
    }
    run = jobcube.run({"name": "p", "steps": steps}, parallelism=3)
    assert run.state == "succeeded"
    assert most_at_once([step for name, step in run.steps.items() if name != "other"]) == 2


def test_an_empty_fan_out_succeeds_with_empty_lists():
    steps = {
        "fan": {"run": "true", "for_each": "{{ params.items }}", "outputs": {"x": "integer"}},
        "join": {"run": "echo {{ steps.fan.outputs.x }}"},
    }
    run = jobcube.run({"name": "p", "params": {"items": [1]}, "steps": steps}, {"items": []})
    assert (run.state, jobcube.logs(run.id, "join")) == ("succeeded", "[]\n")


def test_it_runs_where_a_loop_is_running_already():
    async def in_a_notebook():
        return jobcube.run({"name": "p", "steps": {"a": {"run": "true"}}})

    assert asyncio.run(in_a_notebook()).state == "succeeded"


def test_a_detached_run_can_be_awaited_and_downloaded(tmp_path):
    run = jobcube.run({"name": "p", "steps": {"a": {"run": "echo hi > f"}}}, detach=True)
    assert jobcube.status(run.id, wait=True).state == "succeeded"
    assert jobcube.download(run.id, "f", to=tmp_path / "out").read_text() == "hi\n"
    with pytest.raises(jobcube.InvalidInput, match="outside"):
        jobcube.download(run.id, "../owner.lock")


def test_a_refusal_leaves_no_run(home):
    with pytest.raises(jobcube.InvalidInput, match="NOT_SET"):
        jobcube.run({"name": "p", "steps": {"a": {"run": "true", "secrets": {"NOT_SET": "a/b"}}}})
    assert list((home / "runs").iterdir()) == []


def test_a_step_can_explain_its_failure():
    run = jobcube.run(
        {"name": "p", "steps": {"a": {"run": 'echo "reason=no rows" >> $JOBCUBE_OUTPUTS; exit 3'}}}
    )
    assert run.reason == "a failed: exited with code 3: no rows"
