"""Checks the promises of docs/guarantees.md against what steps and the trial wrote in the ledger."""

import fcntl
import re
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

LINES_PER_BURST = 50


def now():
    return float(Path("/proc/uptime").read_text().split()[0])


@dataclass
class Attempt:
    number: int
    events: list = field(default_factory=list)
    began: float = 0
    last: float = 0

    @property
    def ended(self):
        return "ended" in self.events

    def meets(self, spans):
        """A fault between a step's last line and the news of its exit has still hit it."""
        return any(self.began <= end and start <= self.last + 2 for start, end in spans)


class Ledger:
    def __init__(self, folder):
        self.folder = folder
        self.file = folder / "events"
        folder.mkdir()
        self.file.touch()
        self.full_disk = []  # When there was no room for a log or a result.
        self.stops = defaultdict(
            list
        )  # By run and step (None for all): when it was being stopped on purpose.

    def attempts(self, run):
        """By step, in order."""
        found = defaultdict(dict)
        for line in self.file.read_text().splitlines():
            at, its_run, step, number, event = line.split()
            if its_run == run:
                attempt = found[step].setdefault(int(number), Attempt(int(number), began=float(at)))
                attempt.events.append(event)
                attempt.last = float(at)
        return {step: list(attempts.values()) for step, attempts in found.items()}

    def was_stopped(self, run, step, attempt):
        return attempt.meets(self.stops[run, None] + self.stops[run, step] + self.full_disk)

    def alive(self, run):
        def locked(path):
            with path.open() as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return True
                return False

        return [path.name for path in self.folder.glob(f"{run}.*.lock") if locked(path)]


def check_run(ledger, status, logs):
    """`status` and `logs` are what the command line says of a run that has been carried to success."""
    run, attempts = status["id"], ledger.attempts(status["id"])
    assert status["state"] == "succeeded", status
    assert not ledger.alive(run), "a finished run still has processes"
    assert status["steps"]["report"]["outputs"]["files"].strip() == "300", "cached files were lost"
    for name, step in status["steps"].items():
        if name == "publish":  # A built-in template, which keeps no ledger.
            continue
        own, about = attempts.get(name, []), f"{run} {name}: {attempts.get(name)}"
        for attempt in own:
            assert attempt.events.count("began") == 1, f"one attempt ran twice; {about}"
            assert "overlapped" not in attempt.events, f"two attempts ran at once; {about}"
            assert "crowded" not in attempt.events, f"the queue's limit was passed; {about}"
        for earlier, later in pairwise(own):
            excused = ledger.was_stopped(run, name, earlier) or _follows_new_work(
                attempts, name, earlier, later
            )
            assert excused or "failed" in earlier.events, f"it ran again unasked; {about}"
        producer, number = step["outputs"]["by"].split()
        result = ledger.attempts(producer)[name][-1]
        assert (result.number, result.ended) == (int(number), True), f"a wrong result was kept; {about}"
        assert producer == run or name == "prepare", about
        _check_log(ledger, own, re.findall(rf"^{re.escape(name)} \| (\d+:\d+)$", logs, re.M), about)
    assert "gap in the log" not in logs


def _follows_new_work(attempts, name, earlier, later):
    """A `finally` step runs again after a resume has run main steps."""
    others = (attempt for step, own in attempts.items() if step != name for attempt in own)
    return name == "notify" and any(earlier.began <= attempt.began <= later.began for attempt in others)


def _check_log(ledger, attempts, lines, about):
    expected = []
    for attempt in attempts:
        if attempt is not attempts[-1] and attempt.meets(ledger.full_disk):
            lines = [line for line in lines if not line.startswith(f"{attempt.number}:")]
            continue
        written = attempt.events.count("wrote") * LINES_PER_BURST
        saved = sum(line.startswith(f"{attempt.number}:") for line in lines)
        assert saved >= written, f"log lines were lost; {about}"
        expected += [f"{attempt.number}:{number}" for number in range(1, saved + 1)]
    assert lines == expected, f"log lines were repeated or out of order; {about}"
