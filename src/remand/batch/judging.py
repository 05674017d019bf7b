"""Judging one turn of a row, and making the row's verdict from those of its turns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from remand.batch.logged import tags_of, without_masked_passes
from remand.case import EVIDENCE, Case
from remand.checks.base import Check, Question, RuleCheck
from remand.datasets.judged import Judged
from remand.datasets.rows import Row
from remand.datasets.turns import Turn
from remand.flow.check_list import narrowed
from remand.flow.checker import Checker
from remand.flow.run import reply_ending
from remand.flow.screening_cache import ScreeningCache
from remand.tagging import tags
from remand.verdict import Finding, Usage, Verdict

_PASSING_CAUSES = ("outage", "unreadable", "config")
_FAULTS_OF_ONE_CASE = ("bad_request", "too_long")  # perhaps; an unknown model is a bad request too
_SEVERITY = {"fail": 0, "undecided": 1, "pass": 2}


class Attempt(NamedTuple):
    verdict: Verdict
    refusal: str | None = None  # why no other case would fare better, as with refused credentials


class TurnResult(NamedTuple):
    verdict: Verdict
    usage: Usage  # what its scores cost when they were paid for
    reused: bool = False


def checks_for(checker: Checker, turn: Turn) -> Sequence[Check]:
    """The checks that read this turn."""
    if turn.is_last:
        return checker.checks
    checks = [check for check in checker.checks if not _needs_reference(check)]
    if turn.has_reply:
        return checks
    return narrowed([check for check in checks if _needs_no_reply(check)], EVIDENCE)


def _needs_reference(check: Check) -> bool:
    return isinstance(check, Question) and check.needs_reference


def _needs_no_reply(check: Check) -> bool:
    return isinstance(check, RuleCheck) or check.reads_separately or set(check.parts) <= set(EVIDENCE)


def _screened_before(turn: Turn, checks: Sequence[Check]) -> ScreeningCache | None:
    """What the previous turn reads, taken as passed. If it did not pass, that turn decides the row.

    So the turns of a row can be judged in any order, and a score never depends on another row.
    """
    if turn.previous is None:
        return None
    screened = ScreeningCache()
    paid = [check for check in checks if not isinstance(check, RuleCheck) and not _needs_reference(check)]
    plan = screened.plan(turn.previous, paid)
    reason = "There is nothing new to read since the previous turn."
    screened.remember(plan, [check.finding(100, reason, "rule") for check in plan.checks])
    return screened


def record(checker: Checker, turn: Turn, verdict: Verdict) -> None:
    """A shadow policy is not run, since the job's limits would not hold for it."""
    ending = reply_ending(verdict) if turn.has_reply else None
    checker.report(turn.case, verdict, has_output=False, ending=ending)


async def attempt(checker: Checker, turn: Turn) -> Attempt:
    """Run every check, and tell a fault of the set-up from a fault of this case."""
    checks = checks_for(checker, turn)
    screened = _screened_before(turn, checks)
    with tags(tags_of(turn)):
        verdict = await checker.verdict(turn.case, checks, exhaustive=True, screened=screened)
    refused = _refused(verdict)
    if refused and refused.fault in _FAULTS_OF_ONE_CASE:
        plain_case = Case("Hello.", "Hello.", "Hello.", reference="Hello.")
        probe = await checker.verdict(plain_case, exhaustive=True)
        verdict = replace(verdict, usage=verdict.usage + probe.usage)
        refused = _refused(probe)
    return Attempt(verdict, refused.justification if refused else None)


def _refused(verdict: Verdict) -> Finding | None:
    return next((finding for finding in verdict.findings if finding.cause == "config"), None)


def bad_row(checker: Checker, row: Row) -> Judged:
    reason = f"Row {row.number} can't be judged: {row.error}."
    findings = tuple(check.undecided("unsupported", reason, "rule") for check in checker.checks)
    return Judged(row, Verdict(findings), findings=findings)


def judged_row(checker: Checker, row: Row, turns: Sequence[Turn], results: Sequence[TurnResult]) -> Judged:
    """A conversation gets the verdict of the first turn that did not pass, or each check's lowest score."""
    verdicts = [result.verdict for result in results]
    findings = [finding for verdict in verdicts for finding in verdict.findings]
    faults = tuple(finding for finding in findings if finding.cause in _PASSING_CAUSES)
    if row.conversation is None:
        # A screened input has no result where no check reads inputs.
        verdict, usage, reused = results[0] if results else TurnResult(Verdict(()), Usage())
        verdict = without_masked_passes(verdict, row, checker.checks)
        return Judged(row, verdict, reused, None, row.case, verdict.findings, usage, faults)
    worst = _worst_of_each_check(checker.checks, findings)
    stopped_at = next((place for place, verdict in enumerate(verdicts) if not verdict), None)
    if stopped_at is None:
        verdict, index, case = replace(verdicts[-1], findings=worst), None, row.case
    else:
        verdict, index, case = verdicts[stopped_at], turns[stopped_at].index, turns[stopped_at].case
    paid = sum((verdict.usage for verdict in verdicts), Usage())
    reused = any(result.reused for result in results) and not paid.calls
    usage = sum((result.usage for result in results), Usage())
    failed_at = {
        finding.check: turn.index
        for turn, each in zip(turns, verdicts, strict=True)
        for finding in each.findings
        if finding.outcome != "pass" and any(finding is other for other in worst)
    }
    return Judged(row, replace(verdict, usage=paid), reused, index, case, worst, usage, faults, failed_at)


def _worst_of_each_check(checks: Sequence[Check], findings: Sequence[Finding]) -> tuple[Finding, ...]:
    worst: dict[str, Finding] = {}
    for finding in sorted(findings, key=lambda finding: (_SEVERITY[finding.outcome], finding.score or 0)):
        worst.setdefault(finding.check, finding)
    return tuple(worst[check.name] for check in checks if check.name in worst)
