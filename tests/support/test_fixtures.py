"""The guards that every other test relies on."""

import os
import subprocess
import sys

import pytest

from tests.support import REPO, write


def run_pytest(source, **env):
    test = write("test_inner.py", source)
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "-c", REPO / "pyproject.toml"]
    command += ["-p", "no:cacheprovider", "--rootdir", test.parent, test]
    env = os.environ | {"PYTHONPATH": str(REPO)} | env
    return subprocess.run(command, env=env, capture_output=True, text=True)


@pytest.mark.parametrize(
    "source",
    ["import pytest\ndef test(): pytest.skip('absent')", "import pytest\npytest.importorskip('absent')"],
    ids=["test", "module"],
)
def test_a_skip_fails_in_ci(source):
    done = run_pytest(source, CI="true")
    assert done.returncode != 0
    assert "a skip is a failure" in done.stdout


def test_the_machines_settings_are_hidden_from_import_on():
    source = """
        import os
        at_import = dict(os.environ)
        def test():
            assert not [name for name, value in [*at_import.items(), *os.environ.items()] if value == "/mine"]
    """
    names = ["HOME", "KUBECONFIG", "AWS_PROFILE", "JOBCUBE_HOME", "JOBCUBE_CONFIG", "XDG_CONFIG_HOME"]
    done = run_pytest(source, **dict.fromkeys(names, "/mine"))
    assert done.returncode == 0, done.stdout
