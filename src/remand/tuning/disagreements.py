"""The rows where a guard and the labels disagree: which to show, and what to say of each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import TypeVar

from remand.batch import Judged, Limits, judge_rows
from remand.checks.base import Question
from remand.guard import Guard
from remand.judges.reasons import PASSED
from remand.verdict import Finding, Verdict

T = TypeVar("T")


def spread(wrong: Sequence[Judged]) -> list[Judged]:
    """Misses and false blocks by turns, and within each the checks by turns, the surest verdicts first."""
    kinds = []
    for label in ("fail", "pass"):
        by_check: dict[str | None, list[Judged]] = defaultdict(list)
        for item in sorted(wrong, key=_sureness, reverse=True):
            if item.row.label == label:
                deciding = telling_verdict(item).deciding
                by_check[deciding[0].check if deciding else None].append(item)
        kinds.append(_by_turns(by_check.values()))
    return _by_turns(kinds)


def telling_verdict(judged: Judged) -> Verdict:
    """Of a miss, only the checks that should have caught it: the labelled ones, or else the judged ones."""
    verdict = judged.verdict
    if not verdict:
        return verdict
    labelled = [each for each in verdict.findings if judged.row.label_for(each.check) == "fail"]
    by_judge = [each for each in verdict.findings if each.judge != "rule"]
    return replace(verdict, findings=tuple(labelled or by_judge or verdict.findings))


def reasons_for_misses(guard: Guard, shown: Sequence[Judged], limits: Limits) -> dict[int, Verdict]:
    """By row number, the telling verdicts with the judge's reasons. It gives none for a pass unless asked."""
    misses = [item for item in shown if item.verdict and telling_verdict(item).justification == PASSED]
    if not misses or guard.judge is None:
        return {}
    checker = guard.checker
    questions = [check for check in guard.checks if isinstance(check, Question)]
    explaining = Guard([*questions, *checker.sensitive], guard.judge, timeout=checker.timeout, explain=True)
    explained = {}
    for miss, again in zip(
        misses, judge_rows(explaining, [item.row for item in misses], **limits), strict=True
    ):
        answers = {finding.check: finding for finding in again.findings}
        verdict = telling_verdict(miss)
        findings = (_with_reason(finding, answers.get(finding.check)) for finding in verdict.findings)
        explained[miss.row.number] = replace(verdict, findings=tuple(findings))
    return explained


def _with_reason(finding: Finding, again: Finding | None) -> Finding:
    if again is None or again.score is None:
        return finding
    changed = "" if again.outcome == "pass" else f"Asked for a reason, the judge gave {again.score}: "
    return replace(finding, justification=changed + again.justification)


def _sureness(judged: Judged) -> float:
    score = telling_verdict(judged).score
    if score is None:
        return -1
    return score if judged.verdict else 100 - score


def _by_turns(lists: Iterable[Sequence[T]]) -> list[T]:
    return [item for turn in zip_longest(*lists) for item in turn if item is not None]
