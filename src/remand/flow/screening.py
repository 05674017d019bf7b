"""Finding which texts of a request must not reach the model, and which parts of them."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from remand.case import Case, Part, SensitiveValue
from remand.checks.base import Check, RuleCheck, SensitiveRule
from remand.checks.masking import Mask
from remand.checks.text_rule import TextRule
from remand.errors import CaseError, ConfigError
from remand.flow.check_list import narrowed
from remand.flow.checker import Checker
from remand.flow.run import reply_ending
from remand.runtime.loop import Wait, awaiting
from remand.verdict import Span, Usage, Verdict

T = TypeVar("T")

MAX_AT_ONCE = 16


@dataclass
class Faults:
    """The spans to mask in each text, and the sensitive values among them."""

    spans: dict[str, list[Span]] = field(default_factory=dict)
    values: list[SensitiveValue] = field(default_factory=list)

    def withhold(self, text: str) -> None:
        self.spans[text] = [Span(0, len(text))]


class Screener:
    """Judges the texts of one case one by one. `usage` is what that has cost."""

    def __init__(self, checker: Checker, case: Case, wait: Wait, also_mask: Sequence[SensitiveRule]) -> None:
        self._checker = checker
        self._case = case
        self._wait = wait
        self._also_mask = also_mask
        self._values: tuple[SensitiveValue, ...] | None = None
        self.usage = Usage()

    async def faults(self, failed: Sequence[Check]) -> Faults | None:
        """Where the input and the context break these checks. None if masking can't mend that.

        A passage with no span to mask is withheld whole. The input and the instructions never are.
        """
        faults = Faults()
        pieces = dict.fromkeys(piece for check in failed for piece in check.texts(self._case))
        work = [partial(self._spans_at_fault, part, text, failed) for part, text in pieces]
        for (part, text), spans in zip(pieces, await self.together(work), strict=True):
            if spans is None:
                if part == "input" or text == self._case.instructions:
                    return None
                faults.withhold(text)
            elif spans:
                faults.spans[text] = spans
        self._add_values(faults, failed)
        return faults if faults.spans else None

    async def blocked_earlier(self, checks: Sequence[Check], allowed: Callable[[Verdict], bool]) -> Faults:
        """What to mask or drop of the user's earlier messages: those that `checks` would have blocked."""
        memory, faults = self._checker.memory, Faults()
        said = dict.fromkeys(message.text for message in self._case.messages if message.role == "user")
        unknown = [text for text in said if text.strip() and not memory.is_cleared(text)]
        # One call usually clears a conversation that this process has not seen before.
        if len(unknown) > 1 and await self.judge("input", "\n".join(unknown), checks):
            verdicts = [Verdict(())] * len(unknown)
        else:
            verdicts = await self.together([partial(self.judge, "input", text, checks) for text in unknown])
        rules_failed: list[Check] = []
        for text, verdict in zip(unknown, verdicts, strict=True):
            if verdict:
                memory.clear_input(text)
            elif not allowed(verdict):
                failed = _not_passed(checks, verdict)
                only_rules = all(isinstance(check, TextRule) for check in failed)
                spans = await self._spans(text, failed) if only_rules else None
                faults.spans[text] = spans or [Span(0, len(text))]
                rules_failed += failed
        self._add_values(faults, rules_failed)
        return faults

    async def judge(self, part: Part, content: object, checks: Sequence[Check]) -> Verdict:
        """The verdict on one input or passage. Only a check that compares them gets the rest of the case."""
        alone = all(check.reads_separately for check in checks)
        if part == "input":
            case = Case(input=content, instructions=None if alone else self._case.instructions)
        else:
            case = Case(input=None if alone else self._case.input, context=[content])
        return await self._verdict(case, narrowed(checks, [part]), remember=True)

    async def together(self, work: Sequence[Callable[[], Awaitable[T]]]) -> list[T]:
        await self.known_values()
        if len(work) < 2 or all(isinstance(check, RuleCheck) for check in self._checker.checks):
            return [await call() for call in work]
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

    async def _spans_at_fault(self, part: Part, text: str, checks: Sequence[Check]) -> list[Span] | None:
        """Nothing for a text that passes, and None for one that fails with no span to mask."""
        readers = [check for check in checks if (part, text) in check.texts(self._case)]
        verdict = await self.judge(part, text, readers)
        if verdict:
            return []
        return await self._spans(text, _not_passed(readers, verdict)) if verdict.outcome == "fail" else None

    async def _spans(self, text: str, failed: Sequence[Check]) -> list[Span] | None:
        """Findings have spans only in an output, so the text is judged as one."""
        if any(check.fails_whole_text for check in failed):
            return None
        verdict = await self._verdict(
            Case(text), [check.but(on="output") for check in failed], remember=False
        )
        if not all(finding.spans for finding in verdict.findings):
            return None
        return [span for finding in verdict.findings for span in finding.spans]

    async def _verdict(self, case: Case, checks: Sequence[Check], *, remember: bool) -> Verdict:
        verdict = await self._checker.verdict(
            case.replace(known_values=await self.known_values()),
            checks,
            exhaustive=not remember,
            wait=self._wait,
            also_mask=self._also_mask,
            screened=self._checker.memory.screened if remember else None,
        )
        self.usage += verdict.usage
        return verdict

    async def known_values(self) -> tuple[SensitiveValue, ...]:
        """A text on its own may lack the words that show a value to be private."""
        if self._values is None:
            self._values = await self._checker.values_in(self._case, self._wait, self._also_mask)
        return self._values

    def _add_values(self, faults: Faults, failed: Sequence[Check]) -> None:
        rules = list(dict.fromkeys(check for check in failed if isinstance(check, SensitiveRule)))
        if rules:
            faults.values += Mask(rules, Case(context=list(faults.spans))).values


async def screen_input(checker: Checker, case: Case, wait: Wait) -> Verdict:
    if case.input is None:
        raise CaseError("there is no input to screen")
    verdict = await checker.verdict(case, _readers_of("input", checker), wait=wait)
    checker.report(case, verdict, has_output=False, ending=None if verdict else reply_ending(verdict))
    return verdict


async def filter_passages(checker: Checker, passages: Iterable[T], question: object, wait: Wait) -> list[T]:
    """Each is judged alone, so that no passage can sway the verdict on another."""
    checks = _readers_of("context", checker)
    if isinstance(passages, str | Mapping):
        raise CaseError("filter takes a list of passages")
    given = list(passages)
    screener = Screener(checker, Case(input=question, context=given), wait, ())
    verdicts = await screener.together([partial(screener.judge, "context", each, checks) for each in given])
    known_values = await screener.known_values()
    for passage, verdict in zip(given, verdicts, strict=True):
        case = Case(input=question, context=[passage], known_values=known_values)
        checker.report(case, verdict, has_output=False, action=None if verdict else "filter")
    return [passage for passage, verdict in zip(given, verdicts, strict=True) if verdict]


def _readers_of(part: Part, checker: Checker) -> list[Check]:
    checks = narrowed(checker.checks, [part])
    if not checks:
        raise ConfigError(f'no check reads the {part}; add NoInjection(), or give a check on="{part}"')
    return checks


def _not_passed(checks: Sequence[Check], verdict: Verdict) -> list[Check]:
    names = {finding.check for finding in verdict.findings if finding.outcome != "pass"}
    return [check for check in checks if check.name in names]
