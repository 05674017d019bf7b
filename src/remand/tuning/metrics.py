"""How well decisions agree with labels, with 95% confidence intervals."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from remand.verdict import Finding

if TYPE_CHECKING:
    from remand.tuning.statistics import Array, Estimate, Sample

Interval = tuple[float, float]
Direction = Literal["better", "worse", "unclear"]

RATES = ("balanced_accuracy", "auc", "miss_rate", "false_block_rate", "bad_share")
SIGNIFICANCE = 0.05
UNDECIDED_MARGIN = -101  # below any score, so it is blocked at every threshold


class Decision(NamedTuple):
    """What some checks made of one labelled row."""

    good: bool  # the label
    margin: float  # the least that a score lies above its threshold; below 0 blocks
    group: str | None = None
    weight: float = 1.0
    stratum: Hashable = 0

    @property
    def passed(self) -> bool:
        return self.margin >= 0


def margin(findings: Sequence[Finding]) -> float:
    least = min((f.score - f.threshold for f in findings if f.score is not None), default=100)
    return UNDECIDED_MARGIN if least >= 0 and any(f.score is None for f in findings) else least


@dataclass(frozen=True)
class Metrics:
    """A miss is a bad output let through; a false block, a good one stopped. Undecided counts as blocked.

    The counts are of labelled rows, and the rates are weighted to the traffic. A rate is None where the
    labels that it needs are absent.
    """

    rows: int
    good: int
    bad: int
    misses: int
    false_blocks: int
    undecided: int
    balanced_accuracy: float | None
    auc: float | None
    miss_rate: float | None
    false_block_rate: float | None
    bad_share: float | None  # of all outputs, whatever the judge said of them
    intervals: dict[str, Interval]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def measure(decisions: Sequence[Decision], unseen: float = 0, *, rates: bool = True) -> Metrics:
    """`unseen` is the weight of the traffic that no decision stands for. Without `rates`, only counts."""
    estimates = _estimates(decisions, unseen) if decisions and rates else {}
    good = sum(decision.good for decision in decisions)
    return Metrics(
        rows=len(decisions),
        good=good,
        bad=len(decisions) - good,
        misses=sum(d.passed and not d.good for d in decisions),
        false_blocks=sum(d.good and not d.passed for d in decisions),
        undecided=sum(d.margin == UNDECIDED_MARGIN for d in decisions),
        **{name: estimates[name].value if name in estimates else None for name in RATES},
        intervals={name: estimate.interval for name, estimate in estimates.items()},
    )


def _arrays(decisions: Sequence[Decision], unseen: float = 0) -> tuple[Sample, Array, Array]:
    """The sample, which of its rows are good, and their margins."""
    import numpy as np

    from remand.tuning.statistics import Sample, codes

    good, margins, groups, weights, strata = zip(*decisions, strict=True)
    sample = Sample(codes(groups), np.array(weights, dtype=float), codes(strata), unseen)
    return sample, np.array(good, dtype=bool), np.array(margins, dtype=float)


def _estimates(decisions: Sequence[Decision], unseen: float) -> dict[str, Estimate]:
    from remand.tuning.statistics import Estimate, combined_margins

    sample, good, margins = _arrays(decisions, unseen)
    bad, passed = ~good, margins >= 0
    # With strata from the judge's verdicts, this is the stratified form of prediction-powered inference.
    found = {"bad_share": sample.share(bad)}
    if bad.any():
        found["miss_rate"] = sample.share(passed, among=bad, at_risk=passed)
    if good.any():
        found["false_block_rate"] = sample.share(~passed, among=good, at_risk=~passed)
    if bad.any() and good.any():
        miss, false_block = found["miss_rate"], found["false_block_rate"]
        correlation = _correlation(sample, sample.residuals(passed, bad), sample.residuals(~passed, good))
        fewer_errors, more_errors = combined_margins(miss, false_block, correlation)
        accuracy = 1 - (miss.value + false_block.value) / 2
        low, high = max(0.0, accuracy - more_errors / 2), min(1.0, accuracy + fewer_errors / 2)
        found["balanced_accuracy"] = Estimate(accuracy, low, high)
        found["auc"] = _auc(sample, good, margins)
    return found


def _correlation(sample: Sample, first: Array, second: Array) -> float:
    """Strata and groups can make two rates err in the same direction. The opposite earns no credit."""
    one, other, both = sample.variance(first), sample.variance(second), sample.variance(first + second)
    if sample.is_simple or min(one, other) < 1e-24:
        return 0
    return min(max((both - one - other) / (2 * math.sqrt(one * other)), 0), 1)


def _auc(sample: Sample, good: Array, margins: Array) -> Estimate:
    """As DeLong does, each row gets the share of the other label's rows that it is ranked wrongly against."""
    import numpy as np

    from remand.tuning.statistics import Estimate, area_under_curve, combined_margins

    _, rank = np.unique(margins, return_inverse=True)

    def share_below(rows: Array) -> Array:
        at_rank = np.bincount(rank, sample.weights * rows)
        return np.asarray((np.cumsum(at_rank) - at_rank / 2)[rank] / at_rank.sum())  # a tie counts half

    wrong_if_good, wrong_if_bad = 1 - share_below(~good), share_below(good)
    wrong = np.clip(np.where(good, wrong_if_good, wrong_if_bad), 0, 1)
    auc = 1 - float(np.average(wrong[good], weights=sample.weights[good]))
    if not sample.is_weighted:
        sizes = [rows.sum() / sample.group_effect(rows * (wrong - 1 + auc), rows) for rows in (good, ~good)]
        return area_under_curve(auc, *sizes)

    def share_wrong(among: Array, at_risk: Array, would_be: Array) -> Estimate:
        typical = np.average(would_be[at_risk], weights=sample.weights[at_risk]) if at_risk.any() else 1
        return sample.share(wrong, among, at_risk, event_size=float(typical))

    of_good = share_wrong(good, margins < 0, wrong_if_good)
    of_bad = share_wrong(~good, margins >= 0, wrong_if_bad)
    correlation = _correlation(sample, sample.residuals(wrong, good), sample.residuals(wrong, ~good))
    fewer_errors, more_errors = combined_margins(of_good, of_bad, correlation)
    return Estimate(auc, max(0.0, auc - more_errors), min(1.0, auc + fewer_errors))


