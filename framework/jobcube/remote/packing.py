"""A pipeline with its files and its own templates, ready to send. The server does the checking."""

import os
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from jobcube import documents
from jobcube.config import Config
from jobcube.engine.inputs import copying, walk
from jobcube.pipelines.files import find_files
from jobcube.pipelines.loading import read_source
from jobcube.pipelines.model import Pipeline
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
    base, decoder = Path(origin.base), documents.Decoder(origin.name)
    document = _mapping(documents.parse(origin.text, origin.name))
    files = find_files(decoder.decode(document.get("files"), list[documents.Node]), base, decoder)
    decoder.finish()
    steps = [document.get("defaults"), *_mapping(document.get("steps")).values()]
    steps += _mapping(document.get("finally")).values()
    names = {"shell", *(str(_mapping(step).get("template")) for step in steps)}
    folders = own_templates(base, config).folders
    trees = [
        ("", base, files),
        *((f"{FOLDER}/{name}", folders[name], (".",)) for name in names & folders.keys()),
    ]
    with tempfile.TemporaryFile() as archive:
        with copying(), tarfile.open(fileobj=archive, mode="w") as members:
            found = {
                os.path.normpath(os.path.join(place, name)): (f"{folder}/{name}", mode)
                for place, folder, wanted in trees
                for name, mode in walk(folder, wanted, home)
            }
            for name, (source, mode) in found.items():
                _add(members, tarfile.TarInfo(name), source, mode)
        archive.seek(0)
        yield archive


def _add(members: tarfile.TarFile, entry: tarfile.TarInfo, source: str, mode: int | None) -> None:
    """With no owner or time, which the server ignores and which would double the work at both ends."""
    if mode is None:
        entry.type = tarfile.DIRTYPE
        members.addfile(entry)
        return
    with open(source, "rb") as content:
        entry.mode, entry.size = mode, os.fstat(content.fileno()).st_size
        members.addfile(entry, content)


def _mapping(node: Any) -> Mapping[str, Any]:
    return node if isinstance(node, Mapping) else {}
