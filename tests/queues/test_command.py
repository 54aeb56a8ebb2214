"""Real runs sharing a queue, as `jobcube queue` shows them."""

import pytest

from tests.support import wait_for, write

PIPELINE = """
name: turns
parallelism: 2
steps:
  each:
    for_each: [0, 1]
    run: echo in >> {folder}/log; until [ -e {folder}/go ]; do sleep 0.02; done; echo out >> {folder}/log
"""


def test_looking_at_unused_queues_creates_nothing(jobcube, home):
    assert "No step is waiting" in jobcube("queue").stdout
    assert jobcube.json("queue")["holders"] == []
    assert not home.exists()


@pytest.mark.parametrize("store", ["sqlite", "redis"])
def test_a_limit_holds_across_runs_though_a_runner_is_killed(jobcube, tmp_path, request, store):
    settings = {"queues": {"cpu-queue": {"max_concurrent": 1}}}
    if store == "redis":
        settings["redis"] = request.getfixturevalue("redis_server").url
    write("jobcube.yaml", settings)
    write("turns.yaml", PIPELINE.format(folder=tmp_path))
    try:
        doomed = jobcube.start("run", "turns.yaml")
        wait_for((tmp_path / "log").exists, "the first step")
        survivor = jobcube.start("run", "turns.yaml")
        wait_for(lambda: len(jobcube.json("queue")["waiting"]) == 3, "both runs to wait")
        doomed.kill()
        doomed.wait()

        shown = jobcube.json("queue")
        assert [(holder["ticket"]["step"], holder["runner"]) for holder in shown["holders"]] == [
            ("each[0]", "gone")
        ]
        assert [waiter["positions"] for waiter in shown["waiting"]] == [{"cpu-queue": 1}, {"cpu-queue": 2}]
        text = jobcube("queue").stdout
        assert "runner dead or stalled; frees once its work has ended" in text
        assert "queue cpu-queue has 1 of 1 step running" in text
        assert store == "sqlite" or request.getfixturevalue("redis_server").password not in text
    finally:
        (tmp_path / "go").touch()
    assert survivor.wait(60) == 0
    assert (tmp_path / "log").read_text().split() == ["in", "out"] * 3
    assert jobcube.json("queue")["holders"] == []
