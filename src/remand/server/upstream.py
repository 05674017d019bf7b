"""The models behind the proxy. They get a request's body and the owner's key, and not the client's."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import aiohttp
from yarl import URL

from remand.apis.base import Json
from remand.apis.errors import parsing
from remand.apis.framing import encode_json
from remand.apis.http import (
    ANTHROPIC,
    BEDROCK,
    CHAT_COMPLETIONS,
    OPENAI,
    Operation,
    Vendor,
    read_error,
    streamed_error,
)
from remand.errors import ConfigError, JudgeError, require, unknown
from remand.providers.pools import session
from remand.providers.transport import Endpoint
from remand.server.replies import Refusal

MAX_REPLY = 64_000_000  # bytes
SILENCE_SECONDS = 600  # as long as the vendors' clients wait

KEY_VARIABLE = "REMAND_UPSTREAM_KEY"
ANTHROPIC_KEY_VARIABLE = "REMAND_UPSTREAM_KEY_ANTHROPIC"

_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=SILENCE_SECONDS)
_RETRY_HEADERS = ("retry-after", "retry-after-ms", "x-should-retry")
_KEY_REFUSED = (401, 403, 407)
_OVERLOADED = (503, 529)


class StreamedError(Refusal):
    """An error that an upstream sent with the status 200."""

    def __init__(self, status: int, event: Json, message: str) -> None:
        said = streamed_error(event)
        is_worth_knowing = status in (400, 429, *_OVERLOADED)
        message = f"{message}: {said.code}" if said.code else message
        super().__init__(status if is_worth_knowing else 502, message, said=said)


@dataclass(frozen=True)
class UpstreamRequest:
    """A request to an upstream. Its path is percent-encoded."""

    path: str = CHAT_COMPLETIONS.path
    body: bytes | None = None  # None makes it a GET
    headers: Mapping[str, str] = field(default_factory=dict)
    query: Mapping[str, str] = field(default_factory=dict)


class Upstream:
    """An OpenAI-compatible API. A bare host gets `/v1`."""

    vendor: Vendor = OPENAI
    client_base = "/v1"  # what follows the gateway's address in the base URL of the vendor's SDK

    def __init__(self, url: str, key: str | None = None) -> None:
        with _as_config_error():
            address = URL(url.strip())
            if address.user or address.password:
                raise ValueError(f"its key goes in {KEY_VARIABLE}, not in its URL")
            base = address.with_path(self._base_path(address.path.rstrip("/")), keep_query=True)
            self._endpoint = Endpoint("the upstream", str(base))
        self._key = (key or "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise ConfigError("the upstream's key holds characters that no key has")

    def _base_path(self, path: str) -> str:
        return (path or "/v1").removesuffix("/chat/completions")

    async def _headers(self, call: UpstreamRequest) -> dict[str, str]:
        return self.vendor.key_headers(self._key) | dict(call.headers)

    @property
    def _secrets(self) -> Iterable[str | None]:
        return [self._key]

    async def read(self, call: UpstreamRequest) -> bytes:
        return await _body(await self._open(call))

    async def reply(self, body: Json, call: UpstreamRequest | None = None) -> Json:
        raw = await self.read(replace(call or UpstreamRequest(), body=encode_json(body)))
        try:
            reply = json.loads(raw)
        except (ValueError, RecursionError):
            reply = None
        if not isinstance(reply, dict):
            raise Refusal(502, "the upstream's reply is not a JSON object")
        if reply.get("error"):
            status = self.vendor.status_of_event(reply) or 500
            raise StreamedError(status, reply, "the upstream sent an error in place of its reply")
        return reply

    async def stream(
        self, body: Json, call: UpstreamRequest, operation: Operation, cleanup: contextlib.ExitStack
    ) -> AsyncIterator[Json]:
        """Send the request now, so that its errors are raised here, and give its events."""
        response = await self._open(replace(call, body=encode_json(body)))
        cleanup.callback(response.close)
        return self._events(response, operation)

    async def _events(self, response: aiohttp.ClientResponse, operation: Operation) -> AsyncIterator[Json]:
        decoder = operation.framing.decoder()
        has_begun = has_ended = False
        async for piece in _pieces(response):
            for event in decoder.feed(piece):
                if status := operation.vendor.status_of_event(event):
                    # Once the model has begun to write, the error's words may quote what it wrote.
                    words = self._without_keys(read_error(event).message) if status == 400 else ""
                    plain = "the upstream's stream ended in an error"
                    raise StreamedError(status, event, words if words and not has_begun else plain)
                with parsing("stream"):
                    has_begun, has_ended = True, has_ended or operation.is_ending(event)
                yield event
        if not (has_ended or decoder.done):
            raise Refusal(502, "the upstream's stream broke off, or is not a stream of events")

    def _without_keys(self, text: str) -> str:
        for secret in filter(None, self._secrets):
            text = text.replace(secret, "[hidden]")
        return text

    async def _open(self, call: UpstreamRequest) -> aiohttp.ClientResponse:
        response = await self._send(call)
        if response.status != 200:
            raise self._refusal(response, await _body(response))
        return response

    async def _send(self, call: UpstreamRequest) -> aiohttp.ClientResponse:
        endpoint = self._endpoint
        url = URL(endpoint.url + call.path, encoded=True).with_query({**call.query, **endpoint.address.query})
        headers = await self._headers(call)
        with _network():
            return await (await session()).request(
                "GET" if call.body is None else "POST",
                url,
                data=call.body,
                headers=headers,
                proxy=endpoint.proxy,
                ssl=endpoint.tls,
                allow_redirects=False,
                timeout=_TIMEOUT,
            )

    def _refusal(self, response: aiohttp.ClientResponse, raw: bytes) -> Refusal:
        """Only a complaint about the request is passed on: other errors may quote a key or unjudged text."""
        status = response.status
        if status in _KEY_REFUSED:
            message = f"the upstream refused the gateway's key (HTTP {status})"
            return Refusal(502, message, {"x-should-retry": "false"})
        retry = {name: response.headers[name] for name in _RETRY_HEADERS if name in response.headers}
        plain = f"the upstream answered HTTP {status}"
        if not 400 <= status < 500:
            return Refusal(status if status in _OVERLOADED else 502, plain, retry)
        said = read_error(self._without_keys(raw.decode(errors="replace")), response.headers)
        return Refusal(status, said.message or plain, retry, said)


class AnthropicUpstream(Upstream):
    """Anthropic's API, or one that copies it."""

    vendor = ANTHROPIC
    client_base = ""

    def _base_path(self, path: str) -> str:
        return path.removesuffix("/messages").removesuffix("/v1")


