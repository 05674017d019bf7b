"""The vendors' APIs, guarded by the same code as `guard.wrap`."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Coroutine, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Body, Request
from starlette.responses import Response

from remand.apis import http
from remand.apis.base import Json as JsonObject
from remand.apis.errors import parsing
from remand.apis.framing import encode_json
from remand.apis.http import Operation, Vendor, fill_path
from remand.clients.exchange import Exchange
from remand.clients.unanswered import masked_request, masks_requests
from remand.errors import CaseError
from remand.runtime.loop import in_thread
from remand.server.answering import Answer, asks_for_compaction, notice
from remand.server.judging import Judging, header_tags
from remand.server.replies import Refusal, vendor_of
from remand.server.shapes import ERRORS
from remand.server.upstream import Upstream, UpstreamRequest
from remand.tagging import tags

MAX_CHOICES = 128  # OpenAI's own limit; each choice is a judge call
CLIENT_LEFT = 499  # nginx's status for it, which only the metrics see

GUARDED = {
    "/v1/chat/completions": http.CHAT_COMPLETIONS,
    "/v1/responses": http.CREATE_RESPONSE,
    "/v1/responses/compact": http.COMPACT_RESPONSE,
    "/v1/messages": http.CREATE_MESSAGE,
    "/model/{modelId:path}/converse": http.BEDROCK_CONVERSE,
    "/model/{modelId:path}/converse-stream": http.BEDROCK_CONVERSE_STREAM,
    "/model/{modelId:path}/invoke": http.BEDROCK_INVOKE,
    "/model/{modelId:path}/invoke-with-response-stream": http.BEDROCK_INVOKE_STREAM,
}
# No model writes in answer to these. Each has the upstream's path, by vendor.
PASSED_ON: dict[tuple[str, str], dict[Vendor, str]] = {
    ("GET", "/v1/models"): {http.OPENAI: "/models", http.ANTHROPIC: "/v1/models"},
    ("GET", "/v1/models/{modelId:path}"): {
        http.OPENAI: "/models/{modelId}",
        http.ANTHROPIC: "/v1/models/{modelId}",
    },
    ("POST", "/v1/embeddings"): {http.OPENAI: "/embeddings"},
    ("POST", "/v1/responses/input_tokens"): {http.OPENAI: "/responses/input_tokens"},
    ("POST", "/v1/messages/count_tokens"): {http.ANTHROPIC: "/v1/messages/count_tokens"},
    ("POST", "/model/{modelId:path}/count-tokens"): {http.BEDROCK: "/model/{modelId}/count-tokens"},
}
_ANTHROPIC_QUERY = ("beta", "limit", "before_id", "after_id")
_HOW_TO_START = {http.OPENAI: "URL", http.ANTHROPIC: "anthropic=URL", http.BEDROCK: "bedrock=REGION"}


@dataclass(frozen=True)
class Proxy:
    judging: Judging
    upstreams: Mapping[Vendor, Upstream]
    hold: bool

    def routes(self) -> APIRouter:
        router = APIRouter(responses=ERRORS, tags=["proxy"])
        for path, operation in GUARDED.items():
            router.add_api_route(path, self._guarded(operation), methods=["POST"])
        for (method, path), targets in PASSED_ON.items():
            router.add_api_route(path, self._passed_on(targets), methods=[method])
        return router

    def _upstream(self, vendor: Vendor) -> Upstream:
        if vendor not in self.upstreams:
            advice = f"start it with --upstream {_HOW_TO_START[vendor]}"
            raise Refusal(404, f"this gateway has no {vendor.title} API behind it; {advice}")
        return self.upstreams[vendor]

    def _guarded(self, operation: Operation) -> Any:
        async def guarded(request: Request, body: Annotated[dict[str, Any], Body()]) -> Response:
            """The vendor's request and reply. A blocked reply is a 200 that stops as a filtered one does."""
            upstream = self._upstream(operation.vendor)
            call = _call(request, operation.vendor, operation.path)
            is_streamed = _is_streamed(operation, body)
            guard, recorder = self.judging.begin(self.judging.policy_of(request))
            with tags(header_tags(request)):
                async with recorder.committing_errors():
                    with guard.recording_errors(), parsing("request", CaseError):
                        api = http.format_for(operation, body, request.headers)
                        is_compaction = asks_for_compaction(operation, body, request.headers)
                    exchange = Exchange(
                        guard,
                        api,
                        body,
                        hold=self.hold or is_compaction,
                        blocked=partial(notice, operation),
                        metadata_tags=self.judging.metadata_tags,
                    )
                    answer = Answer(exchange, operation, upstream, call, recorder, is_compaction)
                    if not is_streamed:
                        return await _while_connected(request, answer.whole())
                    keep_alive = http.keep_alive_for(operation, request.headers)
                    return await _while_connected(request, answer.streamed(keep_alive))

        return guarded

    def _passed_on(self, targets: Mapping[Vendor, str]) -> Any:
        async def passed_on(request: Request) -> Response:
            """Passed to the upstream, with whatever the policy's rules on the input find masked."""
            asked = vendor_of(request.scope)
            vendor = asked if asked in targets else next(iter(targets))
            upstream = self._upstream(vendor)
            call = _call(request, vendor, targets[vendor])
            if request.method == "POST":
                call = replace(call, body=await self._masked_body(request))
            return Response(await upstream.read(call), media_type="application/json")

        return passed_on

    async def _masked_body(self, request: Request) -> bytes:
        guard, given = self.judging.policy_of(request).guard, await request.body()
        if not masks_requests(guard):
            return given
        with parsing("request", CaseError):
            body = dict(json.loads(given))
        return encode_json(await in_thread(masked_request, guard, body))


