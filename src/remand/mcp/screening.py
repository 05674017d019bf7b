"""Screening what a server sends, each message in a flow of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from remand.apis.json_tools import Json, omit
from remand.case import Case
from remand.checks.base import Check, SensitiveRule
from remand.checks.criteria import NoInjection
from remand.flow.check_list import narrowed
from remand.flow.flow import Flow
from remand.flow.masking import Masking
from remand.guard import Guard
from remand.image import Image
from remand.mcp.content import BrokenByMask, Passage, has_prose, masked, passages_in
from remand.messages import Aside, Message, ToolCall
from remand.values import as_text
from remand.verdict import Finding, Rejected, Usage, Verdict


class Refused(Exception):
    """Something did not get through. The message says why, in words that a model may read."""

    def __init__(self, reason: str, verdict: Verdict | None = None, fallback: Any = None) -> None:
        super().__init__("\n".join(filter(None, (reason, as_text(fallback)))))
        self.verdict = verdict


class Screening:
    """`masking` lasts as long as the connection, so that a mask in one result is known in a later call."""

    def __init__(self, guard: Guard, masking: Masking) -> None:
        self.reads_tools = bool(narrowed(guard.checks, ["tool_specs"]))
        self._guard = guard
        self._masking = masking
        self._on_context = narrowed(guard.checks, ["context"])
        self._on_specs = narrowed(guard.checks, ["tool_specs"])
        self._on_orders = list(map(_reading_orders, narrowed(guard.checks, ["context", "tool_specs"])))

    async def message(self, message: Json, call: ToolCall | None = None) -> Json:
        """A message as the client may have it. `call` is what it answers. Raises `Refused`."""
        if not self._on_context or not (passages := passages_in(message)):
            return message
        return _masked(message, await self._screen(self._case(passages, call), self._on_context))

    async def passes_together(self, entries: Sequence[Any]) -> bool:
        """Whether one verdict clears all the entries of a list."""
        if not self._on_context:
            return True
        case = self._case(passages_in({"contents": list(entries)}), None)
        verdict = await self._guard.checker.verdict(case, self._on_context, masking=self._masking)
        if verdict.usage != Usage():
            self._guard.checker.report(case, verdict, masking=self._masking, has_output=False)
        return bool(verdict)

    async def tool(self, tool: Json) -> None:
        """Raises `Refused` if the model must not be shown this definition."""
        if self._on_specs:
            schema = omit(tool, "name", "description")
            if not has_prose(schema.get("icons")):  # an icon may be a long data URL
                schema.pop("icons", None)
            spec = {"name": tool["name"], "description": tool.get("description"), "schema": schema}
            await self._screen(Case(tool_specs=[spec]), self._on_specs)

    def warn_of_unknown_tools(self, names: Sequence[str]) -> None:
        offered = Case(tool_specs=names)
        for check in self._guard.checks:
            check.warn_of_unknown_tools(offered)

    async def orders(self, message: Json, call: ToolCall | None = None) -> Json:
        """As `message`, for the server's instructions and its prompts, whose very purpose is to give orders.

        `NoInjection` would fail those as results, so it reads them as it does a tool's description.
        """
        passages = passages_in(message)
        if not self._on_orders or any(isinstance(passage.content, Image) for passage in passages):
            return await self.message(message, call)
        name = "prompt" if call else "instructions"
        specs = [{"name": name, "description": text} for text, is_detail in passages if not is_detail]
        case = self._case(passages, call).replace(tool_specs=specs)
        return _masked(message, await self._screen(case, self._on_orders))

    def _case(self, passages: Sequence[Passage], call: ToolCall | None) -> Case:
        details = tuple(Aside(("context",), "detail", str(text)) for text, is_detail in passages if is_detail)
        contents = [content for content, is_detail in passages if not is_detail]
        if call is None:
            return Case(context=contents, asides=details)
        text = contents.pop(0) if contents and isinstance(contents[0], str) else ""
        result = Message("tool", str(text), attachments=tuple(contents), tool_call_id=call.id, name=call.name)
        return Case(history=[Message("assistant", tool_calls=(call,)), result], asides=details)

    async def _screen(self, case: Case, checks: Sequence[Check]) -> Flow:
        """What rules alone pass gets no row of its own, so that an ordinary call has just one."""
        flow = self._guard.flow(case, checks=checks, masking=self._masking)
        try:
            with flow:
                is_admitted = await flow.screen()
                failure = flow.result.verdict
                if is_admitted and (failure is not None or flow.unreported_usage != Usage()):
                    await flow.settle(flow.evidence)  # there is no output; this puts the pass on record
        except Rejected as rejected:
            raise self._refused(rejected.verdict) from None
        if not is_admitted:
            raise self._refused(failure, flow.result.output)
        if any(each.whole for each in flow.withheld):
            raise self._refused(failure)
        return flow

    def _refused(self, verdict: Verdict | None, fallback: Any = None) -> Refused:
        assert verdict is not None
        reasons = list(map(self._reason, verdict.deciding))
        if verdict.approval == "pending":
            reasons.append("It is waiting for a person's approval.")
        return Refused(" ".join(reasons), verdict, fallback)

    def _reason(self, finding: Finding) -> str:
        """A judge's reason may quote the very text that is withheld, so it goes only to the log."""
        check = next((check for check in self._guard.checks if check.name == finding.check), None)
        has_safe_reason = isinstance(check, SensitiveRule) or getattr(check, "reason", None)
        if finding.cause:
            sentence = f"It could not be judged by {finding.check} ({finding.cause})."
        else:
            sentence = f"It failed {finding.check}."
        may_repeat = finding.judge == "rule" and (has_safe_reason or finding.cause == "unsupported")
        return f"{sentence} {finding.justification}" if may_repeat else sentence


def _reading_orders(check: Check) -> Check:
    """The check with just one of its parts, since the same text stands in both."""
    if len(check.parts) == 1:
        return check
    return check.but(on=("tool_specs" if isinstance(check, NoInjection) else "context",))


def _masked(message: Json, flow: Flow) -> Json:
    try:
        return masked(message, flow.redactions.apply) if flow.redactions else message
    except BrokenByMask:
        raise Refused("Masking would break its structure.") from None
