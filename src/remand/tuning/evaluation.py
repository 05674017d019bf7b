"""A guard measured against labels: whole, by check and by layer."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import aclosing
from dataclasses import asdict, dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Unpack

from remand.batch import Data, Judged, Limits, Progress
from remand.batch.scheduler import judged_batches
from remand.checks.base import Question
from remand.errors import ConfigError, require
from remand.runtime import loop
from remand.tuning.disagreements import spread, telling_verdict
from remand.tuning.labels import LabelledData, read_labelled, without_rows_seen
from remand.tuning.metrics import Decision, Difference, Metrics, difference, margin, measure
from remand.tuning.quotes import Quote, Quoter
from remand.tuning.undecided import Shortfall, Unanswered, is_fault, shortfall, unanswered
from remand.tuning.weighting import Basis, Traffic
from remand.verdict import Finding, Usage, Verdict

if TYPE_CHECKING:
    from remand.guard import Guard


@dataclass(frozen=True)
class Measured:
    """Some checks' decisions against one column of labels."""

    decisions: list[Decision]
    metrics: Metrics
    # The same, had the judge let through each bad row that it gave no score. Gates must pass on both.
    worst_case: Metrics
    gap: str | None  # why the labels can't stand for the traffic, if so
    unanswered: set[int]  # the places of the decisions for which a judge or a service gave no answer


@dataclass(frozen=True)
class Evaluation(Metrics):
    """The whole policy's figures, and what lies under them."""

    name: str  # among the evaluations that are compared
    judge: str | None
    policy_name: str | None
    policy_version: str
    demands: dict[str, str]  # what each check asks for, in words
    own_labels: tuple[str, ...]  # the checks that have a `label.CHECK` column
    layers: dict[str, Metrics]  # "rules_and_services", "judge" and "both", where the policy has the two
    usage: Usage  # what this run paid
    cost_usd: float | None  # what judging these rows costs, though a cache may have spared it
    latency: dict[str, float]  # seconds for one verdict: p50, p95, p99
    weighting: Basis
    traffic_rows: int  # the rows that the labelled ones stand for
    unlabelled: int  # rows left out
    problems: list[str]  # bad rows and labels, each with its number
    notes: list[str]
    unanswered: list[Unanswered]
    shortfall: Shortfall | None  # set where too many rows got no score for the figures to be trusted
    judged: list[Judged] = field(repr=False)
    whole: Measured = field(repr=False)
    by_check: dict[str, Measured] = field(repr=False)
    quoter: Quoter = field(repr=False)
    read_nothing: list[str]  # the checks that had nothing to read in any row
    explained: dict[int, Verdict] = field(default_factory=dict, repr=False)  # see `reasons_for_misses`

    @property
    def calls(self) -> int:
        return self.usage.calls

    @property
    def checks(self) -> dict[str, Metrics]:
        """Each against `label.CHECK` where there is such a column, else against `label`."""
        return {name: measured.metrics for name, measured in self.by_check.items()}

    @property
    def decisions(self) -> list[Decision]:
        return self.whole.decisions

    def difference(self, other: Evaluation) -> Difference | None:
        """This one's balanced accuracy minus the other's, and its p-value. None if either is unreliable."""
        pairs = self.both_answered(other)
        if not (pairs and self.intervals and other.intervals) or self.shortfall or other.shortfall:
            return None
        mine, theirs = zip(*pairs, strict=True)
        return difference(theirs, mine)

    def both_answered(self, other: Evaluation) -> list[tuple[Decision, Decision]]:
        """The two decisions on each row. An outage or a refusal would count as a catch or a false block."""
        if [(d.good, d.group) for d in self.decisions] != [(d.good, d.group) for d in other.decisions]:
            raise ConfigError("two evaluations can be compared only on the same rows and labels")
        lost = self.whole.unanswered | other.whole.unanswered
        pairs = zip(self.decisions, other.decisions, strict=True)
        return [pair for place, pair in enumerate(pairs) if place not in lost]

    def against(self, other: Evaluation) -> dict[str, Any]:
        """The rows that only this one got right, those that only the other did, and the p-value."""
        found = self.difference(other)
        pairs = self.both_answered(other)
        right = [mine.passed == mine.good for mine, theirs in pairs if mine.passed != theirs.passed]
        p_value = found.p_value if found else None
        return {"better_on": right.count(True), "worse_on": right.count(False), "p_value": p_value}

    def disagreements(self, limit: int | None = None) -> list[Judged]:
        """Misses and false blocks by turns, spread over the checks, the surest verdicts first."""
        labelled = zip((item for item in self.judged if item.row.label), self.decisions, strict=True)
        return spread([item for item, decision in labelled if decision.passed != decision.good])[:limit]

    def quotes(self, limit: int) -> list[Quote]:
        """The first disagreements, with what the policy masks masked."""
        quotes = []
        for item in self.disagreements(limit):
            row = item.row
            verdict = self.explained.get(row.number, telling_verdict(item))
            quotes.append(self.quoter.quote(row.number, item.case, verdict, row.label, item.turn, row.id))
        return quotes

    def to_dict(self, worst: int = 10) -> dict[str, Any]:
        checks = {
            name: metrics.to_dict() | {"labels": f"label.{name}" if name in self.own_labels else "label"}
            for name, metrics in self.checks.items()
        }
        return {
            "policy": self.policy_name,
            "judge": self.judge,
            **{figure.name: getattr(self, figure.name) for figure in fields(Metrics)},
            **self.usage.to_dict(),
            "cost_usd": self.cost_usd,
            "paid_usd": self.usage.cost_usd,
            "latency": self.latency,
            "weighting": self.weighting,
            "traffic_rows": self.traffic_rows,
            "unlabelled": self.unlabelled,
            "reliable": self.shortfall is None,
            "unanswered": [asdict(entry) for entry in self.unanswered],
            "read_nothing": self.read_nothing,
            "notes": self.notes,
            "problems": self.problems,
            "checks": checks,
            "layers": {name: metrics.to_dict() for name, metrics in self.layers.items()},
            "disagreements": [quote.to_dict() for quote in self.quotes(worst)],
        }