async def _while_connected(request: Request, answer: Coroutine[Any, Any, Response]) -> Response:
    """Give the request up if its client leaves, so that no tokens and no approval are spent on nobody."""
    answering = asyncio.create_task(answer)
    leaving = asyncio.ensure_future(request.receive())  # the body is read, so only a disconnect can come
    try:
        await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
    finally:
        answering.cancel()
        leaving.cancel()
        await asyncio.wait([answering, leaving])
    return Response(status_code=CLIENT_LEFT) if answering.cancelled() else answering.result()


def _call(request: Request, vendor: Vendor, path: str) -> UpstreamRequest:
    """All that an upstream gets of a request, apart from its body."""
    model = request.path_params.get("modelId")
    if model is not None and not {"", ".", ".."}.isdisjoint(model.split("/")):
        raise Refusal(404, "there is no such model")  # a server would read it as another path
    headers = {
        name: ",".join(request.headers.getlist(name))
        for name in vendor.client_headers
        if name in request.headers
    }
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise CaseError(f"{' and '.join(headers)} must be ASCII")
    allowed = _ANTHROPIC_QUERY if vendor is http.ANTHROPIC else ()
    query = {name: value for name, value in request.query_params.items() if name in allowed}
    return UpstreamRequest(fill_path(path, request.path_params)[0], headers=headers, query=query)


def _is_streamed(operation: Operation, body: JsonObject) -> bool:
    """The upstream must not read `stream` or `n` differently from the guard."""
    if operation.vendor is http.BEDROCK:
        return operation in (http.BEDROCK_CONVERSE_STREAM, http.BEDROCK_INVOKE_STREAM)
    if operation is http.COMPACT_RESPONSE:
        return False
    if not isinstance(body.get("stream"), bool | None):
        raise CaseError("stream must be true or false")
    choices = body.get("n")
    if choices is not None and (type(choices) is not int or not 1 <= choices <= MAX_CHOICES):
        raise CaseError(f"n must be a whole number from 1 to {MAX_CHOICES}")
    return bool(body.get("stream"))