class BedrockUpstream(Upstream):
    """Bedrock in a region, or at a URL. Requests are signed with this process's AWS credentials."""

    vendor = BEDROCK
    client_base = ""

    def __init__(self, place: str) -> None:
        require("bedrock", "botocore")
        from remand.providers.aws import AwsSigner

        place = place.strip()
        with _as_config_error():
            if re.fullmatch(r"[a-z]+(-[a-z]+)+-\d+", place):
                self._signer = AwsSigner(region=place)
            elif (address := URL(place)).scheme and not address.user:
                self._signer = AwsSigner(region=_region_in(address), url=place)
            else:
                raise ValueError("give bedrock= a region such as us-east-1, or a URL with no password")
        self._endpoint = self._signer.endpoint

    async def _headers(self, call: UpstreamRequest) -> dict[str, str]:
        return await self._signer.sign(call.path, call.body or b"") | dict(call.headers)

    @property
    def _secrets(self) -> Iterable[str | None]:
        return self._signer.secrets

    async def _send(self, call: UpstreamRequest) -> aiohttp.ClientResponse:
        response = await super()._send(call)
        if read_error(b"", response.headers).type.startswith("ExpiredToken"):
            response.close()
            await self._signer.reload_credentials()
            response = await super()._send(call)
        return response


def _region_in(address: URL) -> str | None:
    """A signature names the region, and AWS's own addresses say which they serve."""
    named = re.search(r"bedrock-runtime(?:-fips)?\.([a-z0-9-]+)\.", address.host or "")
    return named[1] if named else None


def upstreams_named(options: Sequence[str]) -> list[Upstream]:
    """The upstreams of `--upstream`, with their keys from the environment."""
    places: dict[str, str] = {}
    for option in options:
        named = re.fullmatch(r"(\w+)=(.*)", option.strip())
        vendor, place = (named[1].lower(), named[2]) if named else (OPENAI.name, option)
        if vendor not in (names := (OPENAI.name, ANTHROPIC.name, BEDROCK.name)):
            raise unknown("kind of upstream", vendor, names)
        if vendor in places:
            raise ConfigError(f"there are two upstreams for {vendor}; give one for each API")
        places[vendor] = place
    upstreams: list[Upstream] = []
    if OPENAI.name in places:
        upstreams.append(Upstream(places[OPENAI.name], os.environ.get(KEY_VARIABLE)))
    if ANTHROPIC.name in places:
        key = _anthropic_key(places[ANTHROPIC.name], shares_variable=OPENAI.name in places)
        upstreams.append(AnthropicUpstream(places[ANTHROPIC.name], key))
    if BEDROCK.name in places:
        upstreams.append(BedrockUpstream(places[BEDROCK.name]))
    return upstreams


def _anthropic_key(url: str, shares_variable: bool) -> str | None:
    """No key is sent to a server that it was not meant for."""
    if key := os.environ.get(ANTHROPIC_KEY_VARIABLE):
        return key
    if not shares_variable and (key := os.environ.get(KEY_VARIABLE)):
        return key
    usual = os.environ.get("ANTHROPIC_BASE_URL") or ANTHROPIC.default_url
    is_usual_server = url.strip().rstrip("/").removesuffix("/v1") == usual.rstrip("/")
    return os.environ.get("ANTHROPIC_API_KEY") if is_usual_server else None


@contextlib.contextmanager
def _as_config_error() -> Iterator[None]:
    try:
        yield
    except (ValueError, JudgeError) as error:
        raise ConfigError(f"the upstream is not usable: {error}") from None


@contextlib.contextmanager
def _network() -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientError, TimeoutError) as error:
        status = 504 if isinstance(error, TimeoutError) else 502
        message = f"the upstream could not be reached, or hung up: {type(error).__name__}"
        raise Refusal(status, message) from None


async def _pieces(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    with _network():
        async with response:
            async for piece in response.content.iter_any():
                if response.content.total_bytes > MAX_REPLY:
                    raise Refusal(502, f"the upstream's reply is past the limit of {MAX_REPLY:,} bytes")
                yield piece


async def _body(response: aiohttp.ClientResponse) -> bytes:
    return b"".join([piece async for piece in _pieces(response)])
