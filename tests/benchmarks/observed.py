"""The command line, which afterwards writes its peak memory and its API requests to the file named first."""

import json
import re
import sys
from collections import Counter
from pathlib import Path

from jobcube.backends.kubernetes.connection import Connection
from jobcube.cli import main

requests, send = Counter(), Connection.open


def counted(connection, method, path, query, **options):
    requests["watch" if "watch" in query else "log" if path.endswith("/log") else method] += 1
    return send(connection, method, path, query, **options)


if __name__ == "__main__":
    Connection.open = counted
    try:
        main(sys.argv[2:])
    finally:
        # getrusage would give the parent's peak, where that is higher.
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
        Path(sys.argv[1]).write_text(json.dumps({"peak": peak, "requests": requests}))
