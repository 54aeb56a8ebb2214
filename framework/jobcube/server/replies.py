"""Structs as replies and in the OpenAPI document, and the one shape of every error."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from msgspec import Struct, json
from starlette.exceptions import HTTPException

from jobcube.errors import Conflict, Forbidden, InUse, InvalidInput, JobcubeError, NotFound, Problem
from jobcube.server.uploads import TooLarge

SCHEMAS: dict[str, Any] = {}  # Of the Structs that replies hold, by name.
_STATUS = {InUse: 423, NotFound: 404, Conflict: 409, Forbidden: 403, TooLarge: 413}
_FIELD = re.compile(r"(?:^|requires the |has no )(argument|param) '([^']+)'|^resources\.(cpu|memory|gpu)\b")


class ProblemReport(Struct):
    message: str
    file: str | None = None
    line: int | None = None
    step: str | None = None
    warning: bool = False
    field: str | None = None  # Of the form: "cpu", "args.NAME", "params.NAME".


class Error(Struct):
    error: str
    problems: Sequence[ProblemReport] = ()


def problem_report(problem: Problem) -> ProblemReport:
    field = None
    if found := _FIELD.search(problem.message):
        field = found[3] or f"{'args' if found[1] == 'argument' else 'params'}.{found[2]}"
    return ProblemReport(*problem, field)


def reply(document: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json.encode(document), status, headers, "application/json")


def error_reply(
    status: int,
    message: str,
    problems: Sequence[ProblemReport] = (),
    headers: Mapping[str, str] | None = None,
) -> Response:
    def sound(text: str) -> str:
        return text.encode(errors="replace").decode()  # It may quote half of a surrogate pair.

    for problem in problems:
        problem.message = sound(problem.message)
        problem.field = problem.field and sound(problem.field)
    return reply(Error(sound(message), problems or [ProblemReport(sound(message))]), status, headers)


def handle_errors(app: FastAPI) -> None:
    @app.exception_handler(JobcubeError)
    async def known(request: Request, error: JobcubeError) -> Response:
        if not isinstance(error, InvalidInput):
            return error_reply(503, str(error))
        status = next((status for kind, status in _STATUS.items() if isinstance(error, kind)), 422)
        return error_reply(status, str(error), list(map(problem_report, error.problems)))

    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> Response:
        fields = {str(each["loc"][min(1, len(each["loc"]) - 1)]): each["msg"] for each in error.errors()}
        problems = [ProblemReport(f"{field}: {message}", field=field) for field, message in fields.items()]
        return error_reply(422, "\n".join(problem.message for problem in problems), problems)

    @app.exception_handler(HTTPException)
    async def refused(request: Request, error: HTTPException) -> Response:
        return error_reply(error.status_code, error.detail, headers=error.headers)

    @app.exception_handler(UnicodeEncodeError)
    async def not_text(request: Request, error: UnicodeEncodeError) -> Response:
        return error_reply(422, "the request holds text that is not valid Unicode")


def _content(kind: Any) -> dict[str, Any]:
    (schema,), components = json.schema_components([kind], ref_template="#/components/schemas/{name}")
    SCHEMAS.update(components)
    return {"content": {"application/json": {"schema": schema}}}


class Routes:
    """An endpoint returns the Struct that its annotation names, or a Response of the `media` type."""

    def __init__(self, tag: str) -> None:
        self.router = APIRouter(tags=[tag], responses={"4XX": {"description": "Refused", **_content(Error)}})

    def __call__[Endpoint: Callable[..., Any]](
        self, method: str, path: str, status: int = 200, *, media: str | None = None, returns: Any = None
    ) -> Callable[[Endpoint], Endpoint]:
        def register(endpoint: Endpoint) -> Endpoint:
            def as_reply(result: Any) -> Response:
                return result if isinstance(result, Response) else reply(result, status)

            @wraps(endpoint)
            def in_thread(**arguments: Any) -> Response:
                return as_reply(endpoint(**arguments))

            @wraps(endpoint)
            async def on_loop(**arguments: Any) -> Response:
                return as_reply(await endpoint(**arguments))

            content = (
                {"content": {media: {}}} if media else _content(returns or endpoint.__annotations__["return"])
            )
            self.router.add_api_route(
                path,
                on_loop if inspect.iscoroutinefunction(endpoint) else in_thread,
                methods=[method],
                status_code=status,
                response_model=None,
                response_class=Response,
                responses={status: content},
                operation_id=endpoint.__name__,
            )
            return endpoint

        return register
