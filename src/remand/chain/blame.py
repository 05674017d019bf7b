"""Finding the step that brought a fault into a chain."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from remand.case import Case
from remand.chain.sources import Work, is_model_message, passages
from remand.checks.base import Check
from remand.checks.criteria import Criterion, Grounded, grounding_checks
from remand.errors import CaseError, JudgeError
from remand.flow.checker import Checker
from remand.flow.functions import case_of
from remand.flow.masking import Masking
from remand.flow.repair import feedback
from remand.runtime.loop import awaiting
from remand.values import items
from remand.verdict import Usage, Verdict

RUBRIC = (
    "A later step was rejected, for the reason in the history. This earlier output did not bring in "
    "that fault. Score low only if the fault starts in it, or it says what its context does not support."
)


@dataclass(frozen=True)
class DidNotCauseTheFault(Grounded):
    """A kind of grounding, so that a judge that can't follow a rubric still finds the false claim."""

    text = RUBRIC

    @property
    def rubric(self) -> str:
        return RUBRIC


@dataclass(frozen=True)
class Blame:
    """The step at fault, or None; the reason; and what it cost to find out."""

    step: str | None
    reason: str
    usage: Usage = field(default_factory=Usage)


@dataclass
class Search:
    """One search for the step at fault. `case_of` gives a step's output with its evidence, if it has one."""

    checker: Checker
    masking: Masking
    case_of: Callable[[Work], Case | None]
    given: Sequence[Any] = ()  # the sources that the run began with
    verdicts: dict[Work, Verdict] = field(default_factory=dict)  # in the order of the steps

    @property
    def usage(self) -> Usage:
        return sum((verdict.usage for verdict in self.verdicts.values()), Usage())

    def first(self, outcome: str) -> Work | None:
        """The earliest step with this outcome."""
        return next((work for work, verdict in self.verdicts.items() if verdict.outcome == outcome), None)

    async def trace(self, failing: Work, fault: Verdict) -> tuple[Work | None, str]:
        """The earliest step that brought in the fault, and why. None if the judge can't say."""
        broken = {finding.check for finding in fault.deciding}
        checks = [check for check in self.checker.checks if check.name in broken]
        if grounding := grounding_checks(checks):
            await self.judge_claims(failing.upstream(), grounding[0])
        else:
            await self._judge_on_the_fault(failing.upstream(), checks, fault)
        if culprit := self.first("fail"):
            return culprit, self.verdicts[culprit].justification
        if unjudged := self.first("undecided"):
            return None, _not_judged(unjudged, self.verdicts[unjudged])
        return failing, "No earlier step brought in the fault."

    async def judge_claims(self, suspects: Iterable[Work], check: Check) -> None:
        """Hold each claim against its own sources, earliest first, until one is not supported."""
        cleared: set[Any] = set()
        for work in suspects:
            said = passages(work.parts)
            is_a_copy = cleared.issuperset(said)
            if not work.is_evidence and not is_a_copy and (case := self.case_of(work)):
                # A claim with no source at all is unsupported, so it gets an empty context and a verdict.
                case = work.with_sources(
                    case.with_context([]).replace(output=_words(case.output)), self.given
                )
                self.verdicts[work] = await self._verdict(case, check.but(name="blame"))
                if self.verdicts[work].outcome == "fail":
                    return
            cleared.update(said)

    async def _judge_on_the_fault(
        self, suspects: Iterable[Work], broken: list[Check], fault: Verdict
    ) -> None:
        """Judge each output, with its own evidence, on whether the fault began there."""
        wanted = "".join(f"\n{check.name}: {check.text}" for check in broken if isinstance(check, Criterion))
        # The reasons quote what a model wrote, so they travel with the case and not in the rubric.
        rejection = {"role": "reviewer", "content": f"A later step was rejected.{wanted}\n{feedback(fault)}"}

        async def examine(case: Case) -> Verdict:
            question = DidNotCauseTheFault() if items(case.context) else Criterion(RUBRIC)
            check = question.but(name="blame", threshold=self.checker.threshold)
            return await self._verdict(case.replace(history=[*case.messages, rejection]), check)

        cases = {work: case for work in suspects if (case := self.case_of(work))}
        self.verdicts = dict(zip(cases, await asyncio.gather(*map(examine, cases.values())), strict=True))

    async def _verdict(self, case: Case, check: Check) -> Verdict:
        return await self.checker.verdict(case, [check], masking=self.masking)


async def blame_steps(checker: Checker, masking: Masking, steps: Iterable[tuple[str, Any]]) -> Blame:
    """The earliest of these steps whose claim its sources don't support. `checker` has one `Grounded`."""
    cases: dict[Work, Case] = {}
    for place, (name, returned) in enumerate(_pairs(steps)):
        case = case_of(_words(returned), Case())
        context = items(case.context)
        is_source = place == 0 or passages(context) == passages([case.output])
        before = [next(reversed(cases))] if cases else []
        cases[Work(name, place, before, "source" if is_source else "claim", [case.output], context)] = case
        await masking.learn(case, awaiting)
    search = Search(checker, masking, cases.get)
    await search.judge_claims(cases, checker.checks[0])
    # A step that was not judged may be the earliest at fault, so a later failure does not settle it.
    if unjudged := search.first("undecided"):
        verdict = search.verdicts[unjudged]
        raise JudgeError(verdict.cause or "unreadable", _not_judged(unjudged, verdict))
    if culprit := search.first("fail"):
        return Blame(culprit.step, search.verdicts[culprit].justification, search.usage)
    return Blame(None, "The sources support every step.", search.usage)


def _not_judged(work: Work, verdict: Verdict) -> str:
    return f"The step {work.step} could not be judged. {verdict.justification}"


def _pairs(steps: Any) -> list[tuple[str, Any]]:
    pairs = list(steps.items() if isinstance(steps, Mapping) else steps)
    for pair in pairs:
        if not isinstance(pair, tuple | list) or len(pair) != 2 or not isinstance(pair[0], str):
            raise CaseError(f"blame takes (name, output) pairs, not a {type(pair).__name__} of another shape")
    return pairs


def _words(output: Any) -> Any:
    """A framework's message as its text, since its ids and counts of tokens are no claims."""
    if not is_model_message(output):
        return output
    if isinstance(text := getattr(output, "text", None), str):
        return str(text)
    message = getattr(output, "message", output)
    return (
        Case.from_messages([message]).text if isinstance(message, Mapping) and "role" in message else output
    )
