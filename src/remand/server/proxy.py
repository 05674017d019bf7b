"""The vendors' APIs, guarded by the same code as `guard.wrap`."""

from __future__ import annotations

import asyncio
import contextlib
import json
from collections.abc import AsyncGenerator, Coroutine, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Body, Request
from starlette.responses import Response

from remand.apis import http
from remand.apis.base import Json as JsonObject
from remand.apis.errors import UnreadableReply, parsing
from remand.apis.framing import encode_json
from remand.apis.http import Operation, Vendor, fill_path
from remand.clients.exchange import Exchange
from remand.clients.unanswered import masked_request, masks_requests
from remand.errors import CaseError
from remand.runtime.loop import in_thread
from remand.server.event_stream import EventStream
from remand.server.judging import Judging, header_tags
from remand.server.recorder import RequestRecorder, summary, verdict_headers
from remand.server.replies import Json, Refusal, vendor_of
from remand.server.shapes import ERRORS
from remand.server.upstream import Upstream, UpstreamRequest
from remand.tagging import tags
from remand.verdict import Rejected, Verdict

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
_APPROVAL_NOTICES: dict[str | None, str] = {
    "pending": " It is waiting for a person's approval; ask for the same again once that is given.",
    "declined": " A person has declined it.",
}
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
                    exchange = Exchange(
                        guard,
                        api,
                        body,
                        hold=self.hold,
                        blocked=None if operation is http.COMPACT_RESPONSE else partial(_notice, operation),
                        metadata_tags=self.judging.metadata_tags,
                    )
                    relay = _Relay(exchange, operation, upstream, call, recorder)
                    answer = relay.streamed(self.hold) if is_streamed else relay.whole()
                    return await _while_connected(request, answer)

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


def _notice(operation: Operation, verdict: Verdict) -> str:
    """The text of a blocked reply that has no fallback. The judge's reasons may quote the reply."""
    if operation is http.CHAT_COMPLETIONS and not verdict.approval:
        return ""  # its clients read the stop reason, and its API takes an empty turn back
    checks = ", ".join(finding.check for finding in verdict.deciding)
    why = "did not pass" if verdict.outcome == "fail" else "could not be checked for"
    notice = f"Blocked by the policy: this {why} {checks} (verdict {verdict.id})."
    return notice + _APPROVAL_NOTICES.get(verdict.approval, "")


@dataclass(frozen=True)
class _Relay:
    """One guarded request, between its client and its upstream."""

    exchange: Exchange
    operation: Operation
    upstream: Upstream
    call: UpstreamRequest
    recorder: RequestRecorder

    async def whole(self) -> Response:
        try:
            with _as_refusal():
                reply = await self.exchange.reply(partial(self.upstream.reply, call=self.call))
        except Rejected as rejected:
            raise self._refused_compaction(rejected.verdict) from None
        verdict = self.exchange.verdict
        if self.operation is http.COMPACT_RESPONSE and self.exchange.runs[0].ending == "fallback":
            assert verdict is not None
            raise self._refused_compaction(verdict)
        await self.recorder.commit()
        return Json(reply, headers=verdict_headers(verdict))

    def _refused_compaction(self, verdict: Verdict) -> Refusal:
        """A blocked compaction is an error, since the client would keep any reply in place of its history."""
        return Refusal(400, _notice(self.operation, verdict), verdict_headers(verdict))

    async def streamed(self, hold: bool) -> Response:
        stream = EventStream(self.operation, self._events())
        return await stream.begun(lambda: verdict_headers(self.exchange.verdict) if hold else {})

    async def _events(self) -> AsyncGenerator[JsonObject, None]:
        with _as_refusal(), contextlib.ExitStack() as cleanup:
            send = partial(self.upstream.stream, call=self.call, operation=self.operation, cleanup=cleanup)
            events = await self.exchange.stream(send)
            async with self.recorder.committing_errors(), contextlib.aclosing(events):
                async for event in events:
                    await self.recorder.commit()
                    yield self._with_verdict(event) if self.operation.is_ending(event) else event

    def _with_verdict(self, ending: JsonObject) -> JsonObject:
        verdict = {"remand": summary(self.exchange.verdict)}
        if self.operation is http.CREATE_RESPONSE:  # the SDK's stream helper keeps only the response
            return ending | verdict | {"response": ending["response"] | verdict}
        if "messageStop" not in ending:
            return ending | verdict
        # AWS's SDKs drop any field that their model of the API lacks, but this one is free-form.
        stop = ending["messageStop"]
        fields = stop.get("additionalModelResponseFields") or {}
        return {"messageStop": stop | {"additionalModelResponseFields": fields | verdict}}


@contextlib.contextmanager
def _as_refusal() -> Iterator[None]:
    """A stream that has begun can report only a `Refusal`."""
    try:
        yield
    except UnreadableReply as error:
        raise Refusal(502, f"the upstream's reply is withheld: {error}") from None
    except CaseError as error:
        raise Refusal(422, str(error)) from None
