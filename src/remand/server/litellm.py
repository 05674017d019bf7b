"""LiteLLM's generic guardrail API. LiteLLM asks once before it calls a model, and again with the reply."""

from __future__ import annotations

import contextlib
import itertools
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal

from cachetools import LRUCache
from fastapi import APIRouter, Request
from pydantic import BaseModel, Field
from starlette.responses import Response

from remand.apis.json_tools import readable_texts
from remand.case import Case
from remand.flow.caller import PlainCaller
from remand.flow.flow import Flow
from remand.server.check import conversation_before_reply
from remand.server.judging import TAGS_HEADER, Judging, client_name, header_tags, parse_tags
from remand.server.recorder import RequestRecorder, verdict_headers
from remand.server.replies import Json
from remand.server.shapes import ERRORS
from remand.tagging import tags
from remand.values import as_text
from remand.verdict import Rejected

PATH = "/beta/litellm_basic_guardrail_api"
MAX_REMEMBERED = 50_000_000  # characters, of the requests that may still get a reply
_CALL_OVERHEAD = 5000  # what a call takes beside its text, counted as characters

_NO_STREAMS_HEADER = "x-remand-no-streams"
_HIDDEN_HEADER = "[present]"  # what LiteLLM sends for a header that its `extra_headers` doesn't list


class GuardrailRequest(BaseModel):
    """LiteLLM sends more, and adds fields from time to time."""

    input_type: Literal["request", "response"]
    litellm_call_id: str | None = None
    texts: list[str] | None = None
    images: list[str] | None = None
    structured_messages: list[dict[str, Any]] | None = None
    tools: list[dict[str, Any]] | None = None
    tool_calls: list[dict[str, Any]] | None = None
    request_data: dict[str, Any] | None = None
    request_headers: dict[str, str] | None = None

    def evidence(self) -> Case:
        if self.input_type == "response":
            return conversation_before_reply(self.structured_messages or [], self.tools)
        asked = [{"role": "user", "content": "\n".join(self.texts or ())}]
        return Case.before_reply(self.structured_messages or asked, self.tools)


class GuardrailReply(BaseModel):
    action: Literal["NONE", "BLOCKED", "GUARDRAIL_INTERVENED"]
    blocked_reason: str | None = None
    texts: list[str] | None = Field(default=None, description="What replaces the texts that were sent.")


@dataclass
class _Rewrite(PlainCaller):
    """`texts` are those of the reply that LiteLLM would replace. None where it would drop a rewrite."""

    texts: list[str] | None = None

    def mask_reply(self, redacted: Case) -> Case | None:
        return redacted if self.texts is not None and _split_like(self.texts, redacted.text) else None


@dataclass
class _ModelCall:
    """One call to a model. LiteLLM sends its reply without the conversation, so the flow is kept."""

    flow: Flow
    recorder: RequestRecorder
    size: int
    rewrite: _Rewrite
    has_replied: bool = False


def litellm_routes(judging: Judging) -> APIRouter:
    router = APIRouter(responses=ERRORS, tags=["guard"])
    # A call is never known to be over, since a stream is sent many times.
    calls: LRUCache[tuple[str, ...], _ModelCall] = LRUCache(MAX_REMEMBERED, attrgetter("size"))

    @router.post(PATH, response_model=GuardrailReply)
    async def guardrail(request: Request, body: GuardrailRequest) -> Response:
        """Screen a request, or judge a reply, for LiteLLM."""
        policy = judging.policy_of(request)
        # LiteLLM's clients can choose a call's id, so it counts only together with their key.
        owner = str((body.request_data or {}).get("user_api_key_hash"))
        key = (policy.name, client_name(request), owner, body.litellm_call_id or "")
        call = calls.get(key) if body.input_type == "response" else None
        if call is None:
            guard, recorder = judging.begin(policy)
            with tags(_tags(body, judging) | header_tags(request)), guard.recording_errors():
                evidence = body.evidence()
                rewrite = _Rewrite(evidence)
                flow = guard.flow(evidence, caller=rewrite, can_restore=False, shows_reasons=False)
            call = _ModelCall(flow, recorder, evidence.size + _CALL_OVERHEAD, rewrite)
            if body.litellm_call_id:
                calls[key] = call
        if body.input_type == "request":
            reply = await _screen(call.flow, body)
        else:
            # LiteLLM drops the rewrite of a stream and sends the original. Nothing in its request tells a
            # stream from a whole reply, so a reply is rewritten only where the owner says that none streams.
            may_rewrite = not call.has_replied and request.headers.get(_NO_STREAMS_HEADER) == "true"
            call.has_replied = True
            call.rewrite.texts = (body.texts or []) if may_rewrite else None
            reply = await _judge(call.flow, body)
        await call.recorder.commit()
        return Json(reply.model_dump(exclude_none=True), headers=verdict_headers(call.flow.result.verdict))

    return router


