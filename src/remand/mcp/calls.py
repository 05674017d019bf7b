"""Judging a connection's tool calls, against the calls and results that came before."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import replace

from remand.case import Case
from remand.checks.base import Check
from remand.checks.text_rule import TextRule
from remand.flow.check_list import narrowed
from remand.flow.masking import Masking
from remand.guard import Guard
from remand.mcp.history import History
from remand.mcp.screening import Refused
from remand.messages import Message, ToolCall
from remand.verdict import Rejected, Verdict


class Calls:
    """`masking` is the connection's, and knows the masks that its results were given."""

    def __init__(self, guard: Guard, masking: Masking) -> None:
        self._guard = guard
        self._masking = masking
        self._checks = narrowed(guard.checks, ["tools"])
        self._text_rules = [each for each in self._checks if isinstance(each, TextRule) and not each.tools]
        self._in_turn = asyncio.Lock()
        self.history = History(self._checks)

    async def admit(self, call: ToolCall) -> ToolCall:
        """The call as it may run, with any masks restored. Raises `Refused`."""
        # Two calls that are judged at once would both pass a rule that allows only one.
        async with self._in_turn if self.history.is_read_by_rules(call.name) else contextlib.nullcontext():
            admitted = await self._settle(call, self._checks, self.history.before(call))
            self.history.add_call(call)
        return admitted

    async def admit_lookup(self, request: ToolCall) -> ToolCall:
        """A request for a resource or a prompt is no tool call, but could carry a secret out just as well."""
        return await self._settle(request, self._text_rules, ())

    async def record_hidden(self, call: ToolCall, verdict: Verdict) -> None:
        """Put the call of a hidden tool on record, with the findings on its definition."""
        flow = self._guard.flow(Case(), on_fail=(), checks=(), masking=self._masking)
        with contextlib.suppress(Rejected):
            await flow.settle(Case(tool_calls=[call]), judged=Verdict(verdict.findings))

    async def _settle(self, call: ToolCall, checks: Sequence[Check], history: Sequence[Message]) -> ToolCall:
        case = Case(history=history, history_known=self.history.is_whole, tool_calls=[call])
        try:
            run = await self._guard.flow(case, checks=checks, masking=self._masking).settle(case)
        except Rejected as rejected:
            raise Refused(_reasons(rejected.verdict), rejected.verdict) from None
        if run.ending == "fallback":
            assert run.verdict is not None
            raise Refused(_reasons(run.verdict), run.verdict, run.output)
        return replace(call, arguments=run.tool_calls[0]["arguments"])


def _reasons(verdict: Verdict) -> str:
    checks = ", ".join(finding.check for finding in verdict.deciding)
    outcome = "It failed" if verdict.outcome == "fail" else "It could not be judged by"
    return f"{outcome} {checks}: {verdict.justification}"
