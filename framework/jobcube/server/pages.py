"""The web pages: one shell that holds no data, and its scripts and styles. All data comes through the API."""

from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

from jobcube.server.guard import signed_in

STATIC = Path(__file__).with_name("static")
# Only our own files run, and with no Trusted Types policy no script can turn a string into markup or code.
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "frame-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)

router = APIRouter(include_in_schema=False)
_files = StaticFiles(directory=STATIC)


@router.api_route("/", methods=["GET", "HEAD"])
def shell(request: Request) -> Response:
    """Without a session, the same page shows its sign-in form."""
    page = HTMLResponse((STATIC / "index.html").read_bytes())
    page.headers.update({"Content-Security-Policy": POLICY, "Cross-Origin-Opener-Policy": "same-origin"})
    if not signed_in(request):
        page.status_code, page.headers["WWW-Authenticate"] = 401, "Bearer"
    return page


@router.api_route("/static/{path:path}", methods=["GET", "HEAD"])
async def static_file(request: Request, path: str) -> Response:
    file = await _files.get_response(path, request.scope)
    file.headers["Cache-Control"] = "no-cache"  # Kept, but checked, so that an upgrade never mixes versions.
    return file
