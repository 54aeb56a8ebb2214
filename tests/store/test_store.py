import sqlite3
import stat

import pytest

import jobcube
from jobcube.config import Config
from jobcube.engine import settings
from jobcube.store.feed import CHUNK_BYTES, Feed, LogText
from jobcube.store.store import Store


def one_step(command):
    return jobcube.run({"name": "p", "steps": {"a": {"run": command}}})


def test_a_newer_format_is_refused(home):
    one_step("true")
    sqlite3.connect(home / "jobcube.db").execute("PRAGMA user_version = 99")
    with pytest.raises(jobcube.JobcubeError, match=r"format version 99.*upgrade jobcube"):
        jobcube.status("last")


def test_state_is_private_even_in_a_folder_that_others_can_read(home):
    home.mkdir(mode=0o755, parents=True)
    jobcube.run({"name": "p", "steps": {"a": {"run": "true", "cache": True}}})
    assert {
        path.name for path in home.iterdir() if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    } == set()


def test_runs_are_found_by_prefix_and_paged(home):
    ids = [one_step("true").id for _ in range(3)]
    with Store(home) as store:
        assert store.find_run("last").id == ids[2]
        assert store.find_run(ids[0][:7]).id == ids[0]
        assert [run.id for run in store.runs(before=ids[2], limit=1)] == [ids[1]]
        for name, user in (("", None), ("%", None), (ids[0], "someone-else")):
            with pytest.raises(jobcube.InvalidInput, match="no run"):
                store.find_run(name, user)


def test_a_feed_gives_every_byte_once_in_bounded_pieces(home):
    run = one_step(r"seq 100000; head -c 700000 /dev/zero; printf '\377 no newline'")
    with Store(home) as store:
        pieces = [item.text for item in Feed(store, run.id).poll() if isinstance(item, LogText)]
    numbers = "".join(f"{number}\n" for number in range(1, 100001)).encode()
    assert b"".join(pieces) == numbers + bytes(700000) + b"\377 no newline"
    assert max(map(len, pieces)) <= CHUNK_BYTES


def test_stored_settings_drop_the_password_and_keep_the_place():
    then = Config(backend="kubernetes", redis="rediss://me:hunter2@localhost:1/0?password=hunter2&a=b")
    stored = settings.to_stored(then)
    assert stored == {"backend": "kubernetes", "redis": "rediss://localhost:1/0?a=b"}
    now = settings.from_stored(stored, Config(images={"a": "b"}))
    assert (now.backend, now.redis, now.images) == ("kubernetes", stored["redis"], {"a": "b"})
