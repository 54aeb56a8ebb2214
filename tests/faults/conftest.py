import subprocess
from contextlib import suppress

import pytest

pytest.register_assert_rewrite(*(f"tests.faults.{name}" for name in ("promises", "trial", "of_processes")))

from tests.kubernetes.conftest import proxy, tenant  # noqa: E402, F401


class Disk:
    """A small file system of its own."""

    def __init__(self, folder):
        self._filler = folder / "filler"

    def fill(self):
        with suppress(OSError), self._filler.open("ab", buffering=0) as file:
            while True:
                file.write(bytes(65536))

    def free(self):
        self._filler.unlink()


@pytest.fixture
def disk(tmp_path_factory, monkeypatch):
    """It holds the state folder."""
    folder = tmp_path_factory.mktemp("disk")
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", folder], check=False).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    monkeypatch.setenv("JOBCUBE_HOME", str(folder / "state"))
    yield Disk(folder)
    subprocess.run(["umount", "--lazy", folder], check=True)
