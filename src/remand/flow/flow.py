"""The one judge-and-act loop, behind functions, tools, streams, wrapped clients and steps."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

from remand.case import Case
from remand.checks.base import Check, RuleCheck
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
from remand.flow.approval import call_user_function, is_approved
from remand.flow.caller import Caller, ChainStep, PlainCaller
from remand.flow.check_list import narrowed
from remand.flow.checker import Checker
from remand.flow.draft import Draft
from remand.flow.effects import Scope
from remand.flow.inbound import Inbound
from remand.flow.journal import journal_for
from remand.flow.judging import Judging
from remand.flow.masking import Masking
from remand.flow.memory import turn_of
from remand.flow.record import Progress, RequestRecord
from remand.flow.redaction import Redactions, redacted_output
from remand.flow.repair import amended, feedback, with_cost_of
from remand.flow.replay import Journal
from remand.flow.run import Attempt, Ending, Run, reply_ending
from remand.records.entry import ReplyEnding
from remand.runtime.loop import Wait, awaiting
from remand.values import as_text
from remand.verdict import Rejected, Usage, Verdict

Produce = Callable[[str | None], Awaitable[Case]]  # feedback in, the output with its evidence out

logger = logging.getLogger("remand")


class NoNewOutput(Exception):
    """A `Produce` could not get another output, so the next action runs."""


class Flow:
    """One guarded request. Its counts of retries last as long as it does.

    `evidence` is what is known before the output, and `wait` is `blocking` where a sync caller drives the
    flow. `checks` replaces the guard's own, and `masking` is that of an enclosing call. `recalls_evidence`
    is for one of several calls on the same input and context.

    The request is put on record when the outermost `with flow` ends. `run`, `screen` and `settle` are such
    blocks themselves, so a caller needs its own only to cover what it does between them.
    """

    def __init__(
        self,
        checker: Checker,
        actions: Sequence[Action],
        evidence: Case,
        wait: Wait = awaiting,
        *,
        caller: Caller | None = None,
        checks: Sequence[Check] | None = None,
        masking: Masking | None = None,
        journal: Journal | None = None,
        step: ChainStep | None = None,
        recalls_evidence: bool = False,
    ) -> None:
        self.actions = actions
        self.checks = checker.checks if checks is None else checks
        self.masking = (masking or Masking()).for_inner_call(checker.sensitive)
        self.journal = journal or journal_for(actions, evidence, wait)
        self.result = step.run if step else Run()
        self.scope = Scope(evidence, self.masking, step.input_has_passed if step else lambda: True)
        self._caller = caller or PlainCaller(evidence)
        self._step = step
        self._judging = Judging(checker, evidence, wait, self.masking, self.journal, recalls_evidence)
        self._record = RequestRecord(checker, self.masking, self.journal, self._place)
        self._inbound = Inbound(self._judging, self.checks, actions, self._caller, self._record.withheld)
        self._taken: Counter[int] = step.taken if step else Counter()
        self._progress = Progress(evidence)

    @property
    def evidence(self) -> Case:
        """What the model is given. Screening may have masked some of it."""
        return self._inbound.evidence

    @property
    def redactions(self) -> Redactions:
        """What must be applied to the request, after `screen`, before it is sent."""
        return self.masking.redactions

    @property
    def wait(self) -> Wait:
        return self._judging.wait

    @property
    def released(self) -> int:
        """The characters of the output that the caller already has."""
        return self._progress.released_size

    @property
    def unreported_usage(self) -> Usage:
        """Spent on the input and on previews, and in no attempt yet."""
        return self._judging.unreported.usage

    def __enter__(self) -> Self:
        self._progress.depth += 1
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._progress.depth -= 1
        if not self._progress.depth:
            self.close(error)

    def close(self, error: BaseException | None = None) -> None:
        """Put the request on record, once. With no error and no decision yet, it is still under way."""
        progress = self._progress
        if progress.is_closed or (self._step and not self._step.is_on_record()):
            return
        is_own_rejection = isinstance(error, Rejected) and error.run is self.result
        if error is not None and not is_own_rejection:
            progress.is_closed = True
            self._record.close_early(error, progress.case, self._judging.take_cost(), progress.released)
        elif progress.is_decided:
            progress.is_closed = True
            self._record.close(progress.ending, progress.delivered)

    async def run(self, produce: Produce) -> Run:
        """Check the input, produce, judge and act. Raises `Rejected` when no action is left."""
        with self:
            if await self.screen():
                await self.settle(await self.call(produce, None), produce)
        return self.result

    async def call(self, produce: Callable[[str | None], Awaitable[Any]], reasons: str | None) -> Any:
        """Run the guarded code, so that the tools that it uses know which call they serve."""
        self.scope.evidence = self.masking.with_known_values(self.evidence)
        with self.scope:
            return await produce(reasons)

    async def screen(self) -> bool:
        """Run the checks on the input and context. False means that a fallback is the result."""
        with self:
            if not self._inbound.is_done:
                history = await self._inbound.mask_history()
                if history is None or await self._admit(history):
                    await self._screen_evidence()
                self._progress.case = self.evidence
        return self.result.ending != "fallback"

    async def preview(self, case: Case, *, rules_only: bool = False) -> Verdict:
        """Judge a part of the output, without acting. Its cost counts toward the next full verdict."""
        checks = narrowed(self.checks, ["output"])
        if rules_only:
            checks = [check for check in checks if isinstance(check, RuleCheck) and not check.may_ask_judge]
        verdict = await self._judging.preview(case, checks)
        if not (rules_only and verdict):
            self._record.hold(Draft(case, checks, replace(verdict, usage=Usage()), is_preview=True))
        return verdict

    def release(self, text: str) -> None:
        """Note that the caller is given this piece of the output, ahead of the whole."""
        self._progress.add_released(text)

    async def settle(self, case: Case, again: Produce | None = None, judged: Verdict | None = None) -> Run:
        """Judge an output, unless it is `judged` already, and act until it passes or an action ends it."""
        with self:
            self._progress.is_closed = self._progress.is_decided = False  # LiteLLM sends a stream many times
            await self._act(await self._draft(case, judged), again)
        return self.result

    def pass_unchecked(self, output: Any, case: Case) -> None:
        """End a step that has no checks."""
        self.result.attempts.append(Attempt(output, None))
        self.result.ending, self.result.output = "pass", output
        self._record.hold(Draft(case, (), self._judging.take_cost()))
        self._progress.decide(None, case.text)

    # Before the model is asked

    async def _screen_evidence(self) -> None:
        draft = await self._inbound.first_draft()
        is_admitted = False
        try:
            is_admitted = draft is None or await self._admit(draft)
        finally:
            self._inbound.remember_input(is_admitted, self.result.attempts)
        if is_admitted:
            self._inbound.finish()

    async def _admit(self, draft: Draft) -> bool:
        """Act on a verdict on the request. False if a fallback takes the place of the reply."""
        draft = await self._act(draft, None)
        if self.result.ending == "fallback":
            return False
        if self.result.ending == "pass":
            self._record.drop()
            self._judging.report_later(draft.verdict)
        else:
            self._record.write()
        self.result.ending = self.result.output = None  # letting the input through says nothing of the output
        return True

    # Acting

    async def _draft(self, case: Case, judged: Verdict | None = None) -> Draft:
        self._progress.case = case
        checks = self._inbound.left_to_read(case)
        return Draft(case, checks, await self._judge(case, checks, judged))

    async def _judge(self, case: Case, checks: Sequence[Check], judged: Verdict | None = None) -> Verdict:
        verdict = await self._judging.output_verdict(case, checks, judged)
        if holds_mask := self.masking.finding_on_masks(self._caller.calls_that_run(case)):
            return replace(verdict, findings=(*verdict.findings, holds_mask))
        return verdict

    async def _act(self, draft: Draft, again: Produce | None) -> Draft:
        """Offer each new verdict to the actions from the top of the list. Returns the last draft."""
        while True:
            self._record.hold(draft)
            if self._step:
                await self._step.before_acting(draft)
            if draft.verdict:
                break
            await self._judging.note_withheld(draft)
            for index, action in enumerate(self.actions):
                used_up = isinstance(action, Counted) and self._taken[index] >= action.n
                if used_up or index in draft.tried or not action.fits(draft.verdict):
                    continue
                if await self._ends_with(index, draft):
                    return draft
                if repaired := await self._repair(index, draft, again):
                    draft = repaired
                    break
            else:
                self._note_attempt(draft, "reject")
                self._progress.decide(reply_ending(draft.verdict), self._progress.released)
                raise Rejected(draft.verdict, self.result)
        if not draft.is_input:  # a pass on the input is reported with the output's verdict
            self._note_attempt(draft, None)
        self._let_through("pass", draft, "repaired" if self._progress.was_repaired else "passed")
        return draft

    async def _ends_with(self, index: int, draft: Draft) -> bool:
        action = self.actions[index]
        if isinstance(action, Fallback):
            self._take(index, draft)
            value = action.value
            if callable(value):
                value = await call_user_function(value, self.wait, draft.verdict)
            self.result.output, self.result.ending, self.result.tool_calls = value, "fallback", ()
            self._progress.decide(reply_ending(draft.verdict), self._progress.released + as_text(value))
            return True
        if not isinstance(action, Allow | Approve):
            return False
        if skipped := draft.skipped():
            rest = await self._judging.verdict(draft.case, skipped, exhaustive=True)
            draft.verdict = with_cost_of(draft.verdict, amended(draft.verdict, rest))
            if not action.fits(draft.verdict):
                return False
        if isinstance(action, Approve) and not await self._is_approved(index, action, draft):
            return False
        self._take(index, draft)
        if draft.is_input:
            await self.masking.learn(draft.case, self.wait)
        self._let_through("approve" if isinstance(action, Approve) else "allow", draft, "allowed")
        return True

    async def _is_approved(self, index: int, action: Approve, draft: Draft) -> bool:
        draft.tried |= {index}
        self._record.note_question()
        ask = partial(is_approved, action, draft.case, draft.verdict, self.wait)
        draft.approved = await self.journal.answer(draft.case, ask)
        draft.approver = action.approver
        return draft.approved

    async def _repair(self, index: int, draft: Draft, again: Produce | None) -> Draft | None:
        """What the action makes of the draft, or None where it can do nothing."""
        match action := self.actions[index]:
            case Retry() if draft.verdict.outcome == "undecided":
                return await self._ask_again(index, draft)
            case Retry() if again and not self.released and not self.scope.had_effects:
                return await self._write_again(index, draft, again)
            case Redact():
                return await self._redact(index, action, draft)
            case Recheck() if asked := self._judging.recheckable(action, draft):
                await self._take_and_go_on(index, draft)
                verdict = await self._judging.recheck(action, draft, asked)
                return replace(draft, verdict=verdict, tried=draft.tried | {index})
            case Rewind() | Restart() if self._step:
                draft.tried |= {index}
                if (details := await self._step.plan_going_back(action, draft)) is not None:
                    await self._take_and_go_on(index, draft, **details)
                    self._step.go_back()
        return None

    async def _ask_again(self, index: int, draft: Draft) -> Draft | None:
        passed = {finding.check for finding in draft.verdict.findings if finding.outcome == "pass"}
        rest = [check for check in draft.checks if check.name not in passed]
        if not rest:
            return None
        await self._take_and_go_on(index, draft)
        if draft.is_about_history:
            return await self._inbound.mask_history() or replace(draft, verdict=Verdict(()))
        return replace(draft, verdict=amended(draft.verdict, await self._judging.verdict(draft.case, rest)))

    async def _write_again(self, index: int, draft: Draft, again: Produce) -> Draft | None:
        self._take(index, draft)
        await self.masking.learn(draft.case, self.wait)
        try:
            case = await self.call(again, feedback(draft.verdict))
        except NoNewOutput as failure:
            logger.warning("a retry got no new output (%s) [%s]", failure, draft.verdict.id)
            self.result.attempts.pop()
            draft.tried |= {index}
            return None
        self._record.write()
        self._progress.was_repaired = True
        return await self._draft(case)

    async def _redact(self, index: int, action: Redact, draft: Draft) -> Draft | None:
        # While a failed rule keeps the judge from being asked, the judge's spans are still to come.
        once_more = bool(draft.skipped()) and not draft.redacted
        if draft.is_input:
            spans = await self._inbound.spans_to_mask(draft)
            if spans is None:
                return None
            await self._take_and_go_on(index, draft)
            repaired = await self._inbound.redacted(draft, spans, action.mask)
        else:
            case = redacted_output(draft.case, draft.verdict, action.mask, self.released)
            case = case and self._caller.mask_reply(case)
            if case is None:
                return None
            self.masking.note_quotes(draft.case.text, draft.verdict, draft.checks)
            await self._take_and_go_on(index, draft)
            self._progress.case = case
            repaired = Draft(case, draft.checks, await self._judge(case, draft.checks))
        self._progress.was_repaired = True
        return replace(repaired, tried=draft.tried if once_more else draft.tried | {index}, redacted=True)

    # Keeping the record

    def _take(self, index: int, draft: Draft, **details: Any) -> None:
        self._taken[index] += 1
        self._note_attempt(draft, self.actions[index].kind, **details)

    async def _take_and_go_on(self, index: int, draft: Draft, **details: Any) -> None:
        self._take(index, draft, **details)
        self._record.write()
        await self.masking.learn(draft.case, self.wait)

    def _note_attempt(self, draft: Draft, action: str | None, **details: Any) -> None:
        self.result.attempts.append(Attempt(draft.case.output, draft.verdict, action, draft.approved))
        self._record.note_action(action, **details)

    def _let_through(self, how: Ending, draft: Draft, ending: ReplyEnding) -> None:
        case = draft.case
        self.result.ending, self.result.output, self.result.tool_calls = how, case.output, case.tool_calls
        if not draft.is_input:
            self._progress.decide(ending, case.text)
            if not self._step:
                self._judging.conversation.note_run(case)

    def _place(self, case: Case) -> Mapping[str, Any]:
        """Where this request stands in a chain's or an agent's run."""
        if self._step:
            return self._step.place
        run = self._judging.conversation.run_of(case)
        return {"run": run, "turn": turn_of(case)} if run else {}
