"""One choice of a reply, as its flow sees it: how to mask it, ask for it again and hand it over."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable, Sequence

from remand.apis.base import Json
from remand.apis.errors import parsing
from remand.case import Case
from remand.clients.reply import Reply
from remand.clients.request import Request
from remand.flow.flow import Flow, NoNewOutput
from remand.flow.journal import is_pause
from remand.flow.redaction import Redactions
from remand.flow.repair import revision_request
from remand.messages import ToolCall
from remand.verdict import Rejected, Verdict

Ask = Callable[[Flow, Json, str], Awaitable[Json]]  # a request and the attempt's name in, a whole reply out


class Choice:
    """One choice of a reply, and the `Caller` of its flow. `reply` is its latest attempt.

    Where `blocked` is given, a reply with its text takes the place of `Rejected`.
    """

    flow: Flow
    reply: Reply
    can_mask_request = True

    def __init__(
        self,
        request: Request,
        ask: Ask,
        open_flow: Callable[..., Flow],
        number: int,
        blocked: Callable[[Verdict], str] | None,
    ) -> None:
        self.request = request
        self.ask = ask
        self.number = number
        self.blocked = blocked
        self.retries = 0
        self.flow = open_flow(caller=self)

    async def mask_request(self, redactions: Redactions) -> Case:
        return self.request.redact(redactions)

    def mask_reply(self, redacted: Case) -> Case | None:
        return self.reply.with_redacted_answers(redacted)

    def calls_that_run(self, case: Case) -> Sequence[ToolCall]:
        return self.reply.calls

    async def screen(self, meanwhile: Callable[[], None]) -> Json | None:
        """The reply to give, if the request must not be sent. `meanwhile` may run while the judge reads."""
        self.request.refuse_restoring(self.flow.actions)
        with self.blocking_quietly():
            if await self.flow.screen(meanwhile):
                return None
        self.read(self.request.api.empty_reply(self.request.given))
        return self.outcome()

    def read(self, body: Json) -> Case:
        self.reply = Reply(self.request, body, is_retry=self.retries > 0)
        return self.reply.enter(self.flow)

    async def retry(self, reasons: str | None) -> Case:
        assert reasons
        self.retries += 1
        objection = revision_request(reasons, has_calls=bool(self.reply.calls))
        request = self.request.for_retry(self.reply.as_quoted(), objection)
        attempt = f"retry {self.retries} of choice {self.number}"
        try:
            return self.read(self._after_released(await self.ask(self.flow, request, attempt)))
        except Exception as error:
            if is_pause(error):
                raise
            failure = type(error).__name__
        # The vendor's error may quote the request, which holds the rejected reply, so it goes no further.
        raise NoNewOutput(failure)

    def _after_released(self, body: Json) -> Json:
        """A new attempt whose text follows what a stream has released of the first."""
        if not self.flow.released:
            return body
        api = self.request.api
        begun = next(block for block in self.reply.blocks if block.text is not None)
        released = self.reply.case.text[: self.flow.released]
        with parsing("reply"):
            blocks = api.blocks(body)
            text = "\n".join(block.text for block in blocks if block.text is not None)
            if text.startswith(released.rstrip()):  # the model has said it again
                text = text.removeprefix(released.rstrip()).lstrip()
            others = [b for b in blocks if b.text is None and not (b.is_reasoning and b.is_readable)]
            return api.rebuild(body, [api.text_block(released + text, begun), *others])

    async def settle(self, body: Json) -> Json:
        with self.blocking_quietly():
            await self.flow.settle(self.read(body), self.retry)
        return self.outcome()

    def blocking_quietly(self) -> contextlib.AbstractContextManager[None]:
        """Swallows `Rejected`, if the exchange gives a filtered reply in its place."""
        return contextlib.nullcontext() if self.blocked is None else contextlib.suppress(Rejected)

    def outcome(self, released: str = "") -> Json:
        with parsing("reply"):
            if self.flow.result.ending:
                return self.reply.outcome(self.flow, released)
            assert self.blocked and self.flow.result.verdict is not None
            text = self.blocked(self.flow.result.verdict)
            self.flow.deliver(text)
            return self.reply.filtered(self.flow, text, released, has_fallback=False)
