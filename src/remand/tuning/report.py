"""The report of `remand eval`."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from remand.tuning.charts import Histogram, Mark, curve, histogram
from remand.tuning.evaluation import Evaluation
from remand.tuning.pages import write_page
from remand.tuning.tables import FIGURES, figure, summary, tables, warnings
from remand.tuning.wording import percent

T = TypeVar("T")

LISTED_PROBLEMS = 100


def write_report(
    results: Evaluation | Sequence[Evaluation],
    path: str | os.PathLike[str],
    *,
    title: str = "",
    worst: int = 50,
    policy: str = "",
) -> None:
    """The page of one evaluation, or of several on the same rows. It quotes the `worst` disagreements.

    `policy` is the name to give the policy, where the guard has none of its own.
    """
    results = [results] if isinstance(results, Evaluation) else results
    first = results[0]
    # The curves share one legend, so they are marked with thresholds only if each of them has just one.
    has_thresholds = all(_shared_threshold(result) is not None for result in results)
    judges: list[dict[str, Any]] = []
    for result in results:
        marks = [mark for judge in judges for mark in judge["curve"].marks]
        judges.append(_judge(result, worst, marks, has_thresholds))
    write_page(
        "eval.html",
        path,
        title=first.quoter.text(title),
        policy=first.quoter.text(policy or first.policy_name or ""),
        version=first.policy_version,
        summary=summary(results),
        warnings=warnings(results),
        notes=first.notes,
        demands=_of_each_policy(results, lambda result: result.demands),
        thresholds=_of_each_policy(results, _thresholds),
        percent=percent,
        tables=tables(results),
        judges=judges,
        unlabelled=first.unlabelled,
        problems=first.problems[:LISTED_PROBLEMS],
    )


def _of_each_policy(
    results: Sequence[Evaluation], by_check: Callable[[Evaluation], dict[str, T]]
) -> dict[str, T]:
    if len({result.policy_name for result in results}) == 1:
        return by_check(results[0])
    return {
        f"{check} ({result.policy_name})": value
        for result in results
        for check, value in by_check(result).items()
    }


def _shared_threshold(result: Evaluation) -> float | None:
    distinct = {value for name, value in _thresholds(result).items() if name in result.checks}
    return distinct.pop() if len(distinct) == 1 else None


def _judge(
    result: Evaluation, worst: int, other_marks: Sequence[Mark], has_thresholds: bool
) -> dict[str, Any]:
    thresholds = {name: value for name, value in _thresholds(result).items() if name in result.checks}
    shared = _shared_threshold(result) if has_thresholds else None
    charts = [_check_histogram(result, name, threshold) for name, threshold in thresholds.items()]
    if shared is not None and len(charts) > 1 and len(result.checks) == len(result.demands):
        scores = [(item.row.label, item.verdict.score) for item in result.judged if item.row.label]
        charts.insert(0, histogram("the policy", scores, shared))
    return {
        "name": result.name,
        "result": result,
        "cards": [(title, figure(result, name)) for name, title in FIGURES.items()],
        "curve": curve(result.decisions if result.balanced_accuracy is not None else [], shared, other_marks),
        "shared_threshold": shared,
        "histograms": charts,
        "quotes": result.quotes(worst),
    }


def _thresholds(result: Evaluation) -> dict[str, float]:
    return {finding.check: finding.threshold for item in result.judged for finding in item.findings}


def _check_histogram(result: Evaluation, check: str, threshold: float) -> Histogram:
    scores = []
    for item in result.judged:
        label = item.row.label_for(check) if check in result.own_labels else item.row.label
        if label:
            scores += [(label, finding.score) for finding in item.findings if finding.check == check]
    return histogram(check, scores, threshold)
