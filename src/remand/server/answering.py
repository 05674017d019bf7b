"""One guarded request of the proxy, between its client and its upstream."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncGenerator, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from starlette.responses import Response

from remand.apis import http
from remand.apis.anthropic_messages import CLAUDE_CODE
from remand.apis.base import Json as JsonObject
from remand.apis.conversation import read_messages
from remand.apis.errors import UnreadableReply
from remand.apis.http import ApiError, Operation
from remand.clients.exchange import Exchange
from remand.errors import CaseError
from remand.server.event_stream import EventStream
from remand.server.recorder import RequestRecorder, summary, verdict_headers
from remand.server.replies import Json, Refusal
from remand.server.upstream import Upstream, UpstreamRequest
from remand.values import as_text
from remand.verdict import Verdict

_APPROVAL_NOTICES: dict[str | None, str] = {
    "pending": " It is waiting for a person's approval; ask for the same again once that is given.",
    "declined": " A person has declined it.",
}


def notice(operation: Operation, verdict: Verdict) -> str:
    """The text of a blocked reply that has no fallback. The judge's reasons may quote the reply."""
    if operation is http.CHAT_COMPLETIONS and not verdict.approval:
        return ""  # its clients read the stop reason, and its API takes an empty turn back
    checks = ", ".join(finding.check for finding in verdict.deciding)
    why = "did not pass" if verdict.outcome == "fail" else "could not be checked for"
    notice = f"Blocked by the policy: this {why} {checks} (verdict {verdict.id})."
    return notice + _APPROVAL_NOTICES.get(verdict.approval, "")


def asks_for_compaction(operation: Operation, body: JsonObject, headers: Mapping[str, str]) -> bool:
    """Whether the reply is to take the place of the client's history."""
    if operation is http.COMPACT_RESPONSE:
        return True
    if headers.get("user-agent", "").startswith(CLAUDE_CODE):
        # Claude Code has no header for it, so its prompt must tell.
        asked = "".join(message.text for message in read_messages(body["messages"][-1:]))
        return "Respond with TEXT ONLY" in asked and "<summary>" in asked
    return '"request_kind":"compaction"' in headers.get("x-codex-turn-metadata", "")


@dataclass(frozen=True)
class Answer:
    """The response to one request, whole or streamed."""

    exchange: Exchange
    operation: Operation
    upstream: Upstream
    call: UpstreamRequest
    recorder: RequestRecorder
    is_compaction: bool

    async def whole(self) -> Response:
        with _as_refusal():
            reply = await self.exchange.reply(partial(self.upstream.reply, call=self.call))
        await self._before_release()
        return Json(reply, headers=verdict_headers(self.exchange.verdict))

    async def streamed(self, keep_alive: bytes) -> Response:
        stream = EventStream(self.operation, self._events(), keep_alive)
        return await stream.begun(
            lambda: verdict_headers(self.exchange.verdict) if self.exchange.hold else {}
        )

    async def _before_release(self) -> None:
        """A blocked compaction is an error, since the client would keep any reply in place of its history."""
        await self.recorder.commit()
        if self.is_compaction and (run := self.exchange.runs[0]).ending in (None, "fallback"):
            assert run.verdict is not None
            message = as_text(run.output) if run.ending else notice(self.operation, run.verdict)
            # After a 400, Claude Code would pay for twelve attempts; after any other status, Codex for six.
            status = 400 if self.operation.vendor is http.OPENAI else 451
            raise Refusal(status, message, verdict_headers(run.verdict), ApiError(code="invalid_prompt"))

    async def _events(self) -> AsyncGenerator[JsonObject, None]:
        with _as_refusal(), contextlib.ExitStack() as cleanup:
            send = partial(self.upstream.stream, call=self.call, operation=self.operation, cleanup=cleanup)
            events = await self.exchange.stream(send)
            async with self.recorder.committing_errors(), contextlib.aclosing(events):
                async for event in events:
                    await self._before_release()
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
