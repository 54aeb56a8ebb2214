"""Build a template's self-contained image."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from jobcube.errors import InvalidInput, JobcubeError
from jobcube.templates.catalogue import BUILT_IN, FOLDER

BUILDERS = ("docker", "podman", "buildah")
_PROJECT_FILES = ("pyproject.toml", "README.md")


def find_builder(wanted: str | None = None) -> str:
    candidates = [wanted] if wanted else BUILDERS
    if found := next(filter(shutil.which, candidates), None):
        return found
    raise InvalidInput(f"building an image needs {' or '.join(candidates)} on the PATH")


def build_image(
    builder: str, folder: Path, tag: str, *, base_image: str | None = None, options: Sequence[str] = ()
) -> None:
    """The Dockerfile sees the template's folder, and jobcube's source as the named context `jobcube`."""
    dockerfile = folder / "Dockerfile"
    if not dockerfile.is_file():
        raise InvalidInput(f"template '{folder.name}' has no Dockerfile in {folder}")
    if base_image and b"BASE_IMAGE" not in dockerfile.read_bytes():
        raise InvalidInput(f"{dockerfile} has no ARG BASE_IMAGE, so its base cannot be replaced")
    with tempfile.TemporaryDirectory(prefix="jobcube-source-") as source:
        _copy_source(Path(source))
        arguments = [f"--tag={tag}", f"--file={dockerfile}", f"--build-context=jobcube={source}"]
        if base_image:
            arguments.append(f"--build-arg=BASE_IMAGE={base_image}")
        _call(builder, "build", *arguments, *options, str(folder))


def push_image(builder: str, tag: str) -> None:
    _call(builder, "push", "--", tag)


def _copy_source(target: Path) -> None:
    """Lay out this very installation as a checkout, so that the image runs the same version."""
    skipped = shutil.ignore_patterns("__pycache__", FOLDER, *_PROJECT_FILES)
    package = Path(__file__).parents[1]
    shutil.copytree(package, target / "framework" / "jobcube", ignore=skipped)
    shutil.copy(package.with_name("jobcube_launcher.py"), target / "framework")
    shutil.copytree(BUILT_IN, target / FOLDER, ignore=shutil.ignore_patterns("__pycache__"))
    for name in _PROJECT_FILES:
        shutil.copy(BUILT_IN.parent / name, target)


def _call(builder: str, action: str, *arguments: str) -> None:
    """The builder's progress goes to stderr, which leaves stdout for the result."""
    if code := subprocess.call([builder, action, *arguments], stdout=sys.__stderr__):
        raise JobcubeError(f"{builder} {action} failed with exit code {code}; its output is above")
