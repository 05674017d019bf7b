"""Having each judge of a cascade score every row, so that any settings can be replayed for free."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from remand.batch import Limits, Progress, Row, judge_rows
from remand.checks.base import Question, Service
from remand.errors import JudgeError
from remand.guard import Guard
from remand.judges.base import Judge
from remand.judges.cascade import Cascade
from remand.tuning.quotes import Quoter
from remand.tuning.statistics import Array
from remand.verdict import Finding

ABSENT = math.inf  # the score of a check with nothing to read; an undecided one has NaN
MAX_LOST = 0.2  # the share of the good rows, or of the bad ones, that a judge may fail to answer


def scoring_judges(judge: Judge) -> Iterator[Judge]:
    """The judges that give scores of their own, in order. A panel is one of them."""
    if isinstance(judge, Cascade):
        for member in judge.judges:
            yield from scoring_judges(member)
    else:
        yield judge


def gather_scores(
    guard: Guard, rows: Sequence[Row], limits: Limits, progress: Progress
) -> tuple[Array, list[int]]:
    """The scores by judge, check and row, and the places of the rows that every judge answered."""
    judges: list[Judge | str] = list(scoring_judges(guard.judge)) if guard.judge else ["local"]
    check_places = {check.name: place for place, check in enumerate(guard.checks)}
    scores = np.full((len(judges), len(check_places), len(rows)), ABSENT)
    faults: dict[int, Finding] = {}
    max_cost = limits.get("max_cost")
    progress.total = progress.rows + len(judges) * len(rows)
    for position, judge in enumerate(judges):
        checks = list(guard.checks)
        if position:  # a service is paid once, with the first judge
            scores[position] = scores[0]
            checks = [check for check in checks if not isinstance(check, Service)]
            if not any(isinstance(check, Question) for check in checks):
                continue
        left = limits.copy()
        if max_cost:
            left["max_cost"] = max(max_cost - (progress.usage.cost_usd or 0), 1e-9)
        alone = Guard(checks, judge, timeout=guard.checker.timeout, explain=guard.checker.explain)
        for place, judged in enumerate(judge_rows(alone, rows, **left)):
            for finding in judged.findings:
                score = math.nan if finding.score is None else finding.score
                scores[position, check_places[finding.check], place] = score
                if finding.cause in ("outage", "config"):
                    faults[place] = finding
        _stop_if_too_many(guard, rows, faults)
    return scores, [place for place in range(len(rows)) if place not in faults]


def _stop_if_too_many(guard: Guard, rows: Sequence[Row], faults: dict[int, Finding]) -> None:
    """A judge that refuses just the bad rows loses few rows in all, so each label is counted apart."""
    for label in ("fail", "pass", None):
        places = [place for place, row in enumerate(rows) if row.label == label]
        lost = [place for place in places if place in faults]
        if len(lost) > MAX_LOST * len(places):
            fault = faults[lost[0]]
            reason = Quoter(guard.checker.sensitive).message(fault.justification, rows[lost[0]].case)
            which = f"{len(lost):,} of {len(places):,} rows" + (f" labelled {label}" if label else "")
            raise JudgeError(
                fault.cause or "outage", f"{which} got no answer, so nothing was fitted: {reason}"
            )
