"""Steps that print far too much: every byte is kept, and memory stays flat."""

import hashlib
import resource
import shutil
import subprocess

import pytest

from tests.support import write
from tests.support.cli import JOBCUBE

FLOODS = {
    "lines": "yes 'loss 0.25 at some step of some epoch'",
    "endless": "tr '\\000' x </dev/zero",
    "binary": "while cat $NOISE; do :; done",
}
MEMORY = 100 * 10**6


def limited(*args):
    """Start a command that fails if it takes more than MEMORY."""

    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))

    return subprocess.Popen([JOBCUBE, *args], stdout=subprocess.PIPE, preexec_fn=limit)


def digest(process):
    with process:
        return hashlib.file_digest(process.stdout, "sha1").hexdigest(), process.wait()


@pytest.mark.parametrize("size", [120 * 10**6, pytest.param(10**9, marks=pytest.mark.soak)])
@pytest.mark.parametrize("kind", FLOODS)
def test_a_flood_is_kept_exactly_in_flat_memory(kind, size, home, tmp_path, monkeypatch):
    (tmp_path / "noise").write_bytes(hashlib.shake_128(b"noise").digest(10**7))
    monkeypatch.setenv("NOISE", str(tmp_path / "noise"))
    flood = f"({FLOODS[kind]}) | head -c {size}"
    pipeline = write("p.yaml", {"steps": {"a": {"run": f"{flood} || true"}}})

    assert digest(limited("run", pipeline))[1] == 0
    assert digest(limited("logs", "last", "a")) == digest(
        subprocess.Popen(flood, shell=True, stdout=subprocess.PIPE)
    )
    shutil.rmtree(home)
