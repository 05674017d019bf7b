"""Finding the step that brought a fault into a chain."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from remand.case import Case
from remand.checks.criteria import Criterion, Grounded
from remand.flow.checker import Checker
from remand.flow.masking import Masking
from remand.flow.repair import feedback
from remand.values import items
from remand.verdict import Verdict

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


class Blame(NamedTuple):
    step: str | None  # None where the source could not be traced
    reason: str | None


def blame_from(verdicts: Mapping[str, Verdict], failing_step: str) -> Blame:
    """The earliest upstream step that brought in the fault or, if all are cleared, the failing one."""
    for name, verdict in verdicts.items():
        if verdict.outcome == "fail":
            return Blame(name, verdict.justification)
    for name, verdict in verdicts.items():
        if verdict.outcome == "undecided":
            return Blame(None, f"The step {name} could not be judged. {verdict.justification}")
    return Blame(failing_step, "No earlier step brought in the fault.")


async def judge_upstream_steps(
    checker: Checker, fault: Verdict, suspects: Mapping[str, Case], masking: Masking
) -> dict[str, Verdict]:
    """Judge each upstream output, with its own evidence, on whether the fault began there."""
    broken = {finding.check for finding in fault.deciding}
    wanted = "".join(
        f"\n{c.name}: {c.text}" for c in checker.checks if c.name in broken and isinstance(c, Criterion)
    )
    # The reasons quote what a model wrote, so they travel with the case and not in the rubric.
    rejection = {"role": "reviewer", "content": f"A later step was rejected.{wanted}\n{feedback(fault)}"}

    async def examine(case: Case) -> Verdict:
        question = DidNotCauseTheFault() if items(case.context) else Criterion(RUBRIC)
        check = question.but(name="blame", threshold=checker.threshold)
        return await checker.verdict(
            case.replace(history=[*case.messages, rejection]), [check], masking=masking
        )

    return dict(zip(suspects, await asyncio.gather(*map(examine, suspects.values())), strict=True))
