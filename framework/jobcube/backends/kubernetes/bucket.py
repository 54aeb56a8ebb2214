"""With `workspace: none` and S3 configured, the run's folder in the bucket stands in for a volume.

Pods fetch large `files` from it, and leave there what they wrote. See pod_storage.py for their side.
"""

import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO, Any

from jobcube.backends.base import RunInfo
from jobcube.backends.kubernetes.archives import unpack
from jobcube.backends.kubernetes.bundles import Bundles
from jobcube.config.storage import StorageSettings
from jobcube.errors import JobcubeError
from jobcube.workload import FileEntry, SecretRef

_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_DEFAULT_REGION")


class Bucket:
    """Its methods block, and use the credentials of the runner's own environment."""

    def __init__(self, settings: StorageSettings, run: RunInfo) -> None:
        self._settings = settings
        self._folder = f"{settings.bucket}/jobcube/runs/{run.id}"
        self._files_key = f"{run.files.parent.name if run.files else 'inputs'}.tar"  # A refresh has another.

    @property
    def variables(self) -> dict[str, str]:
        values = {"FOLDER": self._folder, "ENDPOINT": self._settings.endpoint or "", "FILES": self._files_key}
        return {f"JOBCUBE_S3_{name}": value for name, value in values.items()}

    @property
    def secrets(self) -> dict[str, SecretRef]:
        return {
            f"JOBCUBE_S3_{key}": SecretRef(self._settings.secret or "", key, optional=True) for key in _KEYS
        }

    def offer_files(self, bundles: Bundles) -> None:
        """If this fails, or a pod cannot fetch them, that pod gets them from the runner instead."""
        with suppress(JobcubeError), self._client() as s3, tempfile.NamedTemporaryFile() as archive:
            bundles.pack_files(archive)  # Not straight to S3, which would keep half of a failed one.
            archive.flush()
            s3.put_file(archive.name, f"{self._folder}/{self._files_key}")

    def download(self, path: str, destination: Path) -> bool:
        """Where several steps wrote one path, the last to finish wins."""
        with self._client() as s3:
            return any([unpack(archive, path, destination).files for archive in self._saved(s3)])  # noqa: C419

    def list_files(self, path: str) -> list[FileEntry]:
        entries = {}
        with self._client() as s3:
            for archive in self._saved(s3):
                with tarfile.open(fileobj=archive, mode="r:") as members:
                    for member in members:
                        if member.isfile() and (name := PurePosixPath(member.name)).is_relative_to(path):
                            first, *rest = name.relative_to(path).parts or ("",)
                            entries[first] = (
                                FileEntry(first, "folder") if rest else FileEntry(first, "file", member.size)
                            )
        return [entry for entry in entries.values() if entry.name not in ("", "..", "/")]

    def _saved(self, s3: Any) -> Iterator[IO[bytes]]:
        """What each step wrote, oldest first."""
        saved = s3.find(f"{self._folder}/steps", detail=True)
        for key in sorted(saved, key=lambda key: saved[key]["LastModified"]):
            with s3.open(key, "rb") as archive:
                yield archive

    def delete(self) -> None:
        with self._client() as s3, suppress(FileNotFoundError):
            s3.rm(self._folder, recursive=True)
            if left := s3.find(self._folder):  # A bulk deletion does not report the keys that it was denied.
                raise PermissionError(f"{len(left)} files could not be deleted")

    @contextmanager
    def _client(self) -> Iterator[Any]:
        from jobcube.storage import filesystem

        s3 = filesystem(self._settings)
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield s3
        except (BotoCoreError, ClientError, OSError, tarfile.TarError) as error:
            raise JobcubeError(f"cannot use s3://{self._folder}: {error}") from error
