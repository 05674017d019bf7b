"""A job's running totals."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from remand.batch.logged import masked_faults
from remand.datasets.judged import Judged
from remand.verdict import Outcome, Usage

MAX_PROBLEMS = 100
OUTCOMES: tuple[Outcome, ...] = ("pass", "fail", "undecided")


@dataclass
class Progress:
    """It is filled in as the job goes, and another thread may read it."""

    total: int | None = None
    rows: int = 0
    outcomes: Counter[Outcome] = field(default_factory=Counter)
    checks: dict[str, Counter[Outcome]] = field(default_factory=dict)  # of the rows that each check read
    read_by: set[str] = field(default_factory=set)  # the checks that found something to read
    masked: Counter[str] = field(default_factory=Counter)  # rows of a log that are not counted for a check
    reused: int = 0
    bad_rows: int = 0
    problems: list[str] = field(default_factory=list)  # the first bad rows, each with its number
    usage: Usage = field(default_factory=Usage)  # of this run
    cached_usage: Usage = field(default_factory=Usage)  # what the scores from earlier runs had cost
    scored: int = 0  # the cases that the judge and the services answered, now or in an earlier run
    worth_another_run: int = 0  # rows with a check that is undecided for a cause that may pass
    outages: int = 0  # those of them where the judge or a service was down
    last_fault: str | None = None  # the reason of the latest such check
    slowed_to: int | None = None  # the concurrency, while the judge is under strain

    def count(self, judged: Judged) -> None:
        self.rows += 1
        self.outcomes[judged.verdict.outcome] += 1
        self.reused += judged.reused
        masked = masked_faults(judged.row.fields)
        for finding in judged.findings:
            if judged.case is not None:
                self.read_by.add(finding.check)
            if finding.check in masked and finding.outcome == "undecided":
                self.masked[finding.check] += 1
                continue
            if finding.check not in self.checks:
                self.checks[finding.check] = Counter()
            self.checks[finding.check][finding.outcome] += 1
        if judged.case is None:
            self.bad_rows += 1
            if len(self.problems) < MAX_PROBLEMS:
                self.problems.append(f"row {judged.row.number}: {judged.row.error}")
        if judged.faults:
            self.worth_another_run += 1
            self.outages += any(finding.cause == "outage" for finding in judged.faults)
            self.last_fault = judged.faults[0].justification

    @property
    def read_nothing(self) -> list[str]:
        """The checks that had nothing to read in any row, and so have judged none."""
        return [name for name in self.checks if name not in self.read_by]

    def pass_rate(self, check: str | None = None) -> float | None:
        """Undecided and bad rows count as not passed. None if there was no row, or the check read none."""
        outcomes = self.outcomes if check is None else self.checks.get(check, Counter())
        return outcomes["pass"] / outcomes.total() if outcomes.total() else None

    def to_dict(self) -> dict[str, Any]:
        checks = {
            name: _counts(outcomes) | {"pass_rate": self.pass_rate(name)}
            for name, outcomes in self.checks.items()
        }
        return {
            **_counts(self.outcomes),
            "pass_rate": self.pass_rate(),
            "bad_rows": self.bad_rows,
            "reused": self.reused,
            **self.usage.to_dict(),
            "checks": checks,
            "read_nothing": self.read_nothing,
        }


def _counts(outcomes: Mapping[Outcome, int]) -> dict[str, int]:
    return {"rows": sum(outcomes.values())} | {outcome: outcomes.get(outcome, 0) for outcome in OUTCOMES}
