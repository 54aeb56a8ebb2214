"""Freezing a pipeline, its files and its templates, so that later edits cannot change a run."""

import hashlib
import os
import shutil
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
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


def walk(base: Path, names: Iterable[str], home: Path) -> Iterator[tuple[str, int | None]]:
    """What a run takes, following links: each name under `base`, with a file's mode or None for a folder."""
    state_folder = os.path.realpath(home)

    def visit(name: str, ancestors: tuple[str, ...]) -> Iterator[tuple[str, int | None]]:
        source = os.path.join(base, name)
        mode = os.stat(source).st_mode
        if stat.S_ISREG(mode):
            # Steps may run as any user, and may change their workspace.
            yield name, 0o755 if mode & 0o100 else 0o644
        elif not stat.S_ISDIR(mode):
            raise InvalidInput(f"cannot copy {source}: it is neither a file nor a folder")
        elif (real := os.path.realpath(source)) in ancestors:
            raise InvalidInput(f"cannot copy {source}: it links to a folder that contains it")
        elif real != state_folder and not (ancestors and os.path.basename(name) == "__pycache__"):
            yield name, None
            for child in os.listdir(source):
                yield from visit(child if name == "." else f"{name}/{child}", (*ancestors, real))

    for name in names:
        yield from visit(name, ())


@contextmanager
def copying() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidInput(f"cannot copy the run's files: {error}") from error


def copy_files(base: Path, names: Collection[str], target: Path, home: Path) -> str:
    """Returns a digest of the files' names, contents and modes."""
    digests: dict[str, bytes] = {}
    with copying():
        for parent in {os.path.dirname(name) for name in names}:
            os.makedirs(target / parent, exist_ok=True)
        for name, mode in walk(base, names, home):
            if mode is None:
                os.makedirs(target / name, exist_ok=True)
                continue
            digest = hashlib.sha256()
            with open(f"{base}/{name}", "rb", buffering=0) as source, open(f"{target}/{name}", "wb") as copy:
                os.fchmod(copy.fileno(), mode)
                while chunk := source.read(256 * 1024):
                    digest.update(chunk)
                    copy.write(chunk)
            digests[name] = b"%o %b" % (mode, digest.digest())
    listing = b"".join(b"/%b\0%b" % (os.fsencode(name), digests[name]) for name in sorted(digests))
    return hashlib.sha256(listing).hexdigest()
