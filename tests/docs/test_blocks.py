"""Follows each page as a reader would: its blocks in order, in one shell and one folder."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import pytest

from tests.docs.manual import MANUAL, blocks, name
from tests.support import REPO, free_port, write
from tests.support.installing import committed_copy, wheels

SPECIAL = {"cluster", "install"}
PRELUDE = r"""
await_server() {
  curl -fsS -o /dev/null --retry 60 --retry-delay 1 --retry-connrefused http://127.0.0.1:8000/healthz
}
first_token() { sed -n 's/^The administrator.* //p' "$PRINTED"/[0-9]*; }
use_server() {
  jobcube serve --port 8000 > "$PRINTED/0" 2>&1 &
  await_server
  export JOBCUBE_SERVER=https://jobcube.example JOBCUBE_TOKEN=jc_...
}
"""


def commands(page):
    return [block for block in blocks(page) if block.language in ("sh", "python")]


def cases():
    """A page is followed once without the blocks that need a cluster or install, and once with each kind."""
    for page in MANUAL:
        if any(not SPECIAL & set(block.marks) for block in commands(page)):
            yield pytest.param(page, None, id=name(page))
        if on_cluster := [block for block in commands(page) if "cluster" in block.marks]:
            takes_gpus = any("--gpu" in block.text for block in on_cluster)
            marks = [pytest.mark.cluster, *[pytest.mark.alone] * takes_gpus]
            yield pytest.param(page, "cluster", id=f"{name(page)}-cluster", marks=marks)
        if any("install" in block.marks for block in commands(page)):
            yield pytest.param(page, "install", id=f"{name(page)}-install")


def as_shell(block):
    text = f"python - <<'PYTHON'\n{block.text}PYTHON\n" if block.language == "python" else block.text
    for mark in block.marks:
        if mark.startswith("exit="):
            text = f"set +e\n(set -e\n{text})\nstatus=$?\nset -e\ntest $status = {mark[5:]}\n"
    if "background" in block.marks:
        text = f"{text.rstrip()} &\nawait_server\n"
    if "server" in block.marks:
        text = f"use_server\n{text}"
    return f"echo {block.line} > $PRINTED/current\n{{\n{text}}} > $PRINTED/{block.line} 2>&1\n"


def shows(printed, shown):
    """Whether the shown lines were printed, in order. `…` is any text, and spaces may differ."""
    lines = (" ".join(line.split()) for line in printed.splitlines())
    patterns = (".*".join(map(re.escape, " ".join(line.split()).split("…"))) for line in shown.splitlines())
    return all(any(re.fullmatch(pattern, line) for line in lines) for pattern in patterns if pattern)


def swapped(text, ours):
    for written, own in ours.items():
        text = text.replace(written, own)
    return text


def follow(chosen, printed, ours):
    script = printed / "script"
    script.write_text(swapped(PRELUDE + "".join(map(as_shell, chosen)), ours))
    shell = subprocess.Popen(
        ["bash", "-e", "-o", "pipefail", script],
        env=os.environ | {"PRINTED": str(printed)},
        stdin=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        return shell.wait()
    finally:
        with suppress(ProcessLookupError):  # What the page left in the background.
            os.killpg(shell.pid, signal.SIGKILL)


def before_installing(monkeypatch, folder):
    """In a checkout and an empty environment, with no index."""
    settings = {"NO_INDEX": "1", "FIND_LINKS": str(wheels()), "COMPILE": "0", "CONFIG_FILE": os.devnull}
    for key, value in settings.items():
        monkeypatch.setenv(f"PIP_{key}", value)
    repository = committed_copy(folder / "jobcube.git")
    subprocess.run(["git", "clone", "--quiet", repository, "."], check=True)
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    others = [path for path in os.get_exec_path() if not Path(path, "jobcube").exists()]
    monkeypatch.setenv("PATH", os.pathsep.join([str(folder / "venv" / "bin"), *others]))
    return {"https://git.example/jobcube.git": f"file://localhost{repository}"}


@pytest.mark.parametrize(("page", "special"), list(cases()))
def test_the_commands_work_and_print_what_is_shown(page, special, request, monkeypatch, tmp_path_factory):
    printed = tmp_path_factory.mktemp("printed")
    chosen = [block for block in commands(page) if SPECIAL & set(block.marks) <= {special}]
    # What a reader would replace with their own.
    ours = {"https://jobcube.example": "http://127.0.0.1:8000", "8000": str(free_port())}
    ours["jc_..."] = "$(first_token)"
    if special == "install":
        ours |= before_installing(monkeypatch, tmp_path_factory.mktemp("install"))
        chosen = chosen[:2]  # The install, and its first use.
    else:
        shutil.copytree(REPO / "pipelines", "pipelines")
        Path("framework").symlink_to(REPO / "framework")
    if special == "cluster":
        # These settings beat the page's own, so they replace only its namespace and images.
        namespace = request.getfixturevalue("namespace")
        write(namespace.config_file, {key: namespace.settings[key] for key in ("kubernetes", "images")})
        ours["kubectl -n ml"] = f"kubectl -n {namespace.name}"

    status = follow(chosen, printed, ours)

    last = (printed / "current").read_text().strip()
    assert status == 0, f"{name(page)}:{last} failed:\n{(printed / last).read_text()}"
    for before, block in pairwise(blocks(page)):
        if "output" in block.marks and before in chosen:
            text = (printed / str(before.line)).read_text()
            assert shows(text, swapped(block.text, ours)), f"{name(page)}:{block.line} differs from:\n{text}"


def test_output_is_compared_line_by_line():
    assert shows("a  1\nskipped\nb 2.5s\n", "a 1\n\nb   …s")
    assert not shows("b\na\n", "a\nb")
    assert not shows("a 12\n", "a 1")
