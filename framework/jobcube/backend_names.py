"""The backends, for the settings, the command line and the server. `--help` imports this, so it is bare."""

from typing import Literal

BackendName = Literal["local", "kubernetes"]
