"""The judge protocol, and the one place where a fault becomes an undecided finding."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from typing import Protocol, runtime_checkable

from remand.budget import Budget
from remand.case import Case
from remand.checks.base import Check, Question
from remand.checks.criteria import Grounded
from remand.errors import ConfigError, JudgeError
from remand.text.markup import wording
from remand.verdict import Finding

logger = logging.getLogger("remand")


@runtime_checkable
class Judge(Protocol):
    """Anything with a name that scores questions.

    It may also have `warm(checks)`, a blocking method that loads what it needs outside the timeout,
    and `identity`, a text that changes whenever its answers may (the default is its name).
    """

    name: str

    async def judge(self, case: Case, checks: Sequence[Question], budget: Budget) -> Sequence[Finding]:
        """One `check.finding(...)` or `check.undecided(...)` for each check."""


def warm(judge: Judge, checks: Sequence[Question]) -> None:
    if load := getattr(judge, "warm", None):
        load(checks)


def identity(judge: Judge) -> str:
    return getattr(judge, "identity", judge.name)


def members(judge: Judge | None) -> Iterator[Judge]:
    """The judges inside a cascade or a panel, at any depth. Any other judge is its own only member."""
    if inner := getattr(judge, "judges", None):
        for member in inner:
            yield from members(member)
    elif judge:
        yield judge


def consult(judge: Judge, case: Case, checks: Sequence[Question], budget: Budget) -> Awaitable[list[Finding]]:
    """The judge's finding for each check, in order, whatever it does. Never raises."""
    return findings_from(lambda: _judge_wording(judge, case, checks, budget), judge.name, checks, budget)


async def _judge_wording(
    judge: Judge, case: Case, checks: Sequence[Question], budget: Budget
) -> Sequence[Finding]:
    """`Grounded` alone is shown what a widget says, since its tags and styles are not claims."""
    said = wording(case.text) if all(isinstance(check, Grounded) for check in checks) else None
    if said is None or said.text == case.text or case.text in case.calls:
        return await judge.judge(case, checks, budget)
    findings = await judge.judge(case.replace(output=said.text), checks, budget)
    return [replace(each, spans=tuple(said.original(*span) for span in each.spans)) for each in findings]


async def findings_from(
    ask: Callable[[], Awaitable[Sequence[Finding]]], who: str, checks: Sequence[Check], budget: Budget
) -> list[Finding]:
    """A valid finding for each check: errors, time-outs and missing or invalid scores are undecided."""
    problem = JudgeError("unreadable", f"{who} gave no valid score for this check.")
    valid: dict[str, Finding] = {}
    allowed = budget.remaining
    try:
        async with asyncio.timeout(allowed):
            answers = await ask()
        valid = {finding.check: finding for finding in answers if _is_valid(finding)}
    except TimeoutError:
        problem = JudgeError("outage", f"{who} timed out after {allowed:.3g} s.", "timeout")
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        problem = JudgeError("outage", f"The call to {who} was cancelled.")  # from inside, not by our caller
    except JudgeError as error:
        problem = JudgeError(error.cause, error.reason, error.fault)  # without the traceback's frames
    except ConfigError as error:
        problem = JudgeError("config", str(error))
    except Exception as error:
        logger.debug("%s raised", who, exc_info=True)
        problem = JudgeError(
            "outage" if isinstance(error, OSError) else "unreadable", f"{who} raised {error!r}."
        )
    return [
        valid.get(check.name or check.kind)
        or check.undecided(problem.cause, problem.reason, who, problem.fault)
        for check in checks
    ]


def _is_valid(finding: Finding) -> bool:
    if not isinstance(finding.justification, str):
        return False
    if finding.score is None:
        return finding.cause is not None
    return type(finding.score) is int and 0 <= finding.score <= 100
