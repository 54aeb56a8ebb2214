"""Freezing a pipeline, its files and its templates, so that later edits cannot change a run."""

import hashlib
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from jobcube import pipelines
from jobcube.config import Config
from jobcube.errors import InvalidInput
from jobcube.folders import RunFolder
from jobcube.pipelines.model import Pipeline
from jobcube.store.records import Inputs

PIPELINE, FILES, TEMPLATES = "pipeline.yaml", "files", "job-template"


def freeze(pipeline: Pipeline, folder: RunFolder, version: int, home: Path) -> Inputs:
    target = folder.inputs(version)
    shutil.rmtree(target, ignore_errors=True)  # Left by a refresh that was refused or killed.
    (target / FILES).mkdir(parents=True)
    (target / PIPELINE).write_bytes(pipeline.source)
    programs = {step.template.name: Path(step.template.program.folder) for step in pipeline.steps.values()}
    return Inputs(
        version=version,
        file=pipeline.file and str(pipeline.base / Path(pipeline.file).name),
        base=str(pipeline.base),
        files_digest=copy_files(pipeline.base, pipeline.files, target / FILES, home),
        template_digests={
            name: copy_files(source, ["."], target / TEMPLATES / name, home)
            for name, source in programs.items()
        },
    )


def load_frozen(folder: RunFolder, inputs: Inputs, config: Config) -> Pipeline:
    frozen = folder.inputs(inputs.version)
    return pipelines.load(frozen / PIPELINE, config, base=frozen / FILES, template_paths=[frozen / TEMPLATES])


def load_current(folder: RunFolder, inputs: Inputs, config: Config) -> Pipeline:
    """The pipeline as it is now. One that was a dict has no newer text, but its files may be newer."""
    if inputs.file:
        return pipelines.load(inputs.file, config)
    pipeline = pipelines.load(folder.inputs(inputs.version) / PIPELINE, config, base=Path(inputs.base))
    return replace(pipeline, file=None)


def copy_files(base: Path, names: Iterable[str], target: Path, home: Path) -> str:
    """Copy files and folders, following links, and return a digest of their names, contents and modes."""
    digests: dict[str, bytes] = {}
    state_folder = os.path.realpath(home)

    def copy_file(source: str, copy: str) -> None:
        shutil.copyfile(source, copy)
        # Steps may run as any user, and may change their workspace.
        mode = 0o755 if os.stat(source).st_mode & 0o100 else 0o644
        os.chmod(copy, mode)
        with open(copy, "rb") as content:
            digest = hashlib.file_digest(content, "sha256").digest()
        digests[os.path.normpath(copy).removeprefix(str(target))] = b"%o %b" % (mode, digest)

    def copy_tree(source: str, copy: str, ancestors: tuple[str, ...]) -> None:
        real = os.path.realpath(source)
        if real in ancestors:
            raise InvalidInput(f"cannot copy {source}: it links to a folder that contains it")
        if real == state_folder:
            return
        os.makedirs(copy, exist_ok=True)
        for entry in os.scandir(source):
            if not entry.is_dir():
                copy_file(entry.path, os.path.join(copy, entry.name))
            elif entry.name != "__pycache__":
                copy_tree(entry.path, os.path.join(copy, entry.name), (*ancestors, real))

    try:
        for name in names:
            if (base / name).is_dir():
                copy_tree(str(base / name), str(target / name), ())
            else:
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                copy_file(str(base / name), str(target / name))
    except OSError as error:
        raise InvalidInput(f"cannot copy the run's files: {error}") from error
    listing = b"".join(b"%b\0%b" % (os.fsencode(name), digests[name]) for name in sorted(digests))
    return hashlib.sha256(listing).hexdigest()
