"""One suite for both backends. It sees only what a user sees: the command line and what steps do."""

import textwrap

import psutil
import pytest

from tests.support import wait_for, write


class Lab:
    """A folder that steps reach as $LAB on either backend. There they tell a test that they ran, with
    `$LAB/note`, and wait for it, with `$LAB/await NAME`."""

    def __init__(self, folder, namespace, jobcube):
        self.folder, self.namespace, self._jobcube = folder, namespace, jobcube
        write(folder / "note", '#!/bin/sh\necho "${1:-$JOBCUBE_STEP}" >>"$LAB/notes"\n').chmod(0o755)
        write(folder / "await", '#!/bin/sh\nuntil [ -e "$LAB/$1" ]; do sleep 0.1; done\n').chmod(0o755)

    def pipeline(self, text):
        """Write pipeline.yaml."""
        volumes = f"[{{hostpath: {self.folder}, path: {self.folder}}}]"
        defaults = f"defaults: {{env: {{LAB: {self.folder}}}, volumes: {volumes}, backoff: 0.1s}}\n"
        write("pipeline.yaml", textwrap.dedent(text).rstrip(" ") + defaults)

    def run(self, *args, **options):
        return self._jobcube.json("run", "pipeline.yaml", *args, **options)

    def configure(self, **settings):
        write("jobcube.yaml", settings)

    def secret(self, monkeypatch, variable, name, key, value):
        if self.namespace:
            self.namespace.secret(name, **{key: value})
        else:
            monkeypatch.setenv(variable, value)

    def release(self, name):
        (self.folder / name).touch()

    def notes(self):
        notes = self.folder / "notes"
        return notes.read_text().splitlines() if notes.exists() else []

    def take_notes(self):
        """The notes since the last call, sorted."""
        notes = sorted(self.notes())
        (self.folder / "notes").unlink(missing_ok=True)
        return notes

    def wait_for_note(self, note):
        wait_for(lambda: note in self.notes(), f"a step to note '{note}'")

    def processes(self):
        """The live processes of this test's steps. Root also sees those in the test cluster's pods."""
        found = psutil.process_iter(["environ", "cmdline"])
        return [each for each in found if (each.info["environ"] or {}).get("LAB") == str(self.folder)]

    def leftovers(self):
        return self.processes() + (self.namespace.objects("jobs,pods,configmaps") if self.namespace else [])


@pytest.fixture
def lab(backend, jobcube, tmp_path_factory):
    """It also holds every test to leaving nothing behind."""
    made = Lab(tmp_path_factory.mktemp("lab"), backend, jobcube)
    yield made
    left = made.leftovers()
    for process in made.processes():
        process.kill()
    assert left == []
