"""What the two templates do within one replica, and the groups that they refuse."""

import signal

import pytest

from tests.support import wait_for, write
from tests.training.steps import FOREVER, TF, TORCH, Way, pipeline, step


@pytest.fixture
def local(jobcube):
    return Way("local", jobcube, None)


def test_a_ranked_copy_starts_for_each_process(local):
    command = "echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $OMP_NUM_THREADS;"
    command += 'echo "rank=$RANK" >> "$JOBCUBE_OUTPUTS"'
    result = local.run(
        {"train": step(TORCH, command, {"num_worker": 2, "nproc_per_node": 2}, resources={"cpu": 6})}
    )

    assert {replica: sorted(lines) for replica, lines in local.logs("train").items()} == {
        "master-0": ["0/4 0/2 3", "1/4 1/2 3"],
        "worker-0": ["2/4 0/2 3", "3/4 1/2 3"],
    }
    assert result["train"]["outputs"] == {"rank": "0"}


def test_a_command_that_starts_its_own_processes_runs_once(local):
    write("code/own.sh", "echo torchrun train.py\n")
    write("code/plain.sh", "# This used to call torchrun .\necho python train.py\n")
    cases = {
        "torchrun": ("echo torchrun train.py", "auto", 1),
        "path": ("echo /opt/bin/torchrun train.py", "auto", 1),
        "module": ("echo python -m torch.distributed.run train.py", "auto", 1),
        "script": ("cd code && sh own.sh", "auto", 1),
        "comment": ("sh code/plain.sh", "auto", 2),
        "lookalike": ("echo python torchrun_test.py --deepspeed zero.json", "auto", 2),
        "always": ("echo torchrun", "always", 2),
        "never": ("echo python train.py", "never", 1),
    }
    args = {"num_worker": 1, "nproc_per_node": 2}
    steps = {
        name: step(TORCH, command, args | {"spawn": spawn}) for name, (command, spawn, _) in cases.items()
    }
    local.run(steps, files=["code"])

    copies = {name: sum(map(len, local.logs(name).values())) for name in cases}
    assert copies == {name: count for name, (_, _, count) in cases.items()}


def test_one_failed_copy_ends_its_node(local):
    command = f'if [ "$RANK" = 1 ]; then exit 9; fi; {FOREVER}'
    result = local.run({"train": step(TORCH, command, {"num_worker": 1, "nproc_per_node": 3})}, code=1)

    assert result["train"]["reason"].endswith("exited with code 9")
    assert [*local.logs("train").values()] == [["the process of rank 1 exited with code 9"]]
    local.assert_nothing_is_left()


def test_each_copy_has_time_to_save_a_checkpoint(jobcube, tmp_path):
    command = f"trap 'sleep $RANK; touch {tmp_path}/saved-$RANK; exit 1' TERM;"
    command += f"touch {tmp_path}/up-$RANK; {FOREVER} & wait"
    runner = jobcube.start(
        "run", pipeline({"train": step(TORCH, command, {"num_worker": 1, "nproc_per_node": 2})})
    )
    wait_for(lambda: len([*tmp_path.glob("up-*")]) == 2, "both copies to start")
    runner.send_signal(signal.SIGINT)

    assert runner.wait(60) == 130
    assert len([*tmp_path.glob("saved-*")]) == 2


@pytest.mark.parametrize("template", [TF, TORCH])
def test_the_command_starts_in_the_working_dir(local, template):
    write("my code/marker", "found")
    steps = {
        name: step(template, "cat marker", {"num_worker": 1, "working_dir": folder})
        for name, folder in {"there": "my code", "missing": "/no/such"}.items()
    }
    result = local.run(steps, code=1, files=["my code"])

    assert [result[name]["state"] for name in steps] == ["succeeded", "failed"]
    assert [*local.logs("there").values(), *local.logs("missing").values()] == [
        ["found"],
        ["cannot enter the working_dir /no/such"],
    ]


def test_an_earlier_step_can_size_the_group(local):
    steps = {
        "plan": {"run": 'echo n=2 >> "$JOBCUBE_OUTPUTS"', "outputs": {"n": "integer"}},
        "train": step(TORCH, "echo $WORLD_SIZE", {"num_worker": "{{ steps.plan.outputs.n }}"}),
    }
    local.run(steps)

    assert local.logs("train") == {"master-0": ["2"], "worker-0": ["2"]}


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({"num_worker": 0}, "num_worker"),
        ({"num_worker": "three"}, "num_worker"),
        ({"command": ""}, "command"),
        ({"num_ps": 1, "ps_resources": {"memory": "lots"}}, "ps_resources"),
        ({"chief": True, "chief_resources": {"cpus": 2}}, "cpus"),
    ],
)
def test_an_impossible_group_is_refused_before_anything_starts(jobcube, args, cause):
    assert cause in jobcube("validate", pipeline({"train": step(TF, "true", args)}), code=2).output
