"""What a group of replicas does, in each of the three ways."""

import json
import re

from tests.training.steps import FOREVER, TF, TORCH, pipeline, step

SHOW_ENV = "env | grep -E '^(TF_CONFIG|MASTER_|RANK|WORLD_SIZE|PET_|PYTHONUNBUFFERED|TASK_RESOURCE_MEMORY)'"


def recorded_env(shared_data, case):
    pods = json.loads((shared_data / "operator" / f"{case}.json").read_text())["pods"]
    return {
        "-".join(pod["metadata"]["name"].split("-")[-2:]): {
            entry["name"]: entry["value"] for entry in pod["spec"]["containers"][0].get("env", ())
        }
        for pod in pods
    }


def without_addresses(env):
    """Hosts and ports differ between the ways. Everything around them must not."""
    return {
        name: re.sub(r'"[^"]+:\d+"', '"host:port"', value) if "MASTER" not in name else "address"
        for name, value in env.items()
    }


def addresses(env):
    named = (value for name, value in sorted(env.items()) if "MASTER" in name)
    return (*named, *re.findall(r'"([^"]+:\d+)"', env.get("TF_CONFIG", "")))


def test_every_replica_runs_a_quick_command_in_the_real_operators_environment(way, shared_data):
    every_role = {"num_worker": 2, "chief": True, "num_ps": 1, "evaluator": True}
    steps = {
        "torch-three": step(TORCH, SHOW_ENV),
        "torch-single": step(TORCH, SHOW_ENV, {"num_worker": "1"}),
        "torch-nproc": step(TORCH, SHOW_ENV, {"num_worker": 2, "nproc_per_node": 2, "spawn": "never"}),
        "tf-chief-first": step(TF, SHOW_ENV, every_role | {"ps_resources": {"memory": "96Mi"}}),
        "tf-single": step(TF, SHOW_ENV, {"num_worker": 1}),
    }
    way.run(steps, workspace="none")

    for case in steps:
        expected = recorded_env(shared_data, case)
        seen = {
            replica or next(iter(expected)): dict(line.split("=", 1) for line in lines)
            for replica, lines in way.logs(case).items()
        }
        assert seen.keys() == expected.keys()
        for replica, env in seen.items():
            assert env.pop("TASK_RESOURCE_MEMORY") == ("96Mi" if replica == "ps-0" else "64Mi")
            wanted = expected[replica] | {"PYTHONUNBUFFERED": "1"}
            if wanted.get("PET_NPROC_PER_NODE") == "auto":  # That would be one process for each core.
                wanted["PET_NPROC_PER_NODE"] = "1"
            assert without_addresses(env) == without_addresses(wanted), (case, replica)
        assert len({addresses(env) for env in seen.values()}) == 1, "the replicas disagree on where they are"
    way.assert_nothing_is_left()


def by_replica(**commands):
    """Any replica that is not named runs until it is stopped."""
    cases = " ".join(f"{name.replace('_', '-')}*) {command};;" for name, command in commands.items())
    return f'case "$JOBCUBE_ROLE-$JOBCUBE_REPLICA_INDEX" in {cases} *) {FOREVER};; esac'


def mark(name):
    return f'touch "$JOBCUBE_WORKSPACE/{name}"'


def after(name):
    return f'until [ -e "$JOBCUBE_WORKSPACE/{name}" ]; do sleep 0.05; done'


def test_the_runner_judges_the_group(way):
    # worker-0 fails because worker-2 has, and too soon after it for a kubelet to tell them apart.
    culprit, bystander = (
        f"{after('up')}; {mark('died')}; exit 7",
        f"{mark('up')}; {after('died')}; sleep 0.5; exit 1",
    )
    first_try = by_replica(master=f"{mark('checkpoint')}; {FOREVER}", worker=f"{after('checkpoint')}; exit 3")
    second_try = 'echo "found=$(ls checkpoint)-$RANK" >> "$JOBCUBE_OUTPUTS"'
    two = {"num_worker": 2}
    steps = {
        "blame": step(TF, by_replica(worker_2=culprit, worker_0=bystander)),
        # By then the operator has called this one a success.
        "late": step(TORCH, by_replica(master=mark("done"), worker=f"{after('done')}; sleep 3; exit 5"), two),
        "chief": step(TF, by_replica(chief="true"), {"num_worker": 1, "chief": True, "num_ps": 1}),
        "retry": step(
            TORCH, f'if [ "$JOBCUBE_ATTEMPT" = 1 ]; then {first_try}; fi; {second_try}', two, retries=1
        ),
        "timeout": step(TF, FOREVER, two, timeout=1),
    }
    result = way.run(steps, code=1)

    assert {name: (one["state"], one["attempts"]) for name, one in result.items()} == {
        "blame": ("failed", 1),
        "late": ("failed", 1),
        "chief": ("succeeded", 1),
        "retry": ("succeeded", 2),
        "timeout": ("failed", 1),
    }, {name: one["reason"] for name, one in result.items()}
    assert result["blame"]["reason"].startswith("worker-2: exited with code 7")
    assert result["late"]["reason"].startswith("worker-0: exited with code 5")
    assert "timed out after 1s" in result["timeout"]["reason"]
    assert result["retry"]["outputs"] == {"found": "checkpoint-0"}
    way.assert_nothing_is_left()


def test_a_cancel_ends_groups_that_run_side_by_side(way, jobcube):
    command = f'echo "$MASTER_ADDR:$MASTER_PORT"; {FOREVER}'
    runner = jobcube.start("run", pipeline({name: step(TORCH, command, {"num_worker": 2}) for name in "ab"}))
    masters = []
    for line in runner.stdout:
        masters += re.findall(r"\| (\S+:\d+)$", line)
        if len(masters) == 4:
            break
    assert len(set(masters)) == 2
    if way.namespace:
        owners = {pod["metadata"]["ownerReferences"][0]["kind"] for pod in way.namespace.get("pods")}
        assert owners == {"PyTorchJob" if way.name == "operator" else "Job"}

    assert jobcube.json("cancel", "last", code=None)["state"] == "cancelled"
    assert runner.wait(60) == 1
    way.assert_nothing_is_left()
