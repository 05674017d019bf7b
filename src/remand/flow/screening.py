"""Finding which texts of a request must not reach the model, and which parts of them."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from remand.case import Case, Part, SensitiveValue
from remand.checks.base import Check, RuleCheck, SensitiveRule
from remand.checks.known_values import KnownValues
from remand.checks.masking import Mask
from remand.checks.text_rule import TextRule
from remand.errors import CaseError, ConfigError
from remand.flow.check_list import narrowed
from remand.flow.checker import Checker
from remand.flow.masking import Masking
from remand.flow.memory import Conversation
from remand.flow.offload import off_the_loop
from remand.flow.run import reply_ending
from remand.records.entry import Withheld
from remand.runtime.loop import Wait, awaiting
from remand.tagging import current_tags
from remand.verdict import Span, Usage, Verdict

T = TypeVar("T")

MAX_AT_ONCE = 16


# Asking again may bring a verdict. After the other causes the same text would only be undecided again.
_TEMPORARY_CAUSES = ("outage", "config", "unreadable")


@dataclass
class SpansToMask:
    """The spans to mask in each text, the sensitive values among them, and their account for the log."""

    by_text: dict[str, list[Span]] = field(default_factory=dict)
    values: list[SensitiveValue] = field(default_factory=list)
    withheld: list[Withheld] = field(default_factory=list)

    def add(self, where: str, text: str, spans: list[Span] | None, checks: Sequence[Check]) -> None:
        """With no spans, the text is withheld whole."""
        self.by_text[text] = spans or [Span(0, len(text))]
        self.withheld.append(Withheld(where, tuple(check.name for check in checks), whole=not spans))


class Screener:
    """Judges the texts of one case one by one. `usage` is what that has cost."""

    def __init__(
        self, checker: Checker, case: Case, wait: Wait, masking: Masking, conversation: Conversation
    ) -> None:
        self._checker = checker
        self._case = case
        self._wait = wait
        self._masking = masking
        self._conversation = conversation
        self._known: KnownValues | None = None  # once they are learned
        self.usage = Usage()

    async def spans_to_mask(self, failed: Sequence[Check]) -> SpansToMask | None:
        """Where the input and the context break these checks. None if masking can't mend that.

        A passage with no span to mask is withheld whole. The input and the owner's own texts never are.
        """
        found = SpansToMask()
        readers: dict[tuple[Part, str], list[Check]] = {}
        for check in failed:
            for piece in dict.fromkeys(check.texts(self._case)):
                readers.setdefault(piece, []).append(check)
        work = [partial(self._spans_at_fault, *piece, checks) for piece, checks in readers.items()]
        for (part, text), (broken, spans) in zip(readers, await self.together(work), strict=True):
            if not broken:
                continue
            if part == "tool_specs" or (
                spans is None and (part == "input" or text == self._case.instructions)
            ):
                return None
            found.add(part, text, spans, broken)
        await self._add_values(found, failed)
        return found if found.by_text else None

    async def blocked_earlier(
        self, checks: Sequence[Check], allowed: Callable[[Verdict], bool]
    ) -> tuple[SpansToMask, Verdict | None]:
        """What to mask or drop of the user's earlier messages, and the verdict on any that is still open."""
        conversation, found, undecided = self._conversation, SpansToMask(), None
        said = dict.fromkeys(message.text for message in self._case.messages if message.is_input)
        unknown = [text for text in said if text.strip() and not conversation.is_approved(text)]
        rules_failed: list[Check] = []
        for text, verdict in zip(unknown, await self._verdicts_on_inputs(unknown, checks), strict=True):
            if verdict:
                conversation.approve_earlier(text)
            elif verdict.cause in _TEMPORARY_CAUSES:
                undecided = verdict
            elif not allowed(verdict):
                failed = _not_passed(checks, verdict)
                only_rules = all(isinstance(check, TextRule) for check in failed)
                found.add("history", text, await self._spans(text, failed) if only_rules else None, failed)
                rules_failed += failed
        await self._add_values(found, rules_failed)
        return found, undecided

    async def _verdicts_on_inputs(self, texts: Sequence[str], checks: Sequence[Check]) -> list[Verdict]:
        # One call usually clears a conversation that this process has not seen before.
        if len(texts) > 1 and await self.judge("input", "\n".join(texts), checks):
            return [Verdict(())] * len(texts)
        return await self.together([partial(self.judge, "input", text, checks) for text in texts])

    async def judge(self, part: Part, content: object, checks: Sequence[Check]) -> Verdict:
        """The verdict on one input or passage. Only a check that compares them gets the rest of the case."""
        alone = all(check.reads_separately for check in checks)
        if part == "input":
            case = Case(input=content, instructions=None if alone else self._case.instructions)
        elif part == "tool_specs":
            case = Case(tool_specs=[content])
        else:
            case = Case(input=None if alone else self._case.input, context=[content])
        return await self._verdict(case, narrowed(checks, [part]), remember=True)

    async def together(self, work: Sequence[Callable[[], Awaitable[T]]]) -> list[T]:
        await self._learn_values()
        if len(work) < 2 or all(isinstance(check, RuleCheck) for check in self._checker.checks):
            results = []
            for call in work:
                results.append(await call())
                await _let_others_run(self._wait)
            return results
        room = asyncio.Semaphore(MAX_AT_ONCE)

        async def one(call: Callable[[], Awaitable[T]]) -> T:
            async with room:
                return await call()

        async def all_of_them() -> list[T]:
            outer, self._wait = self._wait, awaiting
            try:
                return await asyncio.gather(*map(one, work))
            finally:
                self._wait = outer

        return await self._wait(all_of_them())

    async def _spans_at_fault(
        self, part: Part, text: str, readers: Sequence[Check]
    ) -> tuple[list[Check], list[Span] | None]:
        """The checks that a text does not pass, and the spans to mask if there are any."""
        verdict = await self.judge(part, text, readers)
        broken = _not_passed(readers, verdict)
        return broken, await self._spans(text, broken) if verdict.outcome == "fail" else None

    async def _spans(self, text: str, failed: Sequence[Check]) -> list[Span] | None:
        """Findings have spans only in an output, so the text is judged as one."""
        if any(check.fails_whole_text for check in failed):
            return None
        verdict = await self._verdict(
            Case(text), [check.but(on="output") for check in failed], remember=False
        )
        if not all(finding.spans for finding in verdict.findings):
            return None
        self._masking.note_quotes(text, verdict, failed)
        return [span for finding in verdict.findings for span in finding.spans]

    async def _verdict(self, case: Case, checks: Sequence[Check], *, remember: bool) -> Verdict:
        await self._learn_values()
        verdict = await self._checker.verdict(
            case,
            checks,
            exhaustive=not remember,
            wait=self._wait,
            masking=self.masking_for(case),
            screened=self._conversation.screened if remember else None,
        )
        self.usage += verdict.usage
        return verdict

    async def _learn_values(self) -> None:
        """A text on its own may lack the words that show a value to be private."""
        if self._known is None:
            await self._masking.learn(self._case, self._wait)
            self._known = KnownValues(self._masking.values)

    def masking_for(self, piece: Case) -> Masking:
        """With only the values that a piece holds, or the work would grow with pieces times values."""
        assert self._known
        return replace(self._masking, values=self._known.within(piece.every_text()))

    async def _add_values(self, found: SpansToMask, failed: Sequence[Check]) -> None:
        rules = list(dict.fromkeys(check for check in failed if isinstance(check, SensitiveRule)))
        if rules:
            case = Case(context=list(found.by_text))
            found.values += (await off_the_loop(case, self._wait, Mask, rules, case)).values


