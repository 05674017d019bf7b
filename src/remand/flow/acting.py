"""Offering a verdict to the actions, until the draft passes or one of them ends the request."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from remand.case import Case
from remand.checks.base import Check
from remand.flow.actions import (
    Action,
    Allow,
    Approve,
    Counted,
    Fallback,
    Recheck,
    Redact,
    Restart,
    Retry,
    Rewind,
)
from remand.flow.approval import Approver, call_user_function
from remand.flow.caller import Caller, ChainStep, ToolCaller
from remand.flow.draft import Draft
from remand.flow.effects import Scope
from remand.flow.inbound import Inbound
from remand.flow.judging import Judging
from remand.flow.record import Progress, RequestRecord
from remand.flow.redaction import redacted_output
from remand.flow.repair import amended, feedback, with_cost_of
from remand.flow.run import Attempt, Ending, Run, reply_ending
from remand.records.entry import ReplyEnding
from remand.values import as_text
from remand.verdict import Rejected, Verdict

Produce = Callable[[str | None], Awaitable[Case]]  # feedback in, the output with its evidence out

logger = logging.getLogger("remand")


class NoNewOutput(Exception):
    """A `Produce` could not get another output, so the next action runs."""


@dataclass
class Acting:
    """Carries out the actions for one flow, whose parts these are. `taken` counts each, by its index."""

    actions: Sequence[Action]
    result: Run
    taken: Counter[int]
    scope: Scope
    judging: Judging
    inbound: Inbound
    record: RequestRecord
    progress: Progress
    caller: Caller
    step: ChainStep | None
    _approver: Approver = field(init=False)

    def __post_init__(self) -> None:
        self._approver = Approver(
            self.actions, self.judging, self.record, isinstance(self.caller, ToolCaller)
        )

    async def draft(self, case: Case, judged: Verdict | None = None) -> Draft:
        """A new output with its verdict."""
        self.progress.case = case
        checks = self.inbound.left_to_read(case)
        return Draft(case, checks, await self._judge(case, checks, judged))

    async def _judge(self, case: Case, checks: Sequence[Check], judged: Verdict | None = None) -> Verdict:
        verdict = await self.judging.output_verdict(case, checks, judged)
        if holds_mask := self.judging.masking.finding_on_masks(self.caller.calls_that_run(case)):
            return replace(verdict, findings=(*verdict.findings, holds_mask))
        return verdict

    async def act(self, draft: Draft, again: Produce | None) -> Draft:
        """Offer each new verdict to the actions from the top of the list. Returns the last draft."""
        while True:
            self.record.hold(draft)
            if self.step:
                await self.step.before_acting(draft)
            if draft.verdict:
                break
            await self.judging.note_withheld(draft)
            for index in await self._approver.order_of_actions(draft):
                if not await self._applies(index, draft):
                    continue
                if await self._ends_with(index, draft):
                    return draft
                if repaired := await self._repair(index, draft, again):
                    draft = repaired
                    break
            else:
                self._note_attempt(draft, "reject")
                self.progress.decide(reply_ending(draft.verdict), self.progress.released)
                raise Rejected(draft.verdict, self.result)
        if not draft.is_input:  # a pass on the input is reported with the output's verdict
            self._note_attempt(draft, None)
        self._let_through("pass", draft, "repaired" if self.progress.was_repaired else "passed")
        return draft

    async def _applies(self, index: int, draft: Draft) -> bool:
        action = self.actions[index]
        is_used_up = isinstance(action, Counted) and self.taken[index] >= action.n
        if is_used_up or index in draft.tried or self._approver.rules_out(action, draft):
            return False
        if not action.fits(draft.verdict):
            return False
        must_know_all_faults = isinstance(action, Allow | Approve) or action.checks is not None
        if must_know_all_faults and (skipped := draft.skipped()):
            rest = await self.judging.verdict(draft.case, skipped, exhaustive=True)
            draft.verdict = with_cost_of(draft.verdict, amended(draft.verdict, rest))
            return action.fits(draft.verdict)
        return True

    async def _ends_with(self, index: int, draft: Draft) -> bool:
        action = self.actions[index]
        if isinstance(action, Fallback):
            self._take(index, draft)
            value = action.value
            if callable(value):
                value = await call_user_function(value, self.judging.wait, draft.verdict)
            self.result.output, self.result.ending, self.result.tool_calls = value, "fallback", ()
            self.progress.decide(reply_ending(draft.verdict), self.progress.released + as_text(value))
            return True
        if not isinstance(action, Allow | Approve):
            return False
        if isinstance(action, Approve):
            draft.tried |= {index}
            if not await self._approver.approves(action, draft):
                return False
        self._take(index, draft)
        if draft.is_input:
            await self.judging.masking.learn(draft.case, self.judging.wait)
        self._let_through("approve" if isinstance(action, Approve) else "allow", draft, "allowed")
        return True

    async def _repair(self, index: int, draft: Draft, again: Produce | None) -> Draft | None:
        """What the action makes of the draft, or None where it can do nothing."""
        match action := self.actions[index]:
            case Retry() if draft.verdict.outcome == "undecided":
                return await self._ask_again(index, draft)
            case Retry() if again and self._can_write_again(draft):
                return await self._write_again(index, draft, again)
            case Redact():
                return await self._redact(index, action, draft)
            case Recheck() if asked := self.judging.recheckable(action, draft):
                await self._take_and_go_on(index, draft)
                verdict = await self.judging.recheck(action, draft, asked)
                return replace(draft, verdict=verdict, tried=draft.tried | {index})
            case Rewind() | Restart() if self.step:
                draft.tried |= {index}
                if (details := await self.step.plan_going_back(action, draft)) is not None:
                    await self._take_and_go_on(index, draft, **details)
                    self.step.go_back()
        return None

    async def _ask_again(self, index: int, draft: Draft) -> Draft | None:
        passed = {finding.check for finding in draft.verdict.findings if finding.outcome == "pass"}
        rest = [check for check in draft.checks if check.name not in passed]
        if not rest:
            return None
        await self._take_and_go_on(index, draft)
        if draft.is_about_history:
            return await self.inbound.mask_history() or replace(draft, verdict=Verdict(()))
        return replace(draft, verdict=amended(draft.verdict, await self.judging.verdict(draft.case, rest)))

    def _can_write_again(self, draft: Draft) -> bool:
        """Released text stands, so after it only a turn with tool calls is worth asking for again."""
        has_calls = bool(self.caller.calls_that_run(draft.case))
        return (has_calls or not self.progress.released_size) and not self.scope.had_effects

    async def _write_again(self, index: int, draft: Draft, again: Produce) -> Draft | None:
        self._take(index, draft)
        await self.judging.masking.learn(draft.case, self.judging.wait)
        try:
            case = await again(feedback(draft.verdict))
        except NoNewOutput as failure:
            logger.warning("a retry got no new output (%s) [%s]", failure, draft.verdict.id)
            self.result.attempts.pop()
            draft.tried |= {index}
            return None
        self.record.write()
        self.progress.was_repaired = True
        return await self.draft(case)

    async def _redact(self, index: int, action: Redact, draft: Draft) -> Draft | None:
        # While a failed rule keeps the judge from being asked, the judge's spans are still to come.
        once_more = bool(draft.skipped()) and not draft.redacted
        if draft.is_input and action.restore and self.inbound.can_hide(draft):
            await self._take_and_go_on(index, draft)
            self.progress.was_repaired = True
            return await self.inbound.hidden(draft)  # it may mask what else is at fault afterwards
        if draft.is_input:
            spans = await self.inbound.spans_to_mask(draft)
            if spans is None:
                return None
            await self._take_and_go_on(index, draft)
            repaired = await self.inbound.redacted(draft, spans, action.mask)
        else:
            case = redacted_output(draft.case, draft.verdict, action.mask, self.progress.released_size)
            case = case and self.caller.mask_reply(case)
            if case is None:
                return None
            self.judging.masking.note_quotes(draft.case.text, draft.verdict, draft.checks)
            await self._take_and_go_on(index, draft)
            self.progress.case = case
            repaired = Draft(case, draft.checks, await self._judge(case, draft.checks))
        self.progress.was_repaired = True
        return replace(repaired, tried=draft.tried if once_more else draft.tried | {index}, redacted=True)

    # Keeping the record

    def _take(self, index: int, draft: Draft, **details: Any) -> None:
        self.taken[index] += 1
        self._note_attempt(draft, self.actions[index].kind, **details)

    async def _take_and_go_on(self, index: int, draft: Draft, **details: Any) -> None:
        self._take(index, draft, **details)
        self.record.write()
        await self.judging.masking.learn(draft.case, self.judging.wait)

    def _note_attempt(self, draft: Draft, action: str | None, **details: Any) -> None:
        self.result.attempts.append(Attempt(draft.case.output, draft.verdict, action, draft.approved))
        self.record.note_action(action, **details)

    def _let_through(self, how: Ending, draft: Draft, ending: ReplyEnding) -> None:
        case = draft.case
        real = self.judging.masking.placeholders.revealed(case) if self.inbound.restoring else case
        self.result.ending, self.result.output, self.result.tool_calls = how, real.output, real.tool_calls
        if not draft.is_input:
            self.progress.decide(ending, case.text)
            if not self.step:
                self.judging.conversation.note_run(case)
