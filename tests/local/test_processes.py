import asyncio
import fcntl
import os
import resource
import signal
import sys
from contextlib import ExitStack

import pytest
from msgspec.structs import replace

from jobcube.backends.local import has_ended, ports, tree
from jobcube.resources import Placement, Resources
from jobcube.workload import MAX_OUTPUT_BYTES, Ending, Program, SecretRef
from tests.support import write

# Each reports its own id once it has got away.
ESCAPES = """
    trap '' TERM
    setsid sh -c 'echo $$ >>pids; exec sleep 600' >/dev/null 2>&1 &
    env -i sh -c 'echo $$ >>pids; exec sleep 600' >/dev/null 2>&1 &
    until [ "$(cat pids 2>/dev/null | wc -l)" = 2 ]; do sleep 0.01; done
    touch ready
"""
# Killed, it takes a while to give its memory back, and only then lets go of its files, as of a GPU.
SLOW_TO_DIE = """
    import fcntl, signal, sys, threading
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    fcntl.flock(held := open("held", "w"), fcntl.LOCK_EX)
    memory = b"x" * 2**29
    for _ in range(int(sys.argv[1])):
        threading.Thread(target=threading.Event().wait).start()
    open("ready", "w")
    signal.pause()
"""
UNTIL_GO = "touch ready; until [ -e go ]; do sleep 0.02; done"


async def test_a_step_sees_its_own_variables_and_none_of_an_outer_step(local, monkeypatch):
    outer = {"JOBCUBE_ARGS_1": "x", "KFJ_TASK_RESOURCE_CPU": "9", "RANK": "3", "CUDA_VISIBLE_DEVICES": "0,1"}
    for name, value in {**outer, "PATH": "/usr/bin:/bin", "JOBCUBE_CONFIG": "c.yaml"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.delenv("CONDA_DEFAULT_ENV", raising=False)
    command = """python -c 'import jobcube_launcher as j, sys; j.task().output(prefix=sys.prefix)'; env"""
    outcome = await local.run(command, resources=Resources(cpu=0.5, memory=2**30))
    env = dict(line.partition("=")[::2] for line in local.log().splitlines())
    assert outcome.outputs == f"prefix={sys.prefix}\n".encode()
    assert {name: env[name] for name in env.keys() & outer} == {"CUDA_VISIBLE_DEVICES": ""}
    assert [env[f"TASK_RESOURCE_{name}"] for name in ("CPU", "MEMORY", "GPU")] == ["0.5", "1Gi", "0"]
    assert env["JOBCUBE_CONFIG"] == os.path.abspath("c.yaml")
    assert env["PWD"] == env["JOBCUBE_WORKSPACE"] == str(local.workspace)


async def test_a_step_gets_its_cards_and_no_descriptor_of_the_runner(local):
    with open(write("held", ""), "rb") as held:
        os.set_inheritable(held.fileno(), True)
        placement = Placement(cards={"main": ("2", "3")})
        await local.run('echo "$CUDA_VISIBLE_DEVICES"; ls /proc/self/fd', attempt={"placement": placement})
    assert local.log().split() == ["2,3", "0", "1", "2", "3"]  # The last is the listing itself.


@pytest.mark.parametrize(
    ("command", "fields", "ending", "reason"),
    [
        ("exit 3", {}, Ending.FAILED, "exited with code 3"),
        ("no-such-program", {}, Ending.FAILED, "127 (command not found)"),
        ("kill -9 $$", {}, Ending.FAILED, "137 (killed by SIGKILL)"),
        ("kill $PPID; sleep 600", {}, Ending.FAILED, "SIGTERM that jobcube did not send"),
        ("kill -9 $PPID; sleep 600", {}, Ending.DISRUPTED, "was lost"),
        ("sleep 0.2; kill -9 $PPID; sleep 600", {"timeout": 600}, Ending.DISRUPTED, "was lost"),
        ("sleep 600", {"timeout": 0.1}, Ending.FAILED, "timed out"),
        ("true", {"workdir": "gone"}, Ending.FAILED, "could not be set up"),
        ("true", {"env": {"A": "\0"}}, Ending.REFUSED, "could not start"),
        ("true", {"env": {"A": "x" * 200_000}}, Ending.REFUSED, "too long"),
        ("true", {"secrets": {"TOKEN": SecretRef("a", "b")}}, Ending.REFUSED, "secret TOKEN is not set"),
        (
            f'head -c {MAX_OUTPUT_BYTES + 1} /dev/zero >"$JOBCUBE_OUTPUTS"',
            {},
            Ending.FAILED,
            "larger than 1 MiB",
        ),
    ],
)
async def test_each_ending_has_its_reason(local, command, fields, ending, reason):
    outcome = await local.run(command, **fields)
    assert outcome.ending is ending
    assert reason in outcome.reason


async def test_a_full_disk_is_named(local):
    local.folder.attempts.mkdir()
    local.folder.log(local.workload("").attempt.name, "main").symlink_to("/dev/full")
    assert "is the disk full?" in (await local.run("yes")).reason


@pytest.mark.parametrize("platform", ["linux", "darwin"])
async def test_a_finished_step_leaves_no_process(local, monkeypatch, platform):
    """The second case takes the path for systems with no /proc."""
    if platform != "linux":
        monkeypatch.setattr(tree, "sys", type("System", (), {"platform": platform}))
    assert (await local.run(ESCAPES)).ending is Ending.SUCCEEDED
    assert not local.survivors()


@pytest.mark.parametrize(("starter", "threads"), [("setsid", 0), ("", 32)])
async def test_a_step_ends_only_once_what_it_left_has_let_go(local, starter, threads):
    local.config = replace(local.config, stop_grace=0.001)  # Or the runner looks too seldom to see it dying.
    local.backend = local.new_runner()
    daemon = f"{starter} python {write('daemon.py', SLOW_TO_DIE)} {threads} >/dev/null 2>&1 &"
    assert (await local.run(f"{daemon} until [ -e ready ]; do sleep 0.01; done")).ending is Ending.SUCCEEDED
    with open(local.workspace / "held") as held:
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)


