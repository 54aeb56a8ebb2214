"""The files that run beside a step's own code, wherever it runs."""

from pathlib import Path

FOLDER = Path(__file__).parent
WRAPPER = FOLDER / "wrapper.sh"
LAUNCHER_LIBRARY = FOLDER / "jobcube_launcher.py"
