"""Keeps other sites' pages, and callers without the token, away from every route."""

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sonomesh.dashboard.address import Access

PAGE_FILES = "/page"  # the same for every site, so they need no token
SETUP_CHANGES = "/api/setup/"  # below it, routes change the site or give a secret

HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


class AccessMiddleware:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        await (self._refusal(Request(scope)) or self._app)(scope, receive, send_guarded)

    def _refusal(self, request: Request) -> Response | None:
        headers, path = request.headers, request.scope["path"]
        host = headers.get("host", "")
        if not self._access.answers_to(host):
            return PlainTextResponse("This is not the dashboard's name: use its address.\n", 403)
        # A link from elsewhere may open the page. All else must come from the page, or a program.
        foreign = path != "/" and headers.get("sec-fetch-site") in ("cross-site", "same-site")
        own_origins = (None, f"http://{host}", f"https://{host}")
        if foreign or headers.get("origin") not in own_origins:
            return PlainTextResponse("Another site's page may not use the dashboard.\n", 403)
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        token = bearer if scheme.lower() == "bearer" else request.query_params.get("token", "")
        request.state.has_token = self._access.admits_to_setup(token)
        if self._access.setup_token and path.startswith(SETUP_CHANGES):
            if request.state.has_token:
                return None
        elif path.startswith(f"{PAGE_FILES}/") or self._access.admits(token):
            return None
        return PlainTextResponse(
            "The token is missing or wrong: open the link that sonomesh printed.\n",
            401,
            {"www-authenticate": "Bearer"},
        )
