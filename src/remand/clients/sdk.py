"""Guarding OpenAI's and Anthropic's clients, which are built alike.

Every method of theirs goes through `request`, helpers and raw forms too. It is guarded there, and the
SDK then parses the guarded reply as if the server had sent it.
"""

from __future__ import annotations

import contextlib
import datetime
import inspect
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator, Mapping
from functools import cached_property
from types import ModuleType
from typing import Any

import httpx2

from remand.apis.base import Json
from remand.apis.framing import encode_json
from remand.apis.http import CHAT_COMPLETIONS, CREATE_MESSAGE, CREATE_RESPONSE, Operation
from remand.apis.json_tools import omit, pick
from remand.clients import sdk_internals
from remand.clients.exchange import BaseExchange
from remand.clients.settings import Settings
from remand.clients.unanswered import masked_request, masks_requests
from remand.clients.verdict_ids import VERDICT_HEADER, with_verdict_id

_OPERATIONS = {"chat/completions": CHAT_COMPLETIONS, "responses": CREATE_RESPONSE, "messages": CREATE_MESSAGE}
# The paths whose replies hold nothing that a model wrote. A file's content may be a batch's replies.
_UNGUARDED_PATHS = re.compile(
    r"(embeddings|models|moderations|uploads|vector_stores|fine_tuning|organizations?|projects|skills)(/.*)?"
    r"|files(/[^/]+)?|conversations(/[^/]+)?|responses/input_tokens|messages/count_tokens"
)
_MASKED_PATHS = ("embeddings", "responses/input_tokens", "messages/count_tokens")
# OpenAI's resources whose `connect` opens a WebSocket, which doesn't go through `request`.
_SOCKET_RESOURCES = {
    "responses": [""],
    "realtime": ["", "translations"],
    "live": ["", "forks", "sideband"],
    "beta": ["responses", "realtime"],
}
# The Agents SDK opens its own sockets, at the client's address for them. No library connects to this one.
_NO_SOCKET_URL = "refused:///a-wrapped-client-cannot-guard-a-websocket"


def wrap_sdk(client: Any, sdk: ModuleType, settings: Settings) -> Any:
    base: Any = type(client)

    def request(
        self: Any, cast_to: Any, options: Any, *, stream: bool = False, stream_cls: Any = None
    ) -> Any:
        operation = _operation_to_guard(options, settings)
        if operation is None:
            options = _masked_if_unanswered(options, settings)
            return base.request(self, cast_to, options, stream=stream, stream_cls=stream_cls)
        call = _SdkRequest(self, base, sdk, operation, cast_to, options, stream, stream_cls)
        return call.run_async(settings) if inspect.iscoroutinefunction(base.request) else call.run(settings)

    members = {"request": request} | sdk_internals.stream_decoder_override(base, sdk)
    wrapped = client.copy()
    if sdk.__name__ == "openai" and settings.enforces:
        wrapped.websocket_base_url = _NO_SOCKET_URL
        for name in _SOCKET_RESOURCES:
            if hasattr(base, name):
                members[name] = _resource_without_sockets(base, name, settings)
    wrapped.__class__ = type(base.__name__, (base,), members)  # its own copies keep the class
    return wrapped


def _operation_to_guard(options: Any, settings: Settings) -> Operation | None:
    """None lets the request through."""
    method = options.method.upper()
    path = _path(options)
    if method == "POST" and path in _OPERATIONS and isinstance(options.json_data, Mapping):
        return _OPERATIONS[path]
    is_unguarded = _UNGUARDED_PATHS.fullmatch(path) and ".." not in path
    if method != "DELETE" and not is_unguarded:
        settings.refuse(f"{method} /{path}")
    return None


def _path(options: Any) -> str:
    return str(options.url.partition("?")[0].strip("/").removeprefix("v1/"))


def _masked_if_unanswered(options: Any, settings: Settings) -> Any:
    if _path(options) not in _MASKED_PATHS or not masks_requests(settings.guard):
        return options
    body = {**options.json_data, **(options.extra_json or {})}
    return options.model_copy(update={"json_data": masked_request(settings.guard, body), "extra_json": None})


def _resource_without_sockets(base: Any, name: str, settings: Settings) -> cached_property[Any]:
    def refuse(*args: Any, **kwargs: Any) -> None:
        settings.refuse("a WebSocket connection")

    def resource(client: Any) -> Any:
        found = getattr(base, name).func(client)
        for child in _SOCKET_RESOURCES[name]:
            if holder := getattr(found, child, None) if child else found:
                holder.connect = refuse
        return found

    return cached_property(resource)


