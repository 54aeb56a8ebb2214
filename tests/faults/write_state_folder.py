"""Writes this release's state folder, which every later release must open whole.

    python -m tests.faults.write_state_folder

Run it once for each release, and never again for one that is out.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tarfile
from importlib.metadata import version
from pathlib import Path

from tests.support import wait_for, write
from tests.support.cli import Cli

ARCHIVES = Path(__file__).with_name("state_folders")
PLACE = Path("/tmp/jobcube-fixture")  # Paths are stored, so this one says nothing of the machine.

# Each step notes that it ran in the file that the runner's $LEDGER names.
NOTE = 'echo "$JOBCUBE_STEP" >>"$LEDGER"; '
PREPARE = {
    "run": NOTE + "mkdir data; cp 'données 1.txt' data/; echo rows=2 >>$JOBCUBE_OUTPUTS",
    "outputs": {"rows": "integer"},
    "cache": {"paths": ["data/"]},
}
PIPELINES = {
    "succeeded": {
        "prepare": PREPARE,
        "train": {
            "for_each": {"rate": [0.1, 0.2]},
            "run": NOTE + r"printf 'try %s \377\n' $JOBCUBE_ATTEMPT; [ $JOBCUBE_ATTEMPT = 2 ]",
            "retries": 1,
            "backoff": 0.1,
        },
        "skipped": {"when": "{{ steps.prepare.outputs.rows > 2 }}", "run": NOTE},
    },
    "failed": {
        "first": {"run": NOTE + "echo kept >kept.txt"},
        "breaks": {"run": NOTE + 'echo trying; [ "$JOBCUBE_ATTEMPT" = 2 ]', "needs": ["first"]},
        "after": {"run": NOTE + "cat kept.txt", "needs": ["breaks"]},
    },
    "cancelled": {"waits": {"run": NOTE + '[ "$JOBCUBE_ATTEMPT" = 2 ] || sleep 600'}},
    "unfinished": {
        # It holds a slot, and ends after its runner was killed. The others have not started.
        "unseen": {
            "run": NOTE
            + 'until [ -e "$LEDGER.go" ]; do sleep 0.1; done; echo done; echo n=1 >>$JOBCUBE_OUTPUTS',
            "queue": "one",
            "priority": 1,
        },
        "prepare": PREPARE,
        "last": {"run": NOTE + "cat data/*", "needs": ["unseen", "prepare"], "queue": "one"},
    },
}


def fill(jobcube):
    """Returns what the command line says of it all."""
    write("jobcube.yaml", {"queues": {"one": {"max_concurrent": 1}}})
    write("données 1.txt", "a\nb\n")
    for name, steps in PIPELINES.items():
        write(f"{name}.yaml", {"files": ["données 1.txt"], "parallelism": 1, "steps": steps})
    jobcube("run", "succeeded.yaml")
    jobcube("run", "failed.yaml", code=1)
    jobcube("run", "cancelled.yaml", "--detach")
    jobcube.wait_for("running", step="waits")
    jobcube("cancel", "last")
    runner = jobcube.start("run", "unfinished.yaml")
    wait_for(lambda: "unseen" in Path("ledger").read_text())
    jobcube.wait_for("running", step="unseen")
    runner.kill()
    Path("ledger.go").touch()
    wait_for(lambda: any("ending" in path.read_text() for path in PLACE.glob("home/runs/*/*/*.status")))

    jobcube("gpu", "add", "V100", "--memory", "16Gi", "--max-concurrent", "2")
    jobcube("token", "create", "example")
    jobcube(
        "schedule", "add", write("nightly.yaml", {"schedule": "0 3 * * *", "steps": {"a": {"run": "true"}}})
    )
    runs = {run["pipeline"]: run["id"] for run in jobcube.json("runs")}
    return {
        "runs": {name: jobcube.json("status", run) for name, run in runs.items()},
        "logs": {name: jobcube("logs", run).stdout for name, run in runs.items()},
    }


def anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return None if member.isfifo() else member


def main():
    if sys.argv[1:] != ["isolated"]:  # With a host name of its own, and none of this shell's variables.
        command = ["unshare", "--map-root-user", "--uts", sys.executable, "-m", __spec__.name, "isolated"]
        env = {"PATH": os.defpath, "HOME": PLACE, "LOGNAME": "example", "XDG_CONFIG_DIRS": PLACE}
        env |= {"JOBCUBE_HOME": PLACE / "home", "LEDGER": PLACE / "ledger"}
        sys.exit(subprocess.call(command, env=env))
    socket.sethostname("example")
    PLACE.mkdir()
    try:
        os.chdir(PLACE)
        Path("ledger").touch()
        Path("said.json").write_text(json.dumps(fill(Cli()), indent=1))
        (PLACE / "home" / "reserve").unlink(missing_ok=True)
        ARCHIVES.mkdir(exist_ok=True)
        with tarfile.open(ARCHIVES / f"{version('jobcube')}.tar.xz", "w:xz") as archive:
            for name in ("home", "said.json"):
                archive.add(name, filter=anonymous)
    finally:
        shutil.rmtree(PLACE)


if __name__ == "__main__":
    main()
