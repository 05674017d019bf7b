"""What every request passes first: who may ask, from where, how much and how many at once."""

from __future__ import annotations

import asyncio
import contextlib
import ipaddress
import re
import time

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.routing import Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from remand.runtime.loop import in_thread
from remand.server.access import OWNER, Access, Client
from remand.server.compression import unpacked
from remand.server.metrics import Metrics
from remand.server.replies import RETRY_SOON, Refusal, no_such_route, vendor_of

BODY_SECONDS = 60
BODIES_IN_MEMORY = 32  # of the largest size
LINGER_SECONDS = 5
METRICS_PATH = "/metrics"

# curl and urllib declare any body to be a form. A web page's form can't produce JSON in that encoding,
# though it can in text/plain, which is therefore refused.
_JSON_TYPES = ("application/json", "application/x-www-form-urlencoded", "")
_PUBLIC = re.compile(r"/|/healthz|/livez|/static/[\w-]+\.\w+")  # these hold nothing of the log
_CLIENT = "remand.client"  # a key of the request's scope
_HOST = re.compile(r"(?:\[(.*)\]|([^:]*))(?::\d+)?")
_CONTENT_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_PROTECTIONS = [
    (b"content-security-policy", _CONTENT_POLICY),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
]


def client_of(request: Request) -> Client:
    client: Client = request.scope[_CLIENT]
    return client


async def require_full_access(request: Request) -> None:
    """A dependency of the routes that only the owner's token opens."""
    if client_of(request).role != "owner":
        raise Refusal(403, "this token may only check and use the proxy; this route needs REMAND_TOKEN")


async def require_metrics_access(request: Request) -> None:
    if client_of(request).role != "metrics":
        await require_full_access(request)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Gate:
    def __init__(self, app: ASGIApp, access: Access, metrics: Metrics) -> None:
        self.app = app
        self.access = access
        self.metrics = metrics
        self._requests = 0
        self._bytes = 0  # of the bodies in memory
        metrics.in_progress.set_function(lambda: self._requests)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started = time.perf_counter()

        async def protected(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_PROTECTIONS]
                route = getattr(scope.get("route"), "path", "other")
                self.metrics.answered(route, message["status"], time.perf_counter() - started)
            await send(message)

        headers = Headers(scope=scope)
        try:
            self._admit(scope, headers)
            if scope["method"] == "POST":
                await self._post(scope, headers, receive, protected)
            else:
                await self.app(scope, receive, protected)
        except Refusal as refusal:
            will_close = scope["http_version"] == "1.0" or headers.get("connection", "").lower() == "close"
            reply = refusal.reply(vendor_of(scope))
            await reply(scope, receive, _lingering(receive, protected) if will_close else protected)
        return None

    def _admit(self, scope: Scope, headers: Headers) -> None:
        access, host = self.access, headers.get("host", "")
        if not access.needs_token and not _is_local(scope, host):
            raise Refusal(403, "without a token the gateway answers only to localhost or 127.0.0.1")
        is_link_to_dashboard = scope["path"] == "/" and scope["method"] == "GET" and "origin" not in headers
        if _from_another_page(headers, host) and not is_link_to_dashboard:
            raise Refusal(403, "requests from other web pages are refused")
        if scope["method"] in ("GET", "HEAD") and _PUBLIC.fullmatch(scope["path"]):
            return
        client = access.client_with(_offered_tokens(headers)) if access.needs_token else OWNER
        if client is None:
            hint = "send the gateway's token as your API key, or as `Authorization: Bearer TOKEN`"
            raise Refusal(401, hint, {"www-authenticate": "Bearer"})
        if client.role == "metrics" and scope["path"] != METRICS_PATH:
            raise Refusal(403, f"this token opens only {METRICS_PATH}")
        scope[_CLIENT] = client

    async def _post(self, scope: Scope, headers: Headers, receive: Receive, send: Send) -> None:
        if headers.get("content-type", "").partition(";")[0].strip().lower() not in _JSON_TYPES:
            if not any(route.matches(scope)[0] == Match.FULL for route in scope["app"].routes):
                raise no_such_route()  # such as the upload of a file
            raise Refusal(415, "send JSON, with `Content-Type: application/json`")
        self._check_size(int(headers.get("content-length", 0)))
        MutableHeaders(scope=scope)["content-type"] = "application/json"
        if self._requests >= self.access.max_requests:
            message = f"the gateway is at its limit of {self._requests} requests at once"
            raise Refusal(503, message, RETRY_SOON)
        body = bytearray()
        self._requests += 1
        try:
            if await self._read(receive, body):
                if encoding := headers.get("content-encoding"):
                    plain = await in_thread(unpacked, bytes(body), encoding, self.access.max_body)
                    self._bytes -= len(body)
                    body.clear()
                    self._keep(plain, body)
                unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

                async def replay() -> Message:
                    return unread.pop() if unread else await receive()

                await self.app(scope, replay, send)
        finally:
            self._requests -= 1
            self._bytes -= len(body)

    async def _read(self, receive: Receive, body: bytearray) -> bool:
        """False if the client left."""
        try:
            async with asyncio.timeout(BODY_SECONDS):
                while (message := await receive())["type"] == "http.request":
                    self._keep(message.get("body", b""), body)
                    if not message.get("more_body"):
                        return True
        except TimeoutError:
            raise Refusal(408, f"the body did not arrive within {BODY_SECONDS} seconds") from None
        return False

    def _keep(self, piece: bytes, body: bytearray) -> None:
        body += piece
        self._bytes += len(piece)
        self._check_size(len(body))
        if self._bytes > max(BODIES_IN_MEMORY * self.access.max_body, 256_000_000):
            raise Refusal(503, "the gateway has no room for another large request", RETRY_SOON)

    def _check_size(self, size: int) -> None:
        if size > self.access.max_body:
            raise Refusal(413, f"the body is past the limit of {self.access.max_body:,} bytes")


def _is_local(scope: Scope, host: str) -> bool:
    """The name counts too: a page can point its own name at 127.0.0.1, and is then of the same origin."""
    peer, _ = scope.get("client") or ("localhost", 0)  # `create_app` may be served on any address
    named = _HOST.fullmatch(host)
    return named is not None and is_loopback(named[1] or named[2] or "") and is_loopback(peer)


def _offered_tokens(headers: Headers) -> list[str]:
    """Most SDKs send a key as a bearer token; LiteLLM and Anthropic's older SDKs use `x-api-key`."""
    scheme, _, bearer = headers.get("authorization", "").partition(" ")
    return [bearer if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")]


def _lingering(receive: Receive, send: Send) -> Send:
    """Answer at once, but let the body arrive. Closing sooner resets the connection, losing the answer."""

    async def lingering(message: Message) -> None:
        await send({**message, "more_body": True})
        if message["type"] == "http.response.body":
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(LINGER_SECONDS):
                    while (await receive()).get("more_body"):
                        pass
            await send({"type": "http.response.body"})

    return lingering


def _from_another_page(headers: Headers, host: str) -> bool:
    """Browsers say so themselves, which holds behind a reverse proxy too. Older ones send only Origin."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2].lower() != host.lower()