class _SdkRequest:
    """One call of the SDK's `request`, which may become several requests to the server."""

    def __init__(
        self,
        client: Any,
        base: Any,
        sdk: ModuleType,
        operation: Operation,
        cast_to: Any,
        options: Any,
        stream: bool,
        stream_cls: Any,
    ) -> None:
        self.client = client
        self.base = base
        self.sdk = sdk
        self.operation = operation
        self.options = options.model_copy()
        self.stream = stream
        self.stream_cls = stream_cls
        self.cast_to = sdk_internals.reply_type(client, cast_to, self.options)
        # The header that asks for a raw form belongs to the response that we make, not to the server's.
        self.raw_header = sdk_internals.raw_response_header(sdk)
        self.raw_form = pick(self.options.headers or {}, [self.raw_header])
        self.headers = omit(self.options.headers or {}, self.raw_header)
        self.responses: list[Any] = []  # one for each attempt
        self.last_reply: Any = None
        self.started = time.monotonic()

    def run(self, settings: Settings) -> Any:
        def send(body: Json) -> Any:
            return self._received(self._send(body, self.sdk.Stream))

        prepare = sdk_internals.request_preparer(self.client)
        exchange = self._exchange(settings, prepare(self.options) if prepare else self.options)
        if self.stream:
            return self._parse_stream(_SyncBody(self, exchange, exchange.stream_sync(send)))
        return self._parse_reply(exchange, exchange.reply_sync(send))

    async def run_async(self, settings: Settings) -> Any:
        async def send(body: Json) -> Any:
            received = self._received(await self._send(body, self.sdk.AsyncStream))
            return _closing(received) if self.stream else received

        prepare = sdk_internals.request_preparer(self.client)
        exchange = self._exchange(settings, await prepare(self.options) if prepare else self.options)
        if self.stream:
            return await self._parse_stream(_AsyncBody(self, exchange, await exchange.stream(send)))
        return await self._parse_reply(exchange, await exchange.reply(send))

    def _exchange(self, settings: Settings, options: Any) -> BaseExchange:
        merged = {**options.json_data, **(options.extra_json or {})}
        body = {key: value for key, value in merged.items() if not isinstance(value, self.sdk.Omit)}
        return settings.exchange(self.operation.api, body)

    def _send(self, body: Json, stream_cls: Any) -> Any:
        changes = {"json_data": body, "extra_json": None, "headers": self.headers}
        changes["post_parser"] = self.sdk.NOT_GIVEN
        if self.responses:  # a retry is a new request, which must not be answered with the old reply
            changes["idempotency_key"] = None
            changes["headers"] = {k: v for k, v in self.headers.items() if k.lower() != "idempotency-key"}
        options = self.options.model_copy(update=changes)
        if self.stream:
            return self.base.request(self.client, object, options, stream=True, stream_cls=stream_cls[object])
        return self.base.request(self.client, httpx2.Response, options)

    def _received(self, result: Any) -> Any:
        """The stream's events, or the reply's JSON. None for a body that is no JSON."""
        self.responses.append(result.response if self.stream else result)
        if self.stream:
            return result
        try:
            self.last_reply = result.json()
        except (ValueError, RecursionError):
            self.last_reply = None
        return self.last_reply

    def _parse_reply(self, exchange: BaseExchange, reply: Json) -> Any:
        is_unchanged = bool(self.responses) and reply == self.last_reply
        response = self._response(content=self.responses[-1].content if is_unchanged else encode_json(reply))
        if not is_unchanged:
            response.headers["content-type"] = "application/json"
        verdict_id = exchange.verdict_id()
        _add_verdict_header(response, verdict_id)
        callers_parser = self.options.post_parser

        def post_parser(parsed: Any) -> Any:
            return with_verdict_id(callers_parser(parsed) if callable(callers_parser) else parsed, verdict_id)

        return self._parse(response, self.options.model_copy(update={"post_parser": post_parser}))

    def _parse_stream(self, body: _Body) -> Any:
        body.response = self._response(stream=body)
        body.response.headers["content-type"] = self.operation.framing.media_type
        return self._parse(body.response, self.options)

    def _response(self, **body: Any) -> httpx2.Response:
        """A response with this body, and the headers of the server's last one."""
        if self.responses:
            last = self.responses[-1]
            url, request_headers = last.request.url, omit(last.request.headers, self.raw_header.lower())
            headers = omit(last.headers, "content-length", "content-encoding", "transfer-encoding")
        else:
            url, request_headers, headers = self.client.base_url, {}, {}
        request = httpx2.Request("POST", str(url), headers=request_headers | self.raw_form)
        response = httpx2.Response(200, headers=headers, request=request, **body)
        response.elapsed = datetime.timedelta(seconds=time.monotonic() - self.started)
        return response

    def _parse(self, response: httpx2.Response, options: Any) -> Any:
        return sdk_internals.parse_response(
            self.client, self.cast_to, options, response, self.stream, self.stream_cls
        )


class _Body:
    """The bytes of a guarded stream. Its response gets the verdict's id as soon as there is one."""

    response: httpx2.Response

    def __init__(self, call: _SdkRequest, exchange: BaseExchange, events: Any) -> None:
        self.call = call
        self.exchange = exchange
        self.events = events
        self.framing = call.operation.framing

    def encode(self, event: Json) -> bytes:
        _add_verdict_header(self.response, self.exchange.verdict_id())
        return self.framing.encode(event)


class _SyncBody(_Body, httpx2.SyncByteStream):
    events: Generator[Json, None, None]

    def __iter__(self) -> Iterator[bytes]:
        yield from map(self.encode, self.events)
        yield self.framing.end

    def close(self) -> None:
        with contextlib.suppress(ValueError):  # another thread is reading, and hanging up ends that
            self.events.close()
        for response in self.call.responses:
            response.close()


class _AsyncBody(_Body, httpx2.AsyncByteStream):
    events: AsyncGenerator[Json, None]

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for event in self.events:
            yield self.encode(event)
        yield self.framing.end

    async def aclose(self) -> None:
        with contextlib.suppress(RuntimeError):  # another task is reading
            await self.events.aclose()
        for response in self.call.responses:
            await response.aclose()


def _add_verdict_header(response: httpx2.Response, verdict_id: str | None) -> None:
    if verdict_id:
        response.headers[VERDICT_HEADER] = verdict_id


async def _closing(stream: Any) -> AsyncGenerator[Json, None]:
    async with stream:
        async for event in stream:
            yield event
