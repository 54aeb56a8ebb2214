"""Follows each page as a reader would: its blocks in order, in one shell and one folder."""

import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress
from itertools import pairwise

import pytest

from tests.docs.manual import MANUAL, blocks, name
from tests.support import REPO, free_port, write


def commands(page):
    return [block for block in blocks(page) if block.language in ("sh", "python")]


def cases():
    """A page that needs a cluster for some blocks is also followed, without those, where there is none."""
    for page in MANUAL:
        on_cluster = [block for block in commands(page) if "cluster" in block.marks]
        if len(commands(page)) > len(on_cluster):
            yield pytest.param(page, False, id=name(page))
        if on_cluster:
            takes_gpus = any("--gpu" in block.text for block in on_cluster)
            marks = [pytest.mark.cluster, *[pytest.mark.alone] * takes_gpus]
            yield pytest.param(page, True, id=f"{name(page)}-cluster", marks=marks)


def as_shell(block):
    text = f"python - <<'PYTHON'\n{block.text}PYTHON\n" if block.language == "python" else block.text
    for mark in block.marks:
        if mark.startswith("exit="):
            text = f"set +e\n(set -e\n{text})\nstatus=$?\nset -e\ntest $status = {mark[5:]}\n"
    return f"echo {block.line} > $PRINTED/current\n{{\n{text}}} > $PRINTED/{block.line} 2>&1\n"


def shows(printed, shown):
    """Whether the shown lines were printed, in order. `…` is any text, and spaces may differ."""
    lines = (" ".join(line.split()) for line in printed.splitlines())
    patterns = (".*".join(map(re.escape, " ".join(line.split()).split("…"))) for line in shown.splitlines())
    return all(any(re.fullmatch(pattern, line) for line in lines) for pattern in patterns if pattern)


def follow(chosen, printed):
    script = printed / "script"
    script.write_text("".join(map(as_shell, chosen)).replace("8000", str(free_port())))  # The server's.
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


@pytest.mark.parametrize(("page", "on_cluster"), list(cases()))
def test_the_commands_work_and_print_what_is_shown(page, on_cluster, request, tmp_path_factory):
    if on_cluster:
        # These settings beat the page's own, so they replace only its namespace and images.
        namespace = request.getfixturevalue("namespace")
        write(namespace.config_file, {key: namespace.settings[key] for key in ("kubernetes", "images")})
    shutil.copytree(REPO / "pipelines", "pipelines")
    printed = tmp_path_factory.mktemp("printed")
    chosen = [block for block in commands(page) if on_cluster or "cluster" not in block.marks]

    status = follow(chosen, printed)

    last = (printed / "current").read_text().strip()
    assert status == 0, f"{name(page)}:{last} failed:\n{(printed / last).read_text()}"
    for before, block in pairwise(blocks(page)):
        if "output" in block.marks and before in chosen:
            text = (printed / str(before.line)).read_text()
            assert shows(text, block.text), f"{name(page)}:{block.line} differs from:\n{text}"


def test_output_is_compared_line_by_line():
    assert shows("a  1\nskipped\nb 2.5s\n", "a 1\n\nb   …s")
    assert not shows("b\na\n", "a\nb")
    assert not shows("a 12\n", "a 1")
