"""Working against a team server. Without one, importing this costs next to nothing."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from jobcube.errors import NotFound
from jobcube.folders import config_files, state_home

if TYPE_CHECKING:
    from jobcube.config import Config
    from jobcube.remote.connection import Connection
    from jobcube.remote.runs import RemoteRuns
    from jobcube.runs import Runs


def find_server(
    url: str | None, config_file: str | None, load_config: Callable[[], Config]
) -> Connection | None:
    """The one given, else $JOBCUBE_SERVER, else the configured one. `none` means this machine."""
    url = url or os.environ.get("JOBCUBE_SERVER")
    # Parsing the settings takes longer than the rest of `status`, so first see whether they could name one.
    if not url and any(map(_mentions_server, config_files(config_file))):
        url = load_config().server
    if not url or url == "none":
        return None
    from jobcube.remote.connection import Connection

    return Connection(url, os.environ.get("JOBCUBE_TOKEN") or load_config().token)


def open_runs(
    server: Connection | None, load_config: Callable[[], Config], backend: str | None = None
) -> Runs | RemoteRuns:
    if server:
        from jobcube.remote.runs import RemoteRuns

        return RemoteRuns(server, state_home(), load_config, backend)
    from jobcube.runs import Runs

    return Runs(state_home(), load_config)


def segment(name: str) -> str:
    """A name as one part of a path, even if it is `..`."""
    if not name:
        raise NotFound("the name is empty")
    return quote(name, safe="").replace(".", "%2E")


def _mentions_server(file: Path) -> bool:
    # NULs stand between the letters of UTF-16. A named file that is missing is for the loader to explain.
    return not file.is_file() or b"server" in file.read_bytes().replace(b"\0", b"")
