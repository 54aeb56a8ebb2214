"""Sessions, tokens, and the callbacks of steps."""

from typing import Annotated, Literal

from fastapi import Body, Path, Request, Response
from msgspec import Struct
from pydantic import BaseModel, Field

from jobcube.errors import Forbidden
from jobcube.server import callbacks
from jobcube.server.carrier import Carrier
from jobcube.server.guard import COOKIE
from jobcube.server.replies import Routes, reply
from jobcube.server.routes.common import Administrator, Server, User
from jobcube.server.tokens import SESSION_SECONDS, Caller, TokenReport, Tokens

route = Routes("access")


class Session(Struct):
    user: str
    admin: bool
    csrf: str | None  # With a cookie, send this as X-CSRF-Token to change anything.
    backend: str
    max_upload: int


class NewToken(BaseModel):
    user: str
    admin: bool = False


class Issued(Struct):
    token: str


class Revoked(Struct):
    revoked: list[str]


class Result(BaseModel):
    submissionId: str
    status: Literal["COMPLETED", "FAILED"]
    resultPath: str | None = Field(None, max_length=4096)
    error: str | None = None


def _session(server: Carrier, caller: Caller) -> Session:
    return Session(caller.user, caller.admin, caller.csrf, server.config.backend, server.settings.max_upload)


@route("GET", "/session")
def get_session(server: Server, caller: User) -> Session:
    """Who you are."""
    return _session(server, caller)


@route("POST", "/session", returns=Session)
def sign_in(request: Request, server: Server, caller: User) -> Response:
    """Trade the bearer token for a cookie. No other site can send that header, so none can sign you in."""
    if caller.session:
        raise Forbidden("signing in needs a bearer token")
    visitor = Tokens(server.store()).open_session(caller)
    response = reply(_session(server, visitor))
    secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    cookie = visitor.session or ""
    response.set_cookie(COOKIE, cookie, SESSION_SECONDS, secure=secure, httponly=True, samesite="strict")
    return response


@route("DELETE", "/session", returns=dict[str, str])
def sign_out(server: Server, caller: User) -> Response:
    if caller.session:
        Tokens(server.store()).close_session(caller.session)
    response = reply({})
    response.delete_cookie(COOKIE)
    return response


@route("GET", "/admin/tokens")
def list_tokens(server: Server, _: Administrator) -> list[TokenReport]:
    return Tokens(server.store()).all()


@route("POST", "/admin/tokens", 201)
def create_token(server: Server, _: Administrator, wanted: NewToken) -> Issued:
    """The token is shown this once."""
    return Issued(Tokens(server.store()).create(wanted.user, wanted.admin))


@route("POST", "/admin/revocations")
def revoke_token(server: Server, _: Administrator, name: Annotated[str, Body(embed=True)]) -> Revoked:
    """A token, the one with this id, or all of a user's. Their sessions end too."""
    return Revoked(Tokens(server.store()).revoke(name))


@route("POST", "/callback/{submissionId}")
def post_result(
    request: Request, server: Server, submission: Annotated[str, Path(alias="submissionId")], result: Result
) -> callbacks.Callback:
    """For steps, whose bearer token is their CALLBACK_TOKEN."""
    sender: callbacks.Sender = request.state.sender
    if {submission, result.submissionId} != {sender.run}:
        raise Forbidden("the token belongs to another submission")
    callback = callbacks.Callback(result.status, result.resultPath, result.error and result.error[:4096])
    callbacks.record(server.store(), sender, callback)
    return callback
