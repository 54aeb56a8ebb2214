from pathlib import Path

import pytest


class Ledger:
    """A file outside the workspace in which steps note that they ran."""

    def __init__(self, path):
        self.path = path
        path.touch()

    def step(self, then="true", **keys):
        return {"run": f'echo "$JOBCUBE_STEP" >> {self.path}; {then}', **keys}

    def take(self):
        ran = sorted(self.path.read_text().split())
        self.path.write_text("")
        return ran


@pytest.fixture
def ledger(tmp_path):
    return Ledger(Path(tmp_path, "ledger"))
