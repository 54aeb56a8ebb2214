"""Calls to a server, whose refusals become the errors that the same mistake would raise here."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import httpx
import msgspec

from jobcube.errors import Conflict, Forbidden, InUse, InvalidInput, JobcubeError, NotFound, Problem

_REFUSALS = {401: Forbidden, 403: Forbidden, 404: NotFound, 409: Conflict, 423: InUse}


class Unreachable(JobcubeError):
    """The server gave no whole answer."""


def problems_in(reports: list[dict[str, Any]]) -> list[Problem]:
    return [Problem(*(report[field] for field in Problem._fields)) for report in reports]


class Connection:
    def __init__(self, url: str, token: str | None) -> None:
        self.url = url.rstrip("/")
        if not self.url.startswith(("http://", "https://")):
            raise InvalidInput(f"the server '{url}' is not a URL like https://jobcube.example")
        token = (token or "").strip()
        if not (token and token.isascii() and token.isprintable()):
            raise Forbidden(
                f"{self.url} needs a token: export JOBCUBE_TOKEN=..., from `jobcube token create`"
            )
        try:
            self._client = httpx.Client(
                base_url=f"{self.url}/api/v1",
                headers={"Authorization": f"Bearer {token}"},
                timeout=httpx.Timeout(600, connect=10),
                verify=self.url.startswith("https"),  # Loading the authorities takes time.
            )
        except httpx.InvalidURL as error:
            raise InvalidInput(f"the server '{url}' is not a URL: {error}") from error

    def call[Reply](self, method: str, path: str, returns: type[Reply], **options: Any) -> Reply:
        with self.stream(method, path, **options) as response:
            try:
                return msgspec.json.decode(response.read(), type=returns)
            except msgspec.DecodeError as error:
                raise JobcubeError(f"{self.url} did not answer as a jobcube server does: {error}") from error

    @contextmanager
    def stream(
        self, method: str, path: str, params: dict[str, Any] | None = None, **options: Any
    ) -> Iterator[httpx.Response]:
        given = {key: value for key, value in (params or {}).items() if value is not None}
        try:
            with self._client.stream(method, path, params=given, **options) as response:
                if not response.is_success:
                    raise self._refusal(response)
                yield response
        except httpx.TransportError as error:
            raise Unreachable(f"cannot reach {self.url}: {str(error) or type(error).__name__}") from error

    def _refusal(self, response: httpx.Response) -> JobcubeError:
        status = response.status_code
        with suppress(msgspec.DecodeError, KeyError, TypeError):
            body = msgspec.json.decode(response.read())
            if status >= 500:
                return JobcubeError(body["error"])
            return _REFUSALS.get(status, InvalidInput)(*problems_in(body["problems"]))
        kind = Unreachable if status in (502, 503, 504) else JobcubeError  # From a proxy.
        return kind(f"{self.url} answered {status} {response.reason_phrase}")