def _tags(body: GuardrailRequest, judging: Judging) -> dict[str, Any]:
    about_key = body.request_data or {}
    headers = {name.lower(): value for name, value in (body.request_headers or {}).items()}
    written = headers.get(TAGS_HEADER, _HIDDEN_HEADER)
    from_client = {} if written == _HIDDEN_HEADER else parse_tags(written)
    return from_client | {key: about_key[key] for key in judging.metadata_tags if key in about_key}


async def _screen(flow: Flow, body: GuardrailRequest) -> GuardrailReply:
    with contextlib.suppress(Rejected):
        if await flow.screen():
            return _redacted_request(flow, body) if flow.redactions else GuardrailReply(action="NONE")
    return _blocked(flow)


def _redacted_request(flow: Flow, body: GuardrailRequest) -> GuardrailReply:
    """Only `texts` can be replaced, so what must be masked anywhere else blocks the request."""
    texts = body.texts or []
    redacted = [flow.redactions.apply(text) for text in texts]
    elsewhere = set(readable_texts(body.structured_messages)) - set(texts)
    if any(flow.redactions.apply(text) != text for text in elsewhere):
        return _blocked(flow)
    return GuardrailReply(action="GUARDRAIL_INTERVENED", texts=redacted)


async def _judge(flow: Flow, body: GuardrailRequest) -> GuardrailReply:
    if body.images:
        return GuardrailReply(action="BLOCKED", blocked_reason="A guard can judge only text and tool calls.")
    texts = body.texts or []
    case = flow.evidence.replace(output="\n".join(texts), tool_calls=body.tool_calls or ())
    try:
        run = await flow.settle(case)
    except Rejected:
        return _blocked(flow)
    if run.ending == "fallback":  # as a rewrite, it would leave the reply's tool calls in place
        return _blocked(flow)
    if run.output == case.output:
        return GuardrailReply(action="NONE")
    return GuardrailReply(action="GUARDRAIL_INTERVENED", texts=_split_like(texts, run.output))


def _split_like(texts: list[str], redacted: str) -> list[str] | None:
    """The redacted whole, cut into the texts that it was joined from; None if a mask spans two of them."""
    if len(texts) == 1:
        return [redacted]
    lines = redacted.split("\n")
    lengths = [text.count("\n") + 1 for text in texts]
    if len(lines) != sum(lengths):
        return None
    unread = iter(lines)
    return ["\n".join(itertools.islice(unread, length)) for length in lengths]


def _blocked(flow: Flow) -> GuardrailReply:
    """LiteLLM shows the reason to its client, so it is never the judge's, which may quote the reply."""
    run = flow.result
    if run.ending == "fallback":
        return GuardrailReply(action="BLOCKED", blocked_reason=as_text(run.output))
    reference = f" (verdict {run.verdict.id})" if run.verdict is not None else ""
    return GuardrailReply(action="BLOCKED", blocked_reason=f"Blocked by the policy{reference}.")
