"""Someone else's pipeline and files, laid out in a folder that nothing in them can lead out of."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from msgspec.structs import replace

from jobcube import pipelines
from jobcube.config import Config
from jobcube.errors import InvalidInput, JobcubeError, Problem
from jobcube.pipelines.model import Pipeline
from jobcube.remote import archives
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
        (self.root / "pipeline").mkdir()
        self._add(self.root / "pipeline", os.path.basename(name) or "pipeline.yaml", content)

    def add_file(self, name: str, content: IO[bytes]) -> None:
        self._add(self._files, name, content)

    def add_archive(self, archive: IO[bytes]) -> None:
        with archives.opened(archive) as members:
            for name, content, executable in members:
                self._add(self._files, name, content, executable)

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

    def _add(self, root: Path, name: str, content: IO[bytes] | None, executable: bool = False) -> None:
        """With no content, a folder."""
        _check_name(name)
        self._count_one()
        path = os.path.normpath(f"{root}/{name}")
        try:
            self._make_folder(os.path.dirname(path))
            if content is None:
                os.makedirs(path, exist_ok=True)
            else:
                self._write(path, content, 0o755 if executable else 0o644)
        except FileExistsError, NotADirectoryError, IsADirectoryError:
            raise InvalidInput(f"{name!r} clashes with another name in the upload") from None
        except OSError as error:
            raise JobcubeError(f"the server cannot store the upload: {error.strerror}") from error

    def _make_folder(self, path: str) -> None:
        if not os.path.isdir(path):
            self._make_folder(os.path.dirname(path))
            self._count_one()
            os.mkdir(path)

    def _write(self, path: str, content: IO[bytes], mode: int) -> None:
        with open(path, "xb") as file:
            os.fchmod(file.fileno(), mode)
            while chunk := content.read(64 * 1024):
                self._size += len(chunk)
                if self._size > self._limit:
                    raise TooLarge(self._limit)
                file.write(chunk)

    def _count_one(self) -> None:
        self._count += 1
        if self._count > MAX_FILES:
            raise InvalidInput(f"the upload has more than the limit of {MAX_FILES:,} files")


def _check_name(name: str) -> None:
    archives.check_name(name)
    parts = os.fsencode(name).split(b"/")
    if len(parts) > _MAX_DEPTH or max(map(len, parts)) > 255 or len(name) > 1000:
        raise InvalidInput(f"the name {name[:50]!r}... is too long")
