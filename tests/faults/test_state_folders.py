"""The state folder of each release, opened by this one. `write_state_folder.py` says what is in them."""

import json
import lzma
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from jobcube.store.store import Store
from tests.faults.write_state_folder import ARCHIVES
from tests.support import REPO


def includes(now, then):
    """A later release may say more, and word its reasons differently."""
    if isinstance(then, dict):
        return all(key == "reason" or (key in now and includes(now[key], then[key])) for key in then)
    return now == then


def tables(home):
    with closing(sqlite3.connect(home / "jobcube.db")) as database:
        return sorted(database.execute("SELECT name, coalesce(sql, '') FROM sqlite_master"))


@pytest.mark.parametrize("release", sorted(path.name for path in ARCHIVES.iterdir()))
def test_a_released_state_folder_opens_whole(release, jobcube, tmp_path, monkeypatch):
    place, ledger = tmp_path / "moved to here", tmp_path / "ledger"
    with tarfile.open(ARCHIVES / release) as archive:
        archive.extractall(place)
    assert str(REPO).encode() not in lzma.decompress((ARCHIVES / release).read_bytes())
    monkeypatch.setenv("JOBCUBE_HOME", str(home := place / "home"))
    monkeypatch.setenv("LEDGER", str(ledger))
    said = json.loads((place / "said.json").read_text())
    runs = {name: status["id"] for name, status in said["runs"].items()}

    assert {run["id"] for run in jobcube.json("runs")} == set(runs.values())
    Store(tmp_path / "new").close()
    assert tables(home) == tables(tmp_path / "new"), "a released migration was edited"
    for name, run in runs.items():
        assert includes(jobcube.json("status", run), said["runs"][name]), name
        assert jobcube("logs", run).stdout == said["logs"][name]
    jobcube("download", runs["succeeded"], "data")
    assert Path("data/données 1.txt").read_text() == "a\nb\n"
    assert [holder["ticket"]["step"] for holder in jobcube.json("queue")["holders"]] == ["unseen"]
    assert "V100" in jobcube("gpu", "list").stdout
    assert [token["user"] for token in jobcube.json("token", "list")] == ["example"]
    assert [schedule["name"] for schedule in jobcube.json("schedule", "list")] == ["nightly"]

    resumed = {name: jobcube.json("resume", run) for name, run in sorted(runs.items())}
    assert ledger.read_text().split() == ["waits", "breaks", "after", "last"]
    assert resumed["unfinished"]["steps"]["unseen"]["outputs"] == {"n": "1"}
    assert resumed["unfinished"]["steps"]["prepare"]["reason"] == f"cached from run {runs['succeeded']}"
    assert jobcube("logs", runs["unfinished"], "last").stdout == "a\nb\n"
    assert jobcube.json("queue")["holders"] == []

    assert len(jobcube.json("clean")["deleted"]) == len(runs)
    assert jobcube.json("clean", "--cache") == {"deleted": 1}
    assert [*home.glob("runs/*"), *home.glob("cache/*")] == []
