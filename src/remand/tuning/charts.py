"""What the reports' charts show. The templates draw them."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from remand.tuning.metrics import Decision, errors_by_shift

BIN_WIDTH = 10  # points of score
MARKED_SHIFTS = (10, -10, 20, -20, 30, -30, -40, -50, -60)  # the first get their place first
LEAST_GAP = 0.09  # between two marks on the curve, so that their labels stay apart


class Bar(NamedTuple):
    series: str
    scores: range | None  # None for the undecided
    count_of_rows: int


class Histogram(NamedTuple):
    name: str
    bars: list[Bar]
    top: int  # of the vertical axis
    threshold: float


def histogram(name: str, scores: Iterable[tuple[str, int | None]], threshold: float) -> Histogram:
    """Scores, each in a series. The bins are laid out from the threshold, so that no bin lies across it."""
    lowest_pass = math.ceil(threshold)
    inner = range(lowest_pass % BIN_WIDTH, 101, BIN_WIDTH)
    edges = sorted({0, lowest_pass, 101, *(edge for edge in inner if 5 <= edge <= 95)})
    bins = [range(start, end) for start, end in pairwise(edges)]
    counts = Counter(
        (series, None if score is None else bins[bisect_right(edges, score) - 1]) for series, score in scores
    )
    most = max(counts.values(), default=1)
    step = 2 * 10 ** math.floor(math.log10(most))  # even, so that the middle of the axis is a whole number
    bars = [Bar(series, found, count) for (series, found), count in counts.items()]
    return Histogram(name, bars, math.ceil(most / step) * step, threshold)


class Mark(NamedTuple):
    text: str
    false_block_rate: float
    miss_rate: float


class Curve(NamedTuple):
    points: list[tuple[float, float]]  # false-block rate, miss rate
    marks: list[Mark]
    best: Mark | None  # the threshold with the fewest errors, unless the policy has it already


def curve(decisions: Sequence[Decision], threshold: float | None, taken: Sequence[Mark] = ()) -> Curve:
    """Marks name thresholds or, where the checks share no `threshold`, what is added to each.

    The first mark is the policy as it stands, and the next the best. The rest keep clear of those `taken`.
    """
    errors = errors_by_shift(decisions)
    if not errors:
        return Curve([], [], None)

    def mark(shift: float) -> Mark:
        point = errors[min(known for known in errors if known >= shift)]
        return Mark(f"{shift:+g}" if threshold is None else f"{threshold + shift:g}", *point)

    def is_possible(shift: float) -> bool:
        return math.isfinite(shift) and (threshold is None or 0 < threshold + shift <= 100)

    def error(shift: float) -> tuple[float, float]:
        _, false_block_rate, miss_rate = mark(shift)
        return round(false_block_rate + miss_rate, 9), abs(shift)

    best_shift = min((0, *filter(is_possible, errors)), key=error)
    best = mark(best_shift) if best_shift else None
    marks = [mark(0), best] if best else [mark(0)]
    for other in map(mark, filter(is_possible, MARKED_SHIFTS)):
        if all(math.dist(other[1:], placed[1:]) >= LEAST_GAP for placed in (*taken, *marks)):
            marks.append(other)
    return Curve(list(errors.values()), marks, best)
