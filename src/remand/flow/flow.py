"""One guarded request, from its screening to its record. Functions, streams, clients and steps all use it."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

from remand.case import Case
from remand.checks.base import Check, RuleCheck
from remand.checks.criteria import grounding_checks
from remand.errors import CaseError
from remand.flow.acting import Acting, NoNewOutput, Produce
from remand.flow.actions import Action, reads_reasons, require_log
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
from remand.flow.redaction import Redactions
from remand.flow.replay import Journal
from remand.flow.run import Attempt, Run
from remand.records.entry import Withheld
from remand.records.reporting import takes_late_reasons
from remand.runtime.loop import Wait, awaiting
from remand.verdict import Rejected, Usage, Verdict

__all__ = ["Flow", "NoNewOutput", "Produce"]


class Flow:
    """One guarded request. Its counts of retries last as long as it does.

    `evidence` is what is known before the output, and `wait` is `blocking` where a sync caller drives the
    flow. `checks` replaces the guard's own, and `masking` is that of an enclosing call. `recalls_evidence`
    is for one of several calls on the same input and context. Without `can_restore`, as for a caller that
    can't change a reply, every mask is a plain one. Without `shows_reasons`, a fallback does not wait for
    them.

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
        can_restore: bool = True,
        shows_reasons: bool = True,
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
        self._record = RequestRecord(self._judging, self._place, step is not None)
        self._inbound = Inbound(
            self._judging, self.checks, actions, self._caller, self._record.withheld, can_restore
        )
        self._progress = Progress(evidence)
        self._acting = Acting(
            actions,
            self.result,
            step.taken if step else Counter(),
            self.scope,
            self._judging,
            self._inbound,
            self._record,
            self._progress,
            self._caller,
            step,
        )
        if not shows_reasons and takes_late_reasons(checker.recorder):
            self._judging.needs_reasons = partial(reads_reasons, actions, self._acting.taken)

    @property
    def evidence(self) -> Case:
        """What the model is given. Screening may have masked some of it."""
        return self._inbound.evidence

    @property
    def redactions(self) -> Redactions:
        """What must be applied to the request, after `screen`, before it is sent."""
        return self.masking.redactions

    @property
    def withheld(self) -> Sequence[Withheld]:
        """The texts of the request that the model does not get as they were."""
        return self._record.withheld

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
        self._record.flush(progress.case)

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

    async def screen(self, meanwhile: Callable[[], None] | None = None) -> bool:
        """Run the checks on the input and context. False means that a fallback is the result.

        With `parallel_screening`, `meanwhile` is called once the request is final and only the judge is left.
        """
        with self:
            if not self._inbound.is_done:
                require_log(self.actions, self._judging.checker.recorder)  # before the model is paid
                self._inbound.meanwhile = meanwhile if self._judging.checker.parallel_screening else None
                await self._inbound.hide_earlier_values()
                history = await self._inbound.mask_history()
                if history is None or await self._admit(history):
                    await self._screen_evidence()
                self._progress.case = self.evidence
                if self._inbound.is_done:
                    self._read_ahead()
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

    def deliver(self, text: str) -> None:
        """Note that the caller is given this text in place of a rejected output."""
        self._progress.delivered += text

    def restore(self, text: str) -> str:
        """A piece of the output as the caller gets it. The flow itself reads and counts the masked text."""
        return self.masking.placeholders.restored(text)

    async def settle(self, case: Case, again: Produce | None = None, judged: Verdict | None = None) -> Run:
        """Judge an output, unless it is `judged` already, and act until it passes or an action ends it."""
        with self:
            self._progress.is_closed = self._progress.is_decided = False  # LiteLLM sends a stream many times
            await self._acting.act(
                await self._acting.draft(case, judged), again and partial(self.call, again)
            )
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
        draft = await self._acting.act(draft, None)
        if self.result.ending == "fallback":
            return False
        if self.result.ending == "pass":
            self._record.drop()
            self._judging.report_later(draft.verdict)
        else:
            self._record.write()
        self.result.ending = self.result.output = None  # letting the input through says nothing of the output
        return True

    def _read_ahead(self) -> None:
        checker = self._judging.checker
        if checker.judges_that_read_ahead and grounding_checks(self.checks):
            with contextlib.suppress(CaseError):  # what can't be read is reported when it is judged
                evidence = self._step.with_sources(self.evidence) if self._step else self.evidence
                checker.read_ahead(evidence, self.masking)

    def _place(self, case: Case) -> Mapping[str, Any]:
        """Where this request stands in a chain's or an agent's run."""
        if self._step:
            return self._step.place
        run = self._judging.conversation.run_of(case)
        return {"run": run, "turn": turn_of(case)} if run else {}