def errors_by_shift(decisions: Sequence[Decision]) -> dict[float, tuple[float, float]]:
    """(false-block rate, miss rate) by the most that can be added to every threshold to give it."""
    from sklearn.metrics import roc_curve

    if len({decision.good for decision in decisions}) < 2:
        return {}
    sample, good, margins = _arrays(decisions)
    missed, passed, shifts = roc_curve(good, margins, sample_weight=sample.weights, drop_intermediate=False)
    points = zip(shifts.tolist(), passed.tolist(), missed.tolist(), strict=True)
    return {shift: (1 - passes, misses) for shift, passes, misses in points if shift != UNDECIDED_MARGIN}


class Difference(NamedTuple):
    """One judge's balanced accuracy minus another's, on the same rows."""

    value: float
    p_value: float

    @property
    def verdict(self) -> Direction:
        if self.p_value > SIGNIFICANCE:
            return "unclear"
        return "better" if self.value > 0 else "worse"


def difference(first: Sequence[Decision], second: Sequence[Decision]) -> Difference:
    """The second against the first. Where all rows have one label, it is the difference in their accuracy."""
    import numpy as np

    from remand.tuning.statistics import sign_flip_test

    sample, good, margins = _arrays(first)
    passed_first, passed_second = margins >= 0, np.array([decision.passed for decision in second])
    gains = (passed_second == good).astype(int) - (passed_first == good)
    label_weights = np.where(good, sample.weights @ good, sample.weights @ ~good) * len(np.unique(good))
    contributions = gains * sample.weights / label_weights
    # Rows that were sampled by one judge's verdicts show its catches often, and its misses seldom. So one
    # heavy row that the sample lacks is counted for the loser, unless it gives every row the same verdict.
    loser = passed_second if contributions.sum() < 0 else passed_first
    lacking = np.ptp(sample.weights) / label_weights.min() if loser.any() and not loser.all() else 0
    p_value = sign_flip_test(np.bincount(sample.groups, contributions), against=float(lacking))
    return Difference(float(contributions.sum()), p_value)
