"""What the wrapper is told to run.

Starting a shell for the `shell` template is a third of a brief step. A plain command cannot tell which shell
starts its programs, so the wrapper's own does that.
"""

import re
import sys
from functools import lru_cache
from pathlib import Path

from jobcube.backends.replica import command_line
from jobcube.templates.catalogue import BUILT_IN
from jobcube.workload import Task

# Words, quotes, named variables, redirections and `&&`. Not `$$`, `$0`, jobs or functions.
_PLAIN = re.compile(r"""(?:&&|>&|[\w@%+=:,./ '"<>{}-]|\$(?=\{?[A-Za-z_]))*+""")
_ABOUT_THE_SHELL = re.compile(r"""(?:^|[ &])\.\s|\b(?:source|eval|trap|PPID)\b""")


def wrapped_command(task: Task) -> list[str]:
    command = command_line(task, task.program.folder, sys.executable)
    if task.program.template == "shell" and task.program.launcher and _is_built_in(command[1]):
        text = task.argv[-1].strip()
        if _PLAIN.fullmatch(text) and not _ABOUT_THE_SHELL.search(text):
            return [".", *command[1:]]
    return command


@lru_cache(maxsize=64)
def _is_built_in(launcher: str) -> bool:
    return Path(launcher).read_bytes() == (BUILT_IN / "shell" / "launcher.sh").read_bytes()
