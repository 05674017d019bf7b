"""The labels that thresholds are fitted to, with their weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from remand.batch import Row
from remand.checks.base import Check, RuleCheck
from remand.errors import ConfigError
from remand.tuning.labels import LabelledData
from remand.tuning.metrics import UNDECIDED_MARGIN, Decision, Metrics, measure
from remand.tuning.statistics import Array, codes
from remand.tuning.weighting import Weights

MIN_LABELS = 15  # of each kind
MIN_FOR_LESSONS = 5  # so that each fold has one


class Labels(NamedTuple):
    """Each row's weight as a good row, and as a bad one. An unlabelled row has neither."""

    good: Array
    bad: Array

    def within(self, rows: Array) -> Labels:
        return Labels(self.good * rows, self.bad * rows)

    def miss_rate(self, passes: Array | np.bool_) -> float:
        return float(np.sum(passes * self.bad) / self.bad.sum())


@dataclass(frozen=True)
class Targets:
    rows: Sequence[Row]
    checks: list[int]  # the places in the guard of the checks that count; the fields below index this list
    own: dict[int, Labels]  # the checks that are fitted to labels of their own
    shared: list[int]  # those that are fitted together, to `whole`
    whole: Labels
    weights: Weights  # of the rows that `whole` labels

    def measure(self, margins: Array) -> Metrics:
        """From how far each check's score lies above its threshold, by row."""
        least = np.nan_to_num(margins, nan=100, posinf=100).min(axis=0)
        least[(least >= 0) & np.isnan(margins).any(axis=0)] = UNDECIDED_MARGIN
        labelled = np.flatnonzero(self.whole.good + self.whole.bad).tolist()
        decisions = [
            Decision(bool(self.whole.good[place]), float(least[place]), self.rows[place].group, *weight)
            for place, weight in zip(labelled, self.weights.rows, strict=True)
        ]
        return measure(decisions, self.weights.unseen)

    def folds(self, count: int) -> list[Array]:
        """Identical cases stay in one fold, and so does a group, wherever there are enough of them."""
        digests = [row.case.digest() if row.case else "" for row in self.rows]
        group_of_case: dict[str, str | None] = {}
        for digest, row in zip(digests, self.rows, strict=True):
            group_of_case.setdefault(digest, row.group)
        by_group = [group_of_case[digest] or digest for digest in digests]
        for keys in (by_group, digests, range(len(digests))):
            units = codes(keys)
            if all(len(set(units[weights > 0])) >= count for weights in self.whole):
                break
        # Dealing the units in the order of their bad weight gives each fold its share of both labels.
        bad_weight = np.bincount(units, self.whole.bad) / np.bincount(units)
        order = np.lexsort((np.random.default_rng(0).random(len(bad_weight)), bad_weight))
        fold_of_row = np.argsort(order)[units] % count
        return [fold_of_row == fold for fold in range(count)]


def targets_for(
    checks: Sequence[Check],
    rows: Sequence[Row],
    data: LabelledData,
    max_miss: float | None,
    least: int = MIN_LABELS,
) -> Targets:
    """Raises `ConfigError` where the labels are too few, or can't stand for the traffic."""
    needed = _needed(max_miss, least)
    fittable = [place for place, check in enumerate(checks) if not isinstance(check, RuleCheck)]
    by_check = {place: [row.label_for(checks[place].name) for row in rows] for place in fittable}
    own = {place: labels for place, labels in by_check.items() if _has_enough(labels, needed)}
    whole: list[str | None] = [row.label for row in rows]
    counted = [place for place, check in enumerate(checks) if check.name in data.checks]
    if not _has_enough(whole, needed):
        if not own:
            raise _too_few(whole, needed, data.name, max_miss)
        counted, whole = list(own), [_joint_label(labels) for labels in zip(*own.values(), strict=True)]
    if not set(counted) & set(fittable):
        raise ConfigError(f"there is no threshold to fit: in {data.name}, only rules have labels")

    labels, weights = _weighted(whole, rows, data)
    return Targets(
        rows=rows,
        checks=counted,
        own={counted.index(place): _weighted(given, rows, data)[0] for place, given in own.items()},
        shared=[index for index, place in enumerate(counted) if place in fittable and place not in own],
        whole=labels,
        weights=weights,
    )


def _has_enough(labels: Sequence[str | None], needed: dict[str, int]) -> bool:
    return all(labels.count(label) >= count for label, count in needed.items())


def _needed(max_miss: float | None, least: int) -> dict[str, int]:
    # To keep new rows within a miss rate on average, it takes this many bad ones even with no miss.
    for_max_miss = math.ceil(1 / max_miss - 1e-9) - 1 if max_miss else 0
    return {"pass": least, "fail": max(least, for_max_miss)}


def is_enough_for_lessons_alone(checks: Sequence[Check], rows: Sequence[Row], max_miss: float | None) -> bool:
    """Whether the labels are too few to search for thresholds, but enough to learn a lesson from."""
    columns = [
        [row.label for row in rows],
        *([row.label_for(check.name) for row in rows] for check in checks),
    ]

    def has(needed: dict[str, int]) -> bool:
        return any(_has_enough(labels, needed) for labels in columns)

    return has(_needed(None, MIN_FOR_LESSONS)) and not has(_needed(max_miss, MIN_LABELS))


def _joint_label(labels: Sequence[str | None]) -> str | None:
    if "fail" in labels:
        return "fail"
    return "pass" if all(labels) else None


def _weighted(
    labels: Sequence[str | None], rows: Sequence[Row], data: LabelledData
) -> tuple[Labels, Weights]:
    places = [place for place, label in enumerate(labels) if label]
    weights = data.traffic.weigh([rows[place] for place in places])
    if weights.gap:
        raise ConfigError(f"thresholds can't be fitted to {data.name}: {weights.gap}")
    by_row = np.zeros(len(rows))
    by_row[places] = [weight.value for weight in weights.rows]
    is_good = np.array([label == "pass" for label in labels])
    return Labels(by_row * is_good, by_row * ~is_good), weights


def _too_few(
    labels: Sequence[str | None], needed: dict[str, int], name: str, max_miss: float | None
) -> ConfigError:
    lacking = {label: count - labels.count(label) for label, count in needed.items()}
    more = " and ".join(f"{count} more `{label}`" for label, count in lacking.items() if count > 0)
    aim = f" for a miss rate of {max_miss:g}" if max_miss else ""
    return ConfigError(
        f"too few labels: calibrating{aim} needs at least "
        f"{needed['pass']} rows labelled pass and {needed['fail']} labelled fail; {name} has "
        f"{labels.count('pass')} and {labels.count('fail')}, so label {more}"
    )