def evaluate(guard: Guard, data: Data | LabelledData, **limits: Unpack[Limits]) -> Evaluation:
    """Judge labelled rows with every check, and compare. Rows with no label are left out, unpaid."""
    return loop.drive(_evaluate(guard, data, loop.blocking, limits))


async def aevaluate(guard: Guard, data: Data | LabelledData, **limits: Unpack[Limits]) -> Evaluation:
    """`evaluate`, for async code."""
    return await _evaluate(guard, data, loop.awaiting, limits)


async def _evaluate(guard: Guard, data: Data | LabelledData, wait: loop.Wait, limits: Limits) -> Evaluation:
    require("data", "sklearn", "scipy")
    labelled = without_rows_seen(read_labelled(guard, data), [guard])
    progress = limits["progress"] = limits.get("progress") or Progress()
    progress.total = progress.total or len(labelled.rows)
    async with aclosing(judged_batches(guard, iter(labelled.rows), wait, limits)) as batches:
        judged = [item async for batch in batches for item in batch]
    return _evaluation(guard, labelled, judged, progress)


def _evaluation(guard: Guard, data: LabelledData, judged: list[Judged], progress: Progress) -> Evaluation:
    quoter = Quoter(guard.checker.sensitive)

    def measured(checks: Collection[str], label_of: str | None = None) -> Measured:
        return _measured(judged, data.traffic, checks, label_of)

    names = [check.name for check in guard.checks]
    data = replace(data, checks=tuple(name for name in names if name in data.checks))
    whole = measured(data.checks)
    read_by = {finding.check for item in judged if item.case for finding in item.findings}
    own_labels = tuple(name for name in names if any(row.label_for(name) for row in data.rows))
    asked = {check.name for check in guard.checks if isinstance(check, Question)} & {*data.checks}
    layers = {}
    if asked and (others := {*data.checks} - asked):
        layers = {"rules_and_services": measured(others), "judge": measured(asked), "both": whole}
    return Evaluation(
        **vars(whole.metrics),
        name=guard.judge.name if guard.judge else "rules",
        judge=guard.judge.name if guard.judge else None,
        policy_name=guard.name,
        policy_version=guard.version,
        demands=quoter.demands(guard.checks),
        own_labels=own_labels,
        layers={name: layer.metrics for name, layer in layers.items()},
        usage=progress.usage,
        cost_usd=(progress.usage + progress.cached_usage).cost_usd,
        latency=_latency(judged),
        weighting=data.traffic.basis,
        traffic_rows=data.traffic.size,
        unlabelled=data.unlabelled,
        problems=data.problems,
        notes=data.notes,
        unanswered=unanswered(judged, quoter),
        shortfall=shortfall([(item.row.label, _findings(item, data.checks)) for item in judged]),
        judged=judged,
        whole=whole,
        by_check={name: measured([name], name if name in own_labels else None) for name in data.checks},
        quoter=quoter,
        read_nothing=[name for name in data.checks if name not in read_by],
    )


def _findings(judged: Judged, checks: Collection[str]) -> list[Finding]:
    return [finding for finding in judged.findings if finding.check in checks]


def _measured(
    judged: Sequence[Judged], traffic: Traffic, checks: Collection[str], label_of: str | None
) -> Measured:
    """These checks alone, against the label column of the check `label_of`, or else the rows' labels."""
    rows, results = [], []
    for item in judged:
        if label := item.row.label_for(label_of) if label_of else item.row.label:
            rows.append(item.row)
            results.append((label, _findings(item, checks)))
    weights = traffic.weigh(rows)
    decisions, worst_case = [], []
    for row, (label, findings), weight in zip(rows, results, weights.rows, strict=True):
        decision = Decision(label == "pass", margin(findings), row.group, *weight)
        answered = findings if decision.good else [f for f in findings if not is_fault(f)]
        decisions.append(decision)
        worst_case.append(decision._replace(margin=margin(answered)))

    lost = shortfall(results)
    has_rates = weights.gap is None and not (lost and lost.is_meaningless)
    metrics = worst_metrics = measure(decisions, weights.unseen, rates=has_rates)
    if worst_case != decisions:
        worst_metrics = measure(worst_case, weights.unseen, rates=has_rates)
    unanswered = {place for place, (_, findings) in enumerate(results) if any(map(is_fault, findings))}
    return Measured(decisions, metrics, worst_metrics, weights.gap, unanswered)


def _latency(judged: Sequence[Judged]) -> dict[str, float]:
    import numpy as np

    seconds = list({item.verdict.id: item.verdict.seconds for item in judged if item.row.case}.values())
    if not seconds:
        return {}
    return {f"p{rank}": round(float(np.percentile(seconds, rank)), 6) for rank in (50, 95, 99)}
