"""A result that the runner gets from the container itself is the one that the kubelet would have given."""

from tests.kubernetes.steps import GATE, numbers, open_gate, pipeline, saved_log
from tests.support import wait_for


def chain(*commands):
    steps = {f"s{index}": {"run": command} for index, command in enumerate(commands)}
    for index in range(1, len(commands)):
        steps[f"s{index}"]["needs"] = [f"s{index - 1}"]
    return steps


def test_a_chain_of_brief_steps_is_asked_for_its_results(proxy, namespace, jobcube, home):
    steps = chain(
        "true",
        r"printf 'a\0b\nno newline'",
        'echo small=1 >>"$JOBCUBE_OUTPUTS"; echo kept >file',
        "seq 30000",  # This log and the next outputs are too large for an answer.
        'echo "large=$(seq -s, 1000)" >>"$JOBCUBE_OUTPUTS"',
        "cat file",
        "sleep 1.5; echo slow",
        "true",
        "echo broken; exit 3",
    )
    steps = jobcube.json("run", pipeline(steps), code=1)["steps"]

    assert [step["state"] for step in steps.values()] == ["succeeded"] * 8 + ["failed"]
    assert steps["s8"]["reason"] == "exited with code 3"
    assert steps["s2"]["outputs"] == {"small": "1"}
    assert steps["s4"]["outputs"] == {"large": ",".join(map(str, range(1, 1001)))}
    logs = [saved_log(home, f"s{index}") for index in (1, 3, 5, 6, 8)]
    assert logs == [b"a\0b\nno newline", numbers(30000), b"kept\n", b"slow\n", b"broken\n"]
    assert proxy.count(r"/exec\?.*answer") >= 1
    assert proxy.count(r"-s[07]-\S*/exec\?.*answer") == 0  # Neither follows a brief step.
    assert not namespace.objects()


def test_without_the_right_to_exec_the_runner_asks_only_once(proxy, jobcube):
    proxy.fail(r"/exec\?", 403, times=float("inf"))
    jobcube("run", pipeline(chain(*["true"] * 4)))
    assert proxy.count(r"/exec\?") <= 1


def test_the_next_step_starts_on_the_last_line_of_a_log(proxy, namespace, jobcube, home):
    runner = jobcube.start("run", pipeline(chain(f"echo ready; {GATE}", "true")))
    wait_for(lambda: saved_log(home, "s0"), "the log to be followed")
    pods = r"/pods\?.*watch=true"
    refusal = proxy.fail(pods, 503, times=float("inf"))
    assert proxy.upset("cut", pods) == 1
    open_gate(namespace)
    wait_for(lambda: proxy.count(r"^POST \S*/jobs\?(?!.*dryRun)") == 2, "a second Job with no news of pods")
    refusal.times = 0
    assert runner.wait() == 0
