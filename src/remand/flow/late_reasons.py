"""Asking a judge for its reasons after the caller has the fallback, where only the log will read them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

from remand.budget import Budget
from remand.case import Case
from remand.checks.base import Question
from remand.checks.masking import Mask
from remand.judges.base import findings_from
from remand.judges.reasons import NO_REASON
from remand.records.entry import Entry, Recorder
from remand.records.reporting import report, report_reasons
from remand.runtime.queue import BackgroundQueue
from remand.verdict import Finding

MAX_WAITING = 1000
WORKERS = 32


@runtime_checkable
class ExplainsLater(Protocol):
    """A judge whose reasons take a call of their own."""

    name: str

    async def score(self, case: Case, checks: Sequence[Question], budget: Budget) -> list[Finding]: ...

    async def add_reasons(
        self, case: Case, checks: Sequence[Question], findings: Sequence[Finding], budget: Budget
    ) -> list[Finding]: ...


@dataclass
class Unexplained:
    """What a judge was asked and what it answered, both under `mask`."""

    judge: ExplainsLater
    case: Case
    checks: Sequence[Question]
    findings: list[Finding]
    mask: Mask
    remember: Callable[[list[Finding]], None] = lambda findings: None  # for a cache that has the bare ones


async def score_only(
    judge: ExplainsLater,
    case: Case,
    checks: Sequence[Question],
    budget: Budget,
    mask: Mask,
    owed: list[Unexplained],
) -> list[Finding]:
    """The judge's findings. If a failure lacks its reason, that is noted in `owed`."""
    findings = await findings_from(lambda: judge.score(case, checks, budget), judge.name, checks, budget)
    if any(finding.outcome == "fail" and finding.justification == NO_REASON for finding in findings):
        owed.append(Unexplained(judge, case, checks, findings, mask))
    return findings


@dataclass
class _Job:
    entry: Entry
    recorder: Recorder | None
    owed: Sequence[Unexplained]
    timeout: float


def report_and_explain(
    entry: Entry, recorder: Recorder | None, owed: Sequence[Unexplained], timeout: float
) -> None:
    """Put the entry on record now. Its reasons, and its warning, follow unless too many wait already."""
    report(entry, recorder, warns=not _queue.put(_Job(entry, recorder, owed, timeout)))


def flush(timeout: float | None = None) -> bool:
    return _queue.flush(timeout)


async def _explain(job: _Job) -> None:
    budget, verdict = Budget(job.timeout), job.entry.verdict
    found = {finding.check: finding for finding in verdict.findings}
    for each in job.owed:
        findings = await each.judge.add_reasons(each.case, each.checks, each.findings, budget)
        found |= {finding.check: each.mask.to_original(finding) for finding in findings}
        each.remember(findings)
    explained = replace(verdict, findings=tuple(found.values()), usage=verdict.usage + budget.usage)
    await report_reasons(replace(job.entry, verdict=explained), job.recorder, budget.usage)


_queue = BackgroundQueue(_explain, limit=MAX_WAITING, workers=WORKERS)
