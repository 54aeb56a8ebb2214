"""Most of these hand the ticker its time, so that days pass in an instant. The runs are real."""

import signal
import sqlite3
import time
from contextlib import closing
from datetime import datetime
from itertools import islice, pairwise

import pytest

from jobcube.config import Config
from jobcube.folders import ServerFolder
from jobcube.pipelines.schedule import Schedule
from jobcube.server.carrier import Carrier
from jobcube.server.schedules import Schedules
from jobcube.server.ticker import take_turn
from tests.server.harness import held
from tests.support import wait_for, write

HOUR = 3600


def at(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        # 01:30 comes twice on the day that summer time ends, and 02:30 never on the day that it begins.
        ("30 1 * * *", "2026-11-01T00:00-04:00", ["2026-11-01T01:30-04:00", "2026-11-02T01:30-05:00"]),
        ("30 1 * * *", "2026-11-01T01:10-05:00", ["2026-11-02T01:30-05:00"]),
        ("30 2 * * *", "2026-03-08T00:00-05:00", ["2026-03-08T03:00-04:00", "2026-03-09T02:30-04:00"]),
        ("0 * * * *", "2026-11-01T00:30-04:00", ["2026-11-01T01:00-04:00", "2026-11-01T01:00-05:00"]),
    ],
)
def test_ticks_across_summer_time(cron, after, expected):
    schedule = Schedule(cron=cron, timezone="America/New_York")
    ticks = [at(after), *map(at, expected)]
    assert list(islice(schedule.ticks(ticks[0]), len(expected))) == ticks[1:]
    assert all(next(schedule.ticks(one)) == other for one, other in pairwise(ticks))


@pytest.mark.parametrize(
    ("schedule", "words"),
    [
        ("61 * * * *", "not a cron expression"),
        ({"cron": "@daily", "timezone": "Mars/Base"}, "not a time zone"),
        ({"cron": "@daily", "overlap": "skipp"}, "expected one of"),
        ({"timezone": "UTC"}, "'cron' is required"),
    ],
)
def test_validate_checks_the_schedule(jobcube, schedule, words):
    write("p.yaml", {"schedule": schedule, "steps": {"a": {"run": "true"}}})
    assert words in jobcube("validate", "p.yaml", code=2).output


class Clockwork:
    """A carrier with one hourly schedule. Hour 1 is its first tick."""

    def __init__(self, carrier, jobcube, command, **keys):
        write("p.yaml", {"schedule": {"cron": "0 * * * *", **keys}, "steps": {"a": {"run": command}}})
        self.zero = at(jobcube.json("schedule", "add", "p.yaml")["next_tick"]) - HOUR
        self.carrier, self.schedules = carrier, Schedules(carrier.store())

    @property
    def entry(self):
        return self.schedules.entries()[0]

    @property
    def runs(self):
        return [self.carrier.find(run.id) for run in self.carrier.store().runs()[::-1]]

    def turn(self, hour):
        """The hours of all the runs so far."""
        take_turn(self.carrier, self.entry, self.zero + hour * HOUR)
        return [(at(run.spec.scheduled_at) - self.zero) / HOUR for run in self.runs]

    def rest(self):
        wait_for(lambda: not any(self.carrier.carries(run.id) for run in self.runs), "the runs to end")


@pytest.fixture
def hourly(home, jobcube, tmp_path):
    ServerFolder(home).root.mkdir(parents=True)
    carrier = Carrier(Config(), home, "")
    carrier.start()
    yield lambda command="true", **keys: Clockwork(carrier, jobcube, command, **keys)
    (tmp_path / "go").touch()
    wait_for(lambda: not carrier.store().runs(state="running"))
    carrier.stop()


def test_each_tick_runs_once_whatever_the_clock_does(hourly):
    clock = hourly(overlap="allow")
    assert clock.turn(0.99) == []
    assert clock.turn(1) == clock.turn(1.5) == clock.turn(0.5) == clock.turn(1) == [1]
    assert clock.turn(3.2) == [1, 2, 3]
    # As if the server had died after starting runs, and before noting that it had.
    with clock.schedules.editing(clock.entry) as entry:
        entry.handled_until, entry.last_run = clock.zero + HOUR, None
    assert clock.turn(4) == [1, 2, 3, 4]


def test_without_catch_up_only_the_latest_tick_runs(hourly):
    assert hourly(catch_up=False).turn(1000.5) == [1000]


@pytest.mark.parametrize(
    ("overlap", "expected", "first"),
    [("queue", [1, 2], "succeeded"), ("skip", [1], "succeeded"), ("replace", [1, 2], "cancelled")],
)
def test_a_tick_during_the_last_run(hourly, tmp_path, overlap, expected, first):
    clock = hourly(held(tmp_path / "go"), overlap=overlap)
    assert clock.turn(1) == clock.turn(2) == [1]
    assert clock.runs[0].id in clock.entry.note
    if overlap != "replace":
        (tmp_path / "go").touch()
    clock.rest()
    assert clock.turn(2.1) == expected
    assert clock.runs[0].state == first


def test_depends_on_past_waits_for_success(hourly, jobcube, tmp_path):
    clock = hourly(f"test -e {tmp_path}/go", depends_on_past=True)
    clock.turn(1)
    clock.rest()
    assert clock.turn(2) == [1]
    assert "has not succeeded" in jobcube("schedule", "list").stdout
    (tmp_path / "go").touch()
    jobcube("resume", "last")
    assert clock.turn(2) == [1, 2]


def test_a_schedule_on_a_server_that_is_killed(new_server, jobcube, receiver):
    server = new_server(serve={"allowed_hosts": [receiver.url.split("/")[2]]})
    owner = server.user("owner", admin=True)
    schedule = {"cron": "* * * * * *", "timezone": "Asia/Taipei", "webhook": receiver.url}
    write("word", "kept")
    step = {"run": "cat word; echo {{ params.n }} {{ run.scheduled_at }}"}
    write("tick.yaml", {"schedule": schedule, "params": {"n": 1}, "files": ["word"], "steps": {"a": step}})
    jobcube("schedule", "add", "tick.yaml", "-p", "n=2", env=owner.env)
    assert server.user("other").ok("GET", "/schedules") == []
    assert server.user("other").delete("/schedules/owner/tick").status_code == 404

    def ticks():
        with closing(sqlite3.connect(server.home / "jobcube.db")) as database:
            query = "SELECT json_extract(CAST(spec AS TEXT), '$.scheduled_at') FROM runs ORDER BY seq"
            return [at(text) for (text,) in database.execute(query)]

    wait_for(lambda: receiver.requests)
    server.stop(signal.SIGKILL)
    wait_for(lambda: time.time() > ticks()[-1] + 2, "ticks to be missed")
    before = len(ticks())
    server.start()
    wait_for(lambda: len(ticks()) >= before + 3)
    assert jobcube.json("schedule", "pause", "owner/tick", env=server.admin.env)["paused"]
    assert {later - earlier for earlier, later in pairwise(ticks())} == {1}
    log = owner.get(f"/runs/{receiver.requests[0].json['id']}/log?step=a").text
    assert log.startswith("kept2 ")
    assert log.endswith("+08:00\n")

    server.admin.ok("POST", "/admin/revocations", json={"name": "owner"})
    server.admin.ok("POST", "/schedules/tick/resume")
    wait_for(lambda: "no longer has a token" in (server.admin.ok("GET", "/schedules")[0]["note"] or ""))
    jobcube("schedule", "remove", "tick", env=server.env)
    assert not list((server.home / "server" / "schedules").iterdir())
