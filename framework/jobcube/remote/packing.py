"""A pipeline with its files and its own templates, ready to send. The server does the checking."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from jobcube import documents
from jobcube.config import Config
from jobcube.engine.inputs import copying, walk
from jobcube.errors import Problem
from jobcube.pipelines.files import find_files
from jobcube.pipelines.loading import read_source
from jobcube.pipelines.model import Pipeline
from jobcube.remote import archives
from jobcube.templates import BUILT_IN, Catalogue, search_paths
from jobcube.templates.catalogue import FOLDER

Source = Pipeline | str | Path | Mapping[str, Any]


class Origin(NamedTuple):
    """Where a pipeline is on this machine. One that was a dict has only its text."""

    file: str | None
    base: str
    text: bytes

    @property
    def name(self) -> str:
        return os.path.basename(self.file or "pipeline")

    def locate(self, problem: Problem) -> Problem:
        """A server sees a dict as a file, whose name and lines would mean nothing to the user."""
        return (
            problem._replace(file=None, line=None) if not self.file and problem.file == self.name else problem
        )


def origin_of(source: Source, base: Path | None = None) -> Origin:
    if isinstance(source, Pipeline):
        return Origin(
            source.file and str(source.base / Path(source.file).name), str(source.base), source.source
        )
    file = None if isinstance(source, Mapping) else os.path.abspath(source)
    return Origin(file, os.path.abspath(base or os.path.dirname(file or "")), read_source(source))


def own_templates(base: Path | None, config: Config) -> Catalogue:
    """The server has the built-in ones."""
    return Catalogue(path for path in search_paths(base, config) if path != BUILT_IN)


@contextmanager
def packed(origin: Origin, config: Config, home: Path) -> Iterator[IO[bytes]]:
    """A tar of what a run would freeze."""
    with tempfile.TemporaryFile() as archive:
        with copying():
            paths = {
                os.path.normpath(os.path.join(place, name)): f"{folder}/{name}"
                for place, folder, wanted in _needed(origin, config)
                for name, _ in walk(folder, wanted, home)
            }
            archive.writelines(archives.pack(paths.items()))
        archive.seek(0)
        yield archive


def _needed(origin: Origin, config: Config) -> Iterator[tuple[str, Path, Iterable[str]]]:
    """The pipeline's files and own templates: a place in the tar, a folder here, and names in that."""
    base, decoder = Path(origin.base), documents.Decoder(origin.name)
    document = _mapping(documents.parse(origin.text, origin.name))
    files = find_files(decoder.decode(document.get("files"), list[documents.Node]), base, decoder)
    decoder.finish()
    yield "", base, files

    steps = [document.get("defaults"), *_mapping(document.get("steps")).values()]
    steps += _mapping(document.get("finally")).values()
    used = {"shell", *(str(_mapping(step).get("template")) for step in steps)}
    for name, folder in own_templates(base, config).folders.items():
        if name in used:
            yield f"{FOLDER}/{name}", folder, ["."]


def _mapping(node: Any) -> Mapping[str, Any]:
    return node if isinstance(node, Mapping) else {}
