"""What tests of several packages share. `tests/conftest.py` offers it as fixtures."""

import os
import shutil
import socket
import sysconfig
import textwrap
import time
from pathlib import Path

import pytest
import yaml

REPO = Path(__file__).parents[2]
SHARED_DATA = REPO.parent / "shared" / "data"
# Where `make test` installs what is too large for the checkout.
CACHE = Path(os.environ.get("JOBCUBE_TEST_CACHE") or Path.home() / ".cache" / "jobcube-tests")
# This machine's address as pods see it. Servers that tests start listen here.
HOST = os.environ.get("JOBCUBE_TEST_HOST", "127.0.0.1")


def wait_for(condition, what=None, *, timeout=60.0, interval=0.02):
    """Return the first true value of `condition()`."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"waited {timeout:g} s for {what or 'a condition'}; last got {value!r}")
        time.sleep(interval)
        interval = min(interval * 1.3, 0.5)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def program(name):
    """The path of a program. Without it, the test is skipped."""
    search = f"{CACHE / 'programs' / 'bin'}{os.pathsep}{os.environ['PATH']}"
    return shutil.which(name, path=search) or pytest.skip(f"{name} is not installed")


def installed(name):
    """A folder that `tests/install NAME` makes. Without it, the test is skipped."""
    if not (CACHE / name).is_dir():
        pytest.skip(f"{name} is not installed: run tests/install {name}")
    return CACHE / name


def needs_pinned_python():
    """Skip unless this is the Python that the cached wheels and TensorFlow were built for."""
    pinned = (REPO / ".python-version").read_text().strip()
    if sysconfig.get_python_version() != pinned:
        pytest.skip(f"needs Python {pinned}")


def write(path, content):
    """Write text, or anything else as YAML, making the folders on the way."""
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        text = textwrap.dedent(content).lstrip("\n")
    else:
        text = yaml.safe_dump(content, allow_unicode=True, sort_keys=False)
    path.write_text(text, encoding="utf-8")
    return path
