"""Keeps other sites and other users out. Any site can have a browser send requests to loopback."""

import re

from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from jaxrobust.ui.access import Access

# Another name that leads here is a site that rebound its DNS. Any port will do, for SSH tunnels.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:[0-9]+)?")
_REFUSAL = (
    "Refused. Open the whole address that `jaxrobust ui` printed, with its token, "
    "and with 127.0.0.1 or localhost as its host."
)
# Vue compiles its templates in the browser, which takes inline scripts and eval.
_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data:; form-action 'none'; frame-ancestors 'none'"
_HEADERS = [(b"content-security-policy", _POLICY.encode()), (b"x-content-type-options", b"nosniff")]
# After a redirect the request would still count as another site's, and would not bring its cookie.
_ENTRY = '<!doctype html><meta http-equiv="refresh" content="0; url=/"><a href="/">Open jaxrobust</a>'


def guarded(app: ASGIApp, access: Access) -> ASGIApp:
    """`app` for its own pages alone, which can neither be framed nor load anything from elsewhere."""

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", []), *_HEADERS, *cookie]
            await send(message)

        if scope["type"] == "lifespan":
            return await app(scope, receive, send)
        request = HTTPConnection(scope)
        is_local = _OWN_HOST.fullmatch(request.headers.get("host", "")) is not None
        has_token = is_local and access.has_token(request)
        cookie = [(b"set-cookie", access.set_cookie.encode())] * has_token
        answer: ASGIApp = PlainTextResponse(_REFUSAL, 403)
        if is_local and _is_from_here(request) and (has_token or access.has_cookie(request)):
            answer = app
        elif scope["type"] == "websocket":
            answer = WebSocketClose()
        elif has_token and request.headers.get("sec-fetch-dest") == "document":
            answer = HTMLResponse(_ENTRY)  # The printed address, followed as a link.
        await answer(scope, receive, send_with_headers)

    return guard


def _is_from_here(request: HTTPConnection) -> bool:
    headers = request.headers
    return (
        headers.get("origin") in (None, f"http://{headers['host']}")
        # Links, images and scripts send no Origin. "none" is the user's own navigation.
        and headers.get("sec-fetch-site") in (None, "none", "same-origin")
    )
