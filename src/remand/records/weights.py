"""Weighting labels to the traffic. Labels are no random sample: more go to what looks wrong, or close."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from itertools import accumulate

Result = tuple[str, int | None]  # a verdict's outcome and score

# The judge errs most near its threshold. Each outcome is cut into bands from there outwards, and these are
# the shares of its rows at which they end. A sample is drawn band by band, so labels are weighted that way.
BAND_ENDS = (0.15, 0.45)
CLEAR_PASS = 90  # people label the passes below this score first
MIN_LABELS = 2  # on each side of a cut, for the sides to be weighted apart


def distance(result: Result) -> int:
    """Orders the verdicts of one outcome from the threshold outwards."""
    outcome, score = result
    return -(score or 0) if outcome == "fail" else score or 0


def band_starts(rows: Mapping[int, float]) -> list[int]:
    """The distances at which a new band begins, from the number of rows at each distance."""
    distances = sorted(rows)
    nearer = [0, *accumulate(rows[each] for each in distances)]
    starts = [0]
    for end in BAND_ENDS:
        # Rows with the same score stay together, so a judge that gives few scores has fewer bands.
        misses = {place: abs(count - int(end * nearer[-1])) for place, count in enumerate(nearer)}
        starts.append(min(range(starts[-1] + 1, len(nearer)), key=misses.__getitem__, default=len(distances)))
    return [distances[place] for place in starts[1:] if place < len(distances)]


def traffic_weights(rows: Mapping[Result, float], labelled: Mapping[Result, int]) -> dict[Result, float]:
    """How many rows each label stands for, from the counts of all rows and of the labelled ones.

    A label stands for the rows of its outcome and band. Nothing stands for an outcome that has no label.
    """
    weights: dict[Result, float] = {}
    for outcome in {outcome for outcome, _ in labelled}:
        own = {result: count for result, count in rows.items() if result[0] == outcome}
        for band in _bands(outcome, own, labelled):
            labels = {result: labelled[result] for result in band if labelled.get(result)}
            size = sum(own[result] for result in band)
            weights |= {result: size / sum(labels.values()) for result in labels}
    return weights


def _bands(outcome: str, rows: Mapping[Result, float], labelled: Mapping[Result, int]) -> list[list[Result]]:
    """One outcome's results, cut wherever both sides have enough labels."""
    by_distance = Counter[int]()
    for result, count in rows.items():
        by_distance[distance(result)] += round(count)
    bands, rest = [], list(rows)
    for start in sorted([*band_starts(by_distance), *([CLEAR_PASS] if outcome == "pass" else [])]):
        inside = [result for result in rest if distance(result) < start]
        beyond = [result for result in rest if distance(result) >= start]
        if min(sum(labelled.get(result, 0) for result in side) for side in (inside, beyond)) >= MIN_LABELS:
            bands.append(inside)
            rest = beyond
    return [*bands, rest]
