"""Keeps the machine's own settings, state and credentials out of tests."""

import os
import sys
from pathlib import Path

FOREIGN = (
    *("AWS_", "FSSPEC_", "MINIO_", "CALLBACK_", "KUBERNETES_", "XDG_", "JUPYTER_", "IPYTHON"),
    *("JOBCUBE_", "KFJ_", "TASK_RESOURCE_", "CUDA_VISIBLE_", "FORCE_COLOR", "COLUMNS"),
    # Users have neither. One hides a missing flush, and the other slows every start.
    *("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE"),
)


def isolate(patch, root):
    """Point every place that settings are read from into the empty folder `root`."""
    for name in list(os.environ):
        if name.startswith(FOREIGN) and not name.startswith("JOBCUBE_TEST_"):
            patch.delenv(name)
    patch.setenv("HOME", str(root))
    patch.setenv("XDG_CONFIG_HOME", str(root / ".config"))
    patch.setenv("XDG_CONFIG_DIRS", str(root / "site"))
    patch.setenv("JOBCUBE_HOME", str(root / "state"))
    patch.setenv("KUBECONFIG", str(root / "no-kubeconfig"))
    patch.setenv("AWS_EC2_METADATA_DISABLED", "true")


def activate_environment(patch):
    """Make `python` and `jobcube`, in steps too, those that the tests run with."""
    patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
