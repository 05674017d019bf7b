"""Which rows are most worth labelling: a stratified sample by outcome and score."""

from __future__ import annotations

import heapq
import math
import random
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from remand.records.weights import BAND_ENDS, band_starts, distance
from remand.verdict import Outcome

# Each band, from the threshold outwards: the share of rows at which it ends, and how densely it is sampled.
BANDS = tuple(zip((*BAND_ENDS, 1.0), (1.5, 1.15, 1.0), strict=True))
# The rarer of pass and fail gets at least this share of the labels, so that there are enough to calibrate on.
LEAST_SHARE = 0.3
# A band is cut off only where it would get this many labels. Fewer say nothing of the spread within it.
LEAST_PER_BAND = 8
LEAST_PER_STRATUM = 3
SMALLEST_SAMPLE = 10


class Stratum(NamedTuple):
    places: list[int]
    labels: float  # how many it should get


def draw(
    verdicts: Sequence[tuple[Outcome, int | None]], size: int, chance: random.Random
) -> dict[int, float]:
    """The places of the chosen verdicts, in random order, each with the number of rows that it stands for."""
    strata = _strata(verdicts, size)
    chosen = [
        (place, len(stratum.places) / count)
        for stratum, count in zip(strata, _allocate(strata, min(size, len(verdicts))), strict=True)
        for place in chance.sample(stratum.places, count)
    ]
    chance.shuffle(chosen)
    return dict(chosen)


def _strata(verdicts: Sequence[tuple[Outcome, int | None]], size: int) -> list[Stratum]:
    places: dict[Outcome, list[int]] = {"pass": [], "fail": [], "undecided": []}
    for place, (outcome, _) in enumerate(verdicts):
        places[outcome].append(place)
    for_undecided = size * len(places["undecided"]) / len(verdicts)
    strata = [Stratum(places["undecided"], for_undecided)]

    passes, failures = math.sqrt(len(places["pass"])), math.sqrt(len(places["fail"]))
    fail_share = failures / (passes + failures) if failures else 0
    if passes and failures:
        fail_share = min(max(fail_share, LEAST_SHARE), 1 - LEAST_SHARE)
    from_threshold = list(map(distance, verdicts))
    strata += _bands(places["pass"], from_threshold, (size - for_undecided) * (1 - fail_share))
    strata += _bands(places["fail"], from_threshold, (size - for_undecided) * fail_share)
    return [stratum for stratum in strata if stratum.places]


def _bands(places: list[int], from_threshold: Sequence[int], labels: float) -> list[Stratum]:
    if not places:
        return []
    places = sorted(places, key=from_threshold.__getitem__)
    distances = [from_threshold[place] for place in places]
    # Each row's claim on the labels, by its rank.
    claims = [
        next(density for end, density in BANDS if rank < end * len(places)) for rank in range(len(places))
    ]
    per_claim = labels / sum(claims)

    bands, start = [], 0
    for edge in band_starts(Counter(distances)):
        cut = bisect_left(distances, edge)
        inside, beyond = per_claim * sum(claims[start:cut]), per_claim * sum(claims[cut:])
        if min(inside, beyond, cut - start, len(places) - cut) >= LEAST_PER_BAND:
            bands.append(Stratum(places[start:cut], inside))
            start = cut
    return [*bands, Stratum(places[start:], per_claim * sum(claims[start:]))]


def _allocate(strata: Sequence[Stratum], size: int) -> list[int]:
    """Whole numbers that sum to `size`. What a small stratum can't use goes to the others."""
    counts = [min(LEAST_PER_STRATUM, len(stratum.places)) for stratum in strata]
    neediest = [(counts[index] / stratum.labels, index) for index, stratum in enumerate(strata)]
    heapq.heapify(neediest)
    while sum(counts) < size:
        _, index = heapq.heappop(neediest)
        if counts[index] < len(strata[index].places):
            counts[index] += 1
            heapq.heappush(neediest, (counts[index] / strata[index].labels, index))
    return counts