@pytest.mark.parametrize("deafness", ["ignored", "blocked"])
async def test_a_timeout_works_though_the_runner_hears_no_signals(local, deafness):
    with ExitStack() as restoring:
        for number in (signal.SIGTERM, signal.SIGUSR1):
            if deafness == "ignored":
                restoring.callback(signal.signal, number, signal.signal(number, signal.SIG_IGN))
            else:
                signal.pthread_sigmask(signal.SIG_BLOCK, [number])
                restoring.callback(signal.pthread_sigmask, signal.SIG_UNBLOCK, [number])
        assert (await local.run("sleep 0.1", step="in-time", timeout=600)).ending is Ending.SUCCEEDED
        outcome = await local.run("trap 'echo heard; exit' TERM; sleep 600 & wait", timeout=1)
    assert ("timed out" in outcome.reason, local.log()) == (True, "heard\n")


@pytest.mark.parametrize("how", ["stop", "adopt and stop", "sweep"])
async def test_stopping_leaves_no_process(local, how):
    workload = local.workload(ESCAPES + "sleep 600")
    backend, watch = local.backend, await local.start(workload)
    if how != "stop":
        watch.cancel()
        backend = local.new_runner()
    if how == "sweep":
        await backend.sweep()
    else:
        if how == "adopt and stop":
            watch = asyncio.create_task(backend.adopt(workload.attempt, local))
            await asyncio.sleep(0)
        backend.stop(workload.attempt)
        backend.stop(workload.attempt)
        assert (await watch).ending is Ending.STOPPED
    assert not local.survivors()


async def test_stop_at_the_first_chance(local):
    for number in range(1, 11):
        workload = local.workload("sleep 600", number=number)
        asyncio.get_running_loop().call_later(number / 2000, local.backend.stop, workload.attempt)
        assert (await local.backend.run(workload, local)).ending is Ending.STOPPED
        assert await has_ended(local.config, local.home, workload.attempt)


async def test_an_adopter_gets_the_result_and_starts_nothing(local):
    workload = local.workload(f'echo once; {UNTIL_GO}; echo a=1 >>"$JOBCUBE_OUTPUTS"')
    attempt, adopter = workload.attempt, local.new_runner()
    assert (await adopter.adopt(attempt, local)).ending is Ending.NEVER_STARTED
    (await local.start(workload)).cancel()
    assert not await has_ended(local.config, local.home, attempt)
    asyncio.get_running_loop().call_soon((local.workspace / "go").touch)
    for _ in range(2):
        outcome = await adopter.adopt(attempt, local)
        assert (outcome.ending, outcome.outputs) == (Ending.SUCCEEDED, b"a=1\n")
    assert await has_ended(local.config, local.home, attempt)
    await adopter.release(attempt)
    assert [path.read_text() for path in local.folder.attempts.iterdir()] == ["once\n"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGHUP])
def test_steps_outlive_the_runner_and_its_terminal(jobcube, tmp_path, number):
    wait = f"echo started >>{tmp_path}/starts; until [ -e {tmp_path}/go ]; do sleep 0.02; done"
    write("p.yaml", {"name": "p", "steps": {"a": {"run": f'{wait}; echo x=1 >>"$JOBCUBE_OUTPUTS"'}}})
    runner = jobcube.start("run", "p.yaml")
    jobcube.wait_for("running", step="a")
    os.killpg(runner.pid, number)
    runner.wait()
    (tmp_path / "go").touch()
    assert jobcube.json("resume", "last")["steps"]["a"]["outputs"] == {"x": "1"}
    assert (tmp_path / "starts").read_text() == "started\n"


