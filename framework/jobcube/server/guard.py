"""The door to every request: who is asking, whether they meant to, and how much they may send.

It stands before the framework, which would read a whole upload before asking any of that.
"""

import hmac

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jobcube.server import callbacks
from jobcube.server.carrier import Carrier
from jobcube.server.replies import error_reply
from jobcube.server.tokens import Caller, Tokens
from jobcube.server.uploads import TooLarge

COOKIE = "jobcube_session"
CSRF_HEADER = "X-CSRF-Token"
MAX_JSON_BYTES = 1024 * 1024
_HEADERS = {
    "Content-Security-Policy": "sandbox; default-src 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def signed_in(request: Request) -> bool:
    return isinstance(request.state.caller, Caller)


def _holds_no_data(request: Request) -> bool:
    """The pages' shell answers 401 by itself, with its sign-in form."""
    path: str = request.scope["path"]
    return request.method in ("GET", "HEAD") and (path in ("/", "/healthz") or path.startswith("/static/"))


class Guard:
    def __init__(self, app: ASGIApp, carrier: Carrier) -> None:
        self._app, self._carrier = app, carrier

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_safely(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        request = Request(scope)
        uploads = request.headers.get("content-type", "").startswith("multipart/form-data")
        uploads &= not scope["path"].startswith(callbacks.PATH)
        limit = self._carrier.settings.max_upload if uploads else MAX_JSON_BYTES
        refusal = self._refusal(request)
        if not refusal and int(request.headers.get("content-length", 0)) > limit:
            refusal = error_reply(413, str(TooLarge(limit)))
        await (refusal or self._app)(scope, _limited(receive, limit), send_safely)

    def _refusal(self, request: Request) -> Response | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        tokens, caller = Tokens(self._carrier.store()), None
        if request.scope["path"].startswith(f"{callbacks.PATH}/"):
            request.state.sender = self._carrier.terms.signer.sender(token)
            return None if request.state.sender else _unauthorized("a callback needs its attempt's token")
        if token:
            caller = tokens.bearer(token)
        elif session := request.cookies.get(COOKIE):
            caller = tokens.visitor(session)
        request.state.caller = caller
        if _holds_no_data(request):
            return None
        if not caller:
            return _unauthorized("the token is unknown or revoked" if token else "this needs a bearer token")
        given = request.headers.get(CSRF_HEADER, "")
        forged = caller.csrf and not hmac.compare_digest(given.encode(), caller.csrf.encode())
        if forged and request.method not in ("GET", "HEAD"):
            return error_reply(403, f"a session needs its {CSRF_HEADER} header to change anything")
        return None


def _unauthorized(message: str) -> Response:
    return error_reply(401, message, headers={"WWW-Authenticate": "Bearer"})


def _limited(receive: Receive, limit: int) -> Receive:
    """A chunked body does not say how long it is."""
    size = 0

    async def counted() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > limit:
            raise HTTPException(413, str(TooLarge(limit)))
        return message

    return counted