async def screen_input(checker: Checker, case: Case, wait: Wait) -> Verdict:
    if case.input is None:
        raise CaseError("there is no input to screen")
    verdict = await checker.verdict(case, _readers_of("input", checker), wait=wait)
    checker.report(
        case, verdict, has_output=False, is_input=True, ending=None if verdict else reply_ending(verdict)
    )
    return verdict


async def filter_passages(checker: Checker, passages: Iterable[T], question: object, wait: Wait) -> list[T]:
    """Each is judged alone, so that no passage can sway the verdict on another."""
    checks = _readers_of("context", checker)
    if isinstance(passages, str | Mapping):
        raise CaseError("filter takes a list of passages")
    given = list(passages)
    whole, masking = Case(input=question, context=given), Masking(checker.sensitive)
    screener = Screener(checker, whole, wait, masking, checker.memory.of(whole, current_tags()))
    verdicts = await screener.together([partial(screener.judge, "context", each, checks) for each in given])
    for passage, verdict in zip(given, verdicts, strict=True):
        case, action = Case(input=question, context=[passage]), None if verdict else "filter"
        checker.report(case, verdict, masking=screener.masking_for(case), has_output=False, action=action)
        await _let_others_run(wait)
    return [passage for passage, verdict in zip(given, verdicts, strict=True) if verdict]


async def _let_others_run(wait: Wait) -> None:
    """Rules never wait, so a thousand small texts would hold up an event loop as one large text does."""
    if wait is awaiting:
        await asyncio.sleep(0)


def _readers_of(part: Part, checker: Checker) -> list[Check]:
    checks = narrowed(checker.checks, [part])
    if not checks:
        raise ConfigError(f'no check reads the {part}; add NoInjection(), or give a check on="{part}"')
    return checks


def _not_passed(checks: Sequence[Check], verdict: Verdict) -> list[Check]:
    names = {finding.check for finding in verdict.findings if finding.outcome != "pass"}
    return [check for check in checks if check.name in names]
