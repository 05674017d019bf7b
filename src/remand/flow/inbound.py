"""A request on its way in: its verdicts, and masking what the model must not get."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

from remand.case import EVIDENCE, Case
from remand.checks.base import Check, RuleCheck, SensitiveRule
from remand.errors import CaseError
from remand.flow.actions import Action, Allow, Approve, Redact, restores
from remand.flow.caller import Caller
from remand.flow.check_list import narrowed
from remand.flow.draft import Draft
from remand.flow.hiding import Hiding
from remand.flow.judging import Judging
from remand.flow.masking import MaskedHistory
from remand.flow.memory import turn_of
from remand.flow.offload import off_the_loop
from remand.flow.redaction import DEFAULT_MASK
from remand.flow.repair import with_cost_of
from remand.flow.run import Attempt
from remand.flow.screening import Screener, SpansToMask
from remand.records.entry import Withheld
from remand.verdict import Verdict


class Inbound:
    """`evidence` is the request as it stands. What is masked in it is added to `withheld`."""

    def __init__(
        self,
        judging: Judging,
        checks: Sequence[Check],
        actions: Sequence[Action],
        caller: Caller,
        withheld: list[Withheld],
        can_restore: bool,
    ) -> None:
        self.evidence = judging.conversation.case
        self.is_done = False
        self._judging = judging
        self._checks = checks
        self._actions = actions
        self._caller = caller
        self._withheld = withheld
        self._has_read_input = False
        self._hiding: Hiding | None = None
        self.restoring = [action for action in actions if restores(action)] if can_restore else []
        self.meanwhile: Callable[[], None] | None = None  # asks the model; see `Flow.screen`

    async def hide_earlier_values(self) -> None:
        """Number the values that can come back, and hide those of earlier turns, which the caller has had."""
        rules = [
            check
            for check in narrowed(self._checks, ["input", "context"])
            if isinstance(check, SensitiveRule)
            and any(action.is_for(check.name) for action in self.restoring)
        ]
        if not rules or not self._caller.can_mask_request:
            return
        case, masking = self.evidence, self._judging.masking
        named = (action.restore for action in self.restoring if isinstance(action.restore, tuple))
        masking.placeholders.secret_tools = [tool for tools in named for tool in tools]
        self._hiding = await off_the_loop(case, self._judging.wait, Hiding, rules, case, masking)
        if self._hiding.has_values(earlier=True):
            await self._hide(earlier=True)

    def can_hide(self, draft: Draft) -> bool:
        """Whether the draft failed for values that can get placeholders."""
        return bool(self._hiding and self._hiding.has_values(earlier=False, rules=_failed(draft)))

    async def hidden(self, draft: Draft) -> Draft:
        """Put placeholders into the request, and judge it again."""
        await self._hide(earlier=False, rules=_failed(draft))
        return await self._judged_again(draft)

    async def _hide(self, *, earlier: bool, rules: Collection[str] | None = None) -> None:
        assert self._hiding
        case, masking, wait = self.evidence, self._judging.masking, self._judging.wait
        hide = partial(self._hiding.hide, case, masking.redactions, earlier=earlier, rules=rules)
        masking.redactions, withheld = await off_the_loop(case, wait, hide)
        self._withheld += withheld
        self.evidence = await self._caller.mask_request(masking.redactions)

    async def mask_history(self) -> Draft | None:
        """Mask the earlier input that would have been blocked, since it comes back with each turn.

        Gives a draft to act on if the judge could not say which that is.
        """
        checks = narrowed(self._checks, ["input"])
        if not checks or not self._caller.can_mask_request or not self.evidence.messages:
            return None
        screener = self._screener()
        spans, undecided = await screener.blocked_earlier(checks, self._would_allow)
        self._judging.spend(screener.usage)
        if spans.by_text:
            masks = (action.mask for action in self._actions if isinstance(action, Redact))
            await self._mask(spans, next(masks, DEFAULT_MASK))
        if undecided is None:
            return None
        verdict = with_cost_of(
            self._judging.take_cost(), Verdict(undecided.findings, tags=self._judging.tags)
        )
        return Draft(self.evidence, checks, verdict, is_input=True, is_about_history=True)

    async def first_draft(self) -> Draft | None:
        """The verdict on the input and the context. None if no check reads them."""
        case = self.evidence
        # Within an agent's run, the input was dealt with in the first turn, perhaps by a person.
        is_settled = turn_of(case) > 1 and not case.images("input") and self._is_input_approved()
        parts = [part for part in EVIDENCE if part != "input" or not is_settled]
        checks = [check for check in narrowed(self._checks, parts) if check.applies(case)]
        if not checks:
            return None
        self._has_read_input = any("input" in check.parts for check in checks)
        return Draft(case, checks, await self._verdict(checks), is_input=True)

    async def _verdict(self, checks: Sequence[Check]) -> Verdict:
        is_final = self.meanwhile is not None and not any(map(self._judge_may_mask, checks))
        return await self._judging.input_verdict(self.evidence, checks, self.meanwhile if is_final else None)

    def _judge_may_mask(self, check: Check) -> bool:
        """Whether the request could still be changed on the word of a judge or a service."""
        if isinstance(check, RuleCheck) and not check.may_ask_judge:
            return False
        if not any(isinstance(action, Redact) and action.is_for(check.name) for action in self._actions):
            return False
        # A passage can be withheld whole, but the input can't.
        return not check.fails_whole_text or any(part == "context" for part, _ in check.texts(self.evidence))

    def _is_input_approved(self) -> bool:
        """Whether this conversation's input was let through before, with the same fields beside it."""
        conversation = self._judging.conversation
        return self.evidence.question == conversation.case.question and conversation.is_input_approved()

    def remember_input(self, is_admitted: bool, attempts: Sequence[Attempt]) -> None:
        """Note whether the input may come back in the history of later turns."""
        conversation, last_action = self._judging.conversation, attempts[-1].action if attempts else None
        if not self._has_read_input:
            return
        if not is_admitted:
            conversation.refuse_input()
        elif last_action != Allow.kind and self.evidence.question == conversation.case.question:
            conversation.approve_input(by_person=last_action == Approve.kind)

    def finish(self) -> None:
        """End the screening. Raises if the model would get a message that had to be masked."""
        if redactions := self._judging.masking.redactions:
            messages = Case(input=self.evidence.question, history=self.evidence.messages)
            if redactions.are_missing_in(messages):
                raise CaseError(
                    "the history holds text that must be masked, in a place where it can't be; "
                    "pass it in the call's arguments, as lists and dicts"
                )
            masking = self._judging.masking
            masking.history = MaskedHistory(self._judging.conversation.case.messages, self.evidence.messages)
            masking.placeholders.note_shown((redactions.sent or self.evidence).every_text())
        self.is_done = True

    def left_to_read(self, case: Case) -> Sequence[Check]:
        """The checks, without the parts that screening has read and that are still the same."""
        if not self.is_done:
            return self._checks
        screened = self.evidence
        new_asides = set(case.asides).difference(screened.asides)
        changed = [
            part
            for part in EVIDENCE
            if case.texts(part) != screened.texts(part)
            or case.images(part) != screened.images(part)
            or any(part in aside.parts for aside in new_asides)
        ]
        return narrowed(self._checks, ["output", "tools", *changed])

    async def spans_to_mask(self, draft: Draft) -> SpansToMask | None:
        """Where the request breaks the checks that it failed. None if masking can't mend that."""
        failed = _failed(draft)
        if not failed or not self._caller.can_mask_request:
            return None
        screener = self._screener()
        spans = await screener.spans_to_mask([check for check in draft.checks if check.name in failed])
        draft.verdict = replace(draft.verdict, usage=draft.verdict.usage + screener.usage)
        return spans

    async def redacted(self, draft: Draft, spans: SpansToMask, mask: str) -> Draft:
        """Mask the request, and judge it again."""
        await self._mask(spans, mask)
        return await self._judged_again(draft)

    async def _judged_again(self, draft: Draft) -> Draft:
        return replace(draft, case=self.evidence, verdict=await self._verdict(draft.checks))

    async def _mask(self, spans: SpansToMask, mask: str) -> None:
        masking = self._judging.masking
        await masking.learn(self.evidence, self._judging.wait)
        masking.redact_request(self.evidence, spans.by_text, spans.values, mask)
        self._withheld += spans.withheld
        self.evidence = await self._caller.mask_request(masking.redactions)

    def _screener(self) -> Screener:
        judging = self._judging
        return Screener(judging.checker, self.evidence, judging.wait, judging.masking, judging.conversation)

    def _would_allow(self, verdict: Verdict) -> bool:
        return any(isinstance(action, Allow) and action.fits(verdict) for action in self._actions)


def _failed(draft: Draft) -> set[str]:
    return {finding.check for finding in draft.verdict.findings if finding.outcome == "fail"}
