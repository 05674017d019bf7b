"""The verdicts of one guarded request, with its masks, its tags and what it has spent."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from remand.case import EVIDENCE, Case
from remand.checks.base import Check
from remand.flow.actions import Recheck
from remand.flow.check_list import narrowed
from remand.flow.checker import Checker
from remand.flow.draft import Draft
from remand.flow.late_reasons import Unexplained
from remand.flow.masking import Masking
from remand.flow.repair import amended, recheckable, rechecked, with_cost_of
from remand.flow.replay import Journal
from remand.runtime.loop import Wait
from remand.tagging import current_tags, tags
from remand.verdict import Usage, Verdict


class Judging:
    """`unreported` holds what screening and previews found and cost, until a full verdict takes it in."""

    def __init__(
        self,
        checker: Checker,
        evidence: Case,
        wait: Wait,
        masking: Masking,
        journal: Journal,
        recalls_evidence: bool,
    ) -> None:
        self.checker = checker
        self.wait = wait
        self.masking = masking
        self.tags = current_tags()
        self.conversation = checker.memory.of(evidence, self.tags)
        self.unreported = Verdict(())
        self.journal = journal
        self.needs_reasons: Callable[[], bool] = lambda: True  # whether anything but the log would read them
        self.owed: dict[str, list[Unexplained]] = {}  # by the id of the verdict that lacks them
        self._recalls_evidence = recalls_evidence
        if checker.sensitive:
            masking.add_values(self.conversation.withheld_values())

    async def verdict(
        self, case: Case, checks: Sequence[Check], checker: Checker | None = None, **options: Any
    ) -> Verdict:
        """A verdict that stays the same if this call pauses for an approval, and is run again."""
        ask = partial(self._ask, checker or self.checker, case, checks, **options)
        return await self.journal.verdict(case, checks, ask)

    async def _ask(self, checker: Checker, case: Case, checks: Sequence[Check], **options: Any) -> Verdict:
        owed: list[Unexplained] | None = None if self.needs_reasons() else []
        with tags(self.tags):  # a rule may read them, and a stream is judged outside its caller's block
            verdict = await checker.verdict(
                case, checks, wait=self.wait, masking=self.masking, owed=owed, **options
            )
        if owed:
            self.owed[verdict.id] = owed
        return replace(verdict, tags=self.tags)

    async def preview(self, case: Case, checks: Sequence[Check]) -> Verdict:
        verdict = await self._ask(self.checker, case, checks)
        self.unreported = with_cost_of(verdict, self.unreported)
        return verdict

    async def input_verdict(
        self, case: Case, checks: Sequence[Check], meanwhile: Callable[[], None] | None
    ) -> Verdict:
        screened = self.conversation.screened_for(case)
        verdict = await self.verdict(case, checks, screened=screened, meanwhile=meanwhile)
        return with_cost_of(self.take_cost(), verdict)

    async def output_verdict(self, case: Case, checks: Sequence[Check], judged: Verdict | None) -> Verdict:
        if judged is None:
            screened = self.conversation.screened if self._recalls_evidence else None
            judged = await self.verdict(case, checks, screened=screened)
        # A pass on the input is shown with the output's findings, but never in place of one.
        reread = {check.name for check in checks if check.applies(case)}
        kept = tuple(finding for finding in self.unreported.findings if finding.check not in reread)
        return replace(with_cost_of(self.take_cost(), amended(Verdict(kept), judged)), tags=self.tags)

    def recheckable(self, action: Recheck, draft: Draft) -> list[Check]:
        """What the other guard is asked about a draft."""
        if draft.is_about_history:
            return []  # it would be shown the input, and not the earlier message
        theirs = action.guard.checker.checks
        return recheckable(
            draft.verdict, draft.checks, narrowed(theirs, EVIDENCE) if draft.is_input else theirs
        )

    async def recheck(self, action: Recheck, draft: Draft, asked: Sequence[Check]) -> Verdict:
        return rechecked(draft.verdict, await self.verdict(draft.case, asked, action.guard.checker))

    def report_later(self, verdict: Verdict) -> None:
        """Keep a pass on the input for the output's verdict."""
        self.unreported = with_cost_of(self.unreported, verdict)

    def spend(self, usage: Usage) -> None:
        self.unreported = replace(self.unreported, usage=self.unreported.usage + usage)

    def take_cost(self) -> Verdict:
        """The unreported usage and time, as a verdict with no findings. They are then reported."""
        spent, self.unreported = self.unreported, Verdict(self.unreported.findings)
        return Verdict((), spent.usage, spent.seconds, tags=self.tags)

    async def note_withheld(self, draft: Draft) -> None:
        """Remember the private values in a reply that is held back, for the conversation's later turns."""
        sensitive = {rule.name for rule in self.checker.sensitive}
        if any(finding.check in sensitive and finding.spans for finding in draft.verdict.findings):
            reply = Case(draft.case.text, tool_calls=draft.case.own_calls)
            self.conversation.note_withheld(await self.masking.values_in(reply, self.wait))
