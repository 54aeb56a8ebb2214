"""What tests that install jobcube start from."""

import subprocess
import sys

import pytest

from tests.support import REPO, installed, program


def wheels():
    """The folder that has jobcube's dependencies."""
    if sys.version_info[:2] != (3, 11):
        pytest.skip("the wheels are for Python 3.11")
    return installed("wheels")


def committed_copy(repository):
    """A new git repository of the files as they are now, which need not have been committed."""
    git = [program("git"), "-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "init", "--quiet", "--bare", repository], check=True)
    for words in (["add", "--all"], ["commit", "--quiet", "--message", "All"]):
        subprocess.run([*git, "--git-dir", repository, "--work-tree", REPO, *words], check=True)
    return repository
