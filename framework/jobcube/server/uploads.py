"""Someone else's pipeline and files, laid out in a folder that nothing in them can lead out of."""

import os
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import IO, Any

from msgspec.structs import replace

from jobcube import pipelines
from jobcube.config import Config
from jobcube.errors import InvalidInput, JobcubeError, Problem
from jobcube.pipelines.model import Pipeline
from jobcube.templates import BUILT_IN
from jobcube.templates.catalogue import FOLDER
from jobcube.units import describe_memory

MAX_FILES = 50_000
_MAX_DEPTH = 64


class TooLarge(InvalidInput):
    def __init__(self, limit: int) -> None:
        super().__init__(
            f"the upload is over this server's limit of {describe_memory(limit)}; "
            "put large data on a volume or in S3"
        )


def template_paths(config: Config) -> list[Path]:
    """Those of the server. Its current folder is none of them."""
    return [*map(Path, config.template_paths), BUILT_IN]


class Upload:
    """It holds only folders and regular files. Templates that came along are in `files/job-template`."""

    def __init__(self, root: Path, limit: int = 0) -> None:
        self.root, self._files = root, root / "files"
        self._limit, self._size, self._count = limit, 0, 0
        self._files.mkdir(mode=0o700, exist_ok=True)

    def set_pipeline(self, name: str, content: IO[bytes]) -> None:
        """The name matters, since a pipeline without one is called after its file."""
        self._write(self.root / "pipeline", os.path.basename(name) or "pipeline.yaml", content)

    def add_file(self, name: str, content: IO[bytes]) -> None:
        self._write(self._files, name, content)

    def add_archive(self, archive: IO[bytes]) -> None:
        try:
            with tarfile.open(fileobj=archive, mode="r|*", tarinfo=_Header) as members:
                for member in members:
                    if member.isdir():
                        with self._placing(self._files, member.name) as place:
                            place.mkdir(parents=True, exist_ok=True)
                    elif member.isreg() and (content := members.extractfile(member)):
                        self._write(self._files, member.name, content, bool(member.mode & 0o100))
                    else:
                        raise InvalidInput(f"{member.name!r} in the archive is neither a file nor a folder")
        except (tarfile.TarError, zlib.error, EOFError, ValueError, RecursionError) as error:
            raise InvalidInput(f"the archive is not a whole tar file: {error}") from error

    def load(self, config: Config, params: Mapping[str, Any] | None = None) -> Pipeline:
        [file] = (self.root / "pipeline").iterdir()
        paths = [self._files / FOLDER, *template_paths(config)]
        try:
            pipeline = pipelines.load(file, config, base=self._files, template_paths=paths, params=params)
        except InvalidInput as error:
            raise InvalidInput(*map(self._as_sent, error.problems)) from None
        return replace(pipeline, file=file.name, warnings=tuple(map(self._as_sent, pipeline.warnings)))

    def _as_sent(self, problem: Problem) -> Problem:
        def short(text: str) -> str:
            return text.replace(f"{self._files}/", "").replace(f"{self.root}/pipeline/", "")

        return problem._replace(message=short(problem.message), file=problem.file and short(problem.file))

    def _write(self, folder: Path, name: str, content: IO[bytes], executable: bool = False) -> None:
        with self._placing(folder, name) as place:
            if not place.parent.is_dir():
                place.parent.mkdir(parents=True)
            with place.open("xb") as file:
                while chunk := content.read(256 * 1024):
                    self._size += len(chunk)
                    if self._size > self._limit:
                        raise TooLarge(self._limit)
                    file.write(chunk)
            place.chmod(0o755 if executable else 0o644)

    @contextmanager
    def _placing(self, folder: Path, name: str) -> Iterator[Path]:
        path = Path(name)
        if path.is_absolute() or ".." in path.parts or "\0" in name or len(path.parts) > _MAX_DEPTH:
            raise InvalidInput(f"{name!r} is not a relative path inside the pipeline's folder")
        if any(len(os.fsencode(part)) > 255 for part in path.parts) or len(name) > 1000:
            raise InvalidInput(f"the name {name[:50]!r}... is too long")
        missing = takewhile(lambda parent: not os.path.exists(f"{folder}/{parent}"), path.parents)
        self._count += 1 + len(list(missing))
        if self._count > MAX_FILES:
            raise InvalidInput(f"the upload has more than the limit of {MAX_FILES:,} files")
        try:
            yield folder / path
        except (FileExistsError, NotADirectoryError, IsADirectoryError):
            raise InvalidInput(f"{name!r} clashes with another name in the upload") from None
        except OSError as error:
            raise JobcubeError(f"the server cannot store the upload: {error.strerror}") from error


class _Header(tarfile.TarInfo):
    """tarfile reads a long name or extended header into memory, whatever size it claims."""

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        if not self.isreg() and self.size > 65536:
            raise tarfile.TarError("a header is too large")
        member: tarfile.TarInfo = super()._proc_member(archive)  # type: ignore[misc]
        return member
