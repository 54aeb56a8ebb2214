"""What tests that install jobcube start from."""

import subprocess

from tests.support import REPO, installed, needs_pinned_python, program


def wheels():
    """The folder that has jobcube's dependencies."""
    needs_pinned_python()
    return installed("wheels")


def committed_copy(repository):
    """A new git repository of the files as they are now, which need not have been committed."""
    git = [program("git"), "-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "init", "--quiet", "--bare", repository], check=True)
    for words in (["add", "--all"], ["commit", "--quiet", "--message", "All"]):
        subprocess.run([*git, "--git-dir", repository, "--work-tree", REPO, *words], check=True)
    return repository
