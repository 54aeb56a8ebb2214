"""jobcube and other tools on this machine."""

import os
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from tests.benchmarks.racing import Race, Work, jobcube, timed
from tests.support import CACHE, REPO

SCRIPTS = Path(__file__).with_name("peers")
NO_TELEMETRY = {"DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}


def peer(package, program, *args):
    programs = CACHE / "peers" / package / "bin"
    env = {"PATH": f"{programs}:{os.environ['PATH']}", "PYTHONPATH": str(SCRIPTS), "USER": "bench"}
    return lambda work: timed(
        programs / program, *args, env=env | NO_TELEMETRY | (work.env() if work else {})
    )


def script(package, *args):
    return peer(package, "python", SCRIPTS / f"with_{package}.py", *args)


def snakemake(*args):
    return peer("snakemake", "snakemake", "--snakefile", SCRIPTS / "Snakefile", "--cores", "2", *args)


def check_that_it_works(name, runner, work):
    """A runner that skipped steps would look fast. This also warms its files."""
    with tempfile.NamedTemporaryFile() as ledger:
        small = replace(work, size=min(work.size, 3), command=f"echo >>{ledger.name}")
        runner(small)
        assert len(ledger.read()) == small.size, f"{name} did not run each step once"


def races():
    print("Peers:", ", ".join((REPO / "tests" / "pins" / "peers.txt").read_text().split()))
    quick = {
        "jobcube": partial(jobcube, "run"),
        "bare asyncio": peer("doit", "python", SCRIPTS / "bare_asyncio.py"),
        "doit": script("doit"),
        "Luigi": script("luigi"),
    }
    metaflow, kfp, prefect = script("metaflow", "--no-pylint", "run"), script("kfp"), script("prefect")
    for title, work, goal, slow in [
        ("One step", Work("chain", 1, 2), 1, {"Metaflow": metaflow, "KFP": kfp}),
        ("Chain of 100", Work("chain", 100, 2), 2, {"Snakemake": snakemake(), "KFP": kfp}),
        ("Fan-out of 1,000", Work("fan-out", 1000, 2), 4, {"Prefect": prefect, "Snakemake": snakemake()}),
    ]:
        yield Race(title, work, dict(quick), {"Luigi": goal}, slow, rehearse=check_that_it_works)
    # It gets a shell of its own, starts a program and prints.
    yield Race("Fan-out of 1,000 scripts", Work("fan-out", 1000, 2, "date; true"), dict(quick))

    checkers = {"jobcube": partial(jobcube, "validate"), "Hera": script("hera")}
    slow = {"snakemake -n": snakemake("-n")}
    yield Race("Check 10,000 steps", Work("tree", 10_000, 2), checkers, {"Hera": 2}, slow)