async def test_usage_is_the_steps_and_not_the_runners(local):
    size = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 + 2**25
    usage = (await local.run(f"{sys.executable} -c \"b'x' * {size}\"")).usage
    assert usage.peak_memory > size
    assert usage.cpu_seconds > 0
    assert (await local.run("true", number=2)).usage.peak_memory is None


async def test_check_names_what_is_missing(local, monkeypatch):
    monkeypatch.setenv("THERE", "x")
    secrets = {
        "THERE": SecretRef("a", "b"),
        "ABSENT": SecretRef("a", "b"),
        "MAYBE": SecretRef("a", "b", True),
    }
    needy = Program("needy", ".", "launcher.py", requires=("PyYAML>=6", "msgspec", "not-installed>=2"))
    workloads = [
        local.workload("", "a", secrets=secrets),
        local.workload("", "b", program=needy),
        local.workload("", "c", program=Program("bare", ".")),
    ]
    found = await local.backend.check(workloads)
    assert [step for step, _ in found] == ["a", "b", "c"]
    assert "secret ABSENT is not set" in found[0][1]
    assert found[1][1].endswith("-m pip install 'not-installed>=2'")


async def test_a_secret_of_one_step_is_masked_in_all(local, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    local.backend = local.new_runner(secret_names=frozenset({"TOKEN"}))
    await local.run('echo "is $TOKEN"')
    assert local.log() == "is ***\n"


async def test_the_step_folder_is_kept_unless_the_inputs_changed(local):
    for number, fresh in ((1, True), (2, False), (3, True)):
        await local.run(
            f'ls "$JOBCUBE_STEP_DIR"; touch "$JOBCUBE_STEP_DIR/from-{number}"', number=number, fresh=fresh
        )
    assert [local.log(number=number) for number in (1, 2, 3)] == ["", "from-1\n", ""]
    assert len(list(local.workspace.glob(".jobcube/replaced/*/step/from-*"))) == 2


async def test_private_workspaces_start_from_the_files(local):
    files = write("files/a.txt", "a").parent
    local.backend = local.new_runner(files=files, private_workspaces=True)
    for step in ("one", "two"):
        await local.run('cat "$JOBCUBE_WORKSPACE"/*.txt; echo changed | tee a.txt >b.txt', step=step)
        assert local.log(step=step) == "a"
        await local.backend.release(local.workload("", step).attempt)
    assert not list(local.folder.root.rglob("b.txt"))


async def test_the_first_failure_counts_though_it_ends_last(local):
    """Rank 1 leaves a child that holds its log, so rank 0's later failure is seen first."""
    command = """
        case $JOBCUBE_RANK in
        0) until [ -e "$(echo ../attempts/*.failed)" ]; do sleep 0.01; done; sleep 0.05; exit 1 ;;
        1) sleep 600 & exit 7 ;;
        *) sleep 600 ;;
        esac
    """
    group = {"kind": "pytorchjob", "args": {"num_worker": 3}}
    outcome = await local.run(command, **group)
    assert (outcome.replica, outcome.exit_code) == (local.workload("", **group).attempt.replicas[1].name, 7)


async def test_servers_are_stopped_once_the_workers_succeed(local):
    command = """
        echo "role=$JOBCUBE_ROLE" >>"$JOBCUBE_OUTPUTS"
        if [ "$JOBCUBE_ROLE" = ps ]; then echo $$ >pids; sleep 600; fi
        until [ -s pids ]; do sleep 0.01; done
    """
    outcome = await local.run(command, kind="tfjob", args={"num_worker": 2, "num_ps": 1})
    assert (outcome.ending, outcome.outputs) == (Ending.SUCCEEDED, b"role=worker\n")
    assert not local.survivors()


async def test_a_half_started_group_is_ended(local):
    workload = local.workload(UNTIL_GO, kind="tfjob", args={"num_worker": 1})
    (await local.start(workload)).cancel()
    whole = replace(workload.attempt, roles=(replace(workload.attempt.roles[0], replicas=2),))
    assert (await local.new_runner().adopt(whole, local)).ending is Ending.DISRUPTED
    assert await has_ended(local.config, local.home, whole)


def test_a_port_is_not_handed_out_twice_before_it_is_bound(monkeypatch):
    with ExitStack() as leases:
        port = ports.reserve_port(leases)
        monkeypatch.setattr(ports.random, "sample", lambda *_: [port])
        with pytest.raises(OSError, match="no free port"):
            ports.reserve_port(leases)
